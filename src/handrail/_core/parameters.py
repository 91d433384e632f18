"""A function's parameters as typed, storable arguments."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NotRequired, Protocol

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from handrail._core.call import Call
from handrail._core.errors import Invalid
from handrail._core.values import CONFIG, Codec

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Arguments(NamedTuple):
    """Validated arguments, as they are stored and as a handler receives them."""

    text: str
    values: dict[str, Any]


class Parameters(Protocol):
    """What a tool or a flow takes. Every method raises `Invalid` for arguments that do not fit."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def schema(self) -> dict[str, Any]: ...

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        """From a Python call. Defaults are left out, so changing one does not disturb a replay."""

    def parse(self, text: str) -> Arguments:
        """From a JSON object."""

    def with_defaults(self, arguments: Arguments) -> Arguments: ...


class Signature:
    """The parameters and the result of a Python function, less a leading `Call` or `Run`."""

    def __init__(self, function: Callable[..., Any], owner: str, *, skip_first: bool) -> None:
        self._function = function
        self._owner = owner
        self._what = f"The input of {owner}"
        parameters = list(inspect.signature(function).parameters.values())[int(skip_first) :]
        for parameter in parameters:
            if parameter.kind not in _NAMED:
                raise Invalid(f"{owner} cannot take {parameter}: arguments are stored by name. Use named parameters.")
            if parameter.annotation is parameter.empty:
                raise Invalid(f"Parameter {parameter.name} of {owner} needs a type, by which it is stored.")
            if _is_call(parameter):
                raise Invalid(f"{owner} must take its Call first.")
        self._signature = inspect.Signature(parameters)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.names = tuple(p.name for p in parameters)
        self._positional = tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return type_hints(self._function, self._owner)

    @cached_property
    def _codec(self) -> Codec:
        hints = {n: NotRequired[self._hints[n]] if n in self._defaults else self._hints[n] for n in self.names}
        return Codec(with_config(CONFIG | ConfigDict(extra="forbid"))(TypedDict("Arguments", hints)))  # type: ignore[operator]

    @cached_property
    def returns(self) -> Codec:
        return Codec(self._hints.get("return", Any))

    @property
    def schema(self) -> dict[str, Any]:
        return self._codec.schema

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        given = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(given) != len(args) + len(kwargs):
            raise Invalid(f"{self._owner}{self._signature} was given too many arguments, or one of them twice.")
        return Arguments(*self._codec.freeze(given, self._what))

    def parse(self, text: str) -> Arguments:
        return Arguments(*self._codec.accept(text, self._what))

    def with_defaults(self, arguments: Arguments) -> Arguments:
        if len(arguments.values) == len(self.names):
            return arguments
        return self.bind((), self._defaults | arguments.values)


@dataclass(frozen=True)
class Hook:
    """A function that takes some of a command's parameters by name, after an optional `Call`."""

    function: Callable[..., Any]
    takes_call: bool
    names: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., Any], available: Iterable[str], what: str) -> "Hook":
        available = tuple(available)
        names = list(inspect.signature(function).parameters)
        wants_call = takes_call(function) or (names[:1] == ["call"] and "call" not in available)
        names = names[int(wants_call) :]
        check_known(names, available, what)
        return cls(function, wants_call, tuple(names))

    def pick(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in self.names if name in values}


def check_known(names: Iterable[str], available: tuple[str, ...], what: str) -> None:
    if isinstance(names, str):
        raise Invalid(f"{what} takes a list of parameter names: write [{names!r}].")
    for name in names:
        if name not in available:
            raise Invalid(f"{what} names {name!r}, which is not among the parameters ({', '.join(available)}).")


def takes_call(function: Callable[..., Any]) -> bool:
    return any(_is_call(first) for first in list(inspect.signature(function).parameters.values())[:1])


def type_hints(function: Callable[..., Any], owner: str) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise Invalid(f"A type of {owner} cannot be found ({error}). Define or import it at module level.") from None


def _is_call(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    return annotation is Call or (isinstance(annotation, str) and annotation.rpartition(".")[2] == "Call")
