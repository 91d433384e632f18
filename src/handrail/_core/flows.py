"""Flows, and flows with their inputs bound."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NoReturn, ParamSpec, TypeVar, Unpack

from typing_extensions import TypedDict

from handrail._core.budget import Budget
from handrail._core.errors import Invalid
from handrail._core.names import check_name
from handrail._core.parameters import Arguments, Signature, check_known
from handrail._core.schedules import Schedule, tick_inputs

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H", bound=Callable[..., Awaitable[Any]])


class FlowOptions(TypedDict, total=False):
    name: str
    version: str
    budget: Budget
    schedule: Schedule | str
    sensitive: Sequence[str]


class Flow(Generic[P, R]):
    """An async function of a `Run` and typed inputs. Calling it binds the inputs and runs nothing."""

    def __init__(self, function: Callable[..., Awaitable[R]], **options: Unpack[FlowOptions]) -> None:
        self.name = check_name(options.get("name") or function.__name__, "A flow's name")
        known = FlowOptions.__optional_keys__
        if unknown := sorted(options.keys() - known):
            raise Invalid(f"A flow has no option {unknown[0]}. It has: {', '.join(sorted(known))}.")
        if not inspect.iscoroutinefunction(function) or not inspect.signature(function).parameters:
            raise Invalid(f"Flow {self.name} must be written as: async def {self.name}(run: Run, ...).")
        self.function = function
        self.description = inspect.getdoc(function) or ""
        self.parameters = Signature(function, self.name, skip_first=True)
        self.version = check_name(options.get("version", "1"), f"version= of {self.name}")
        self.budget = options.get("budget")
        if not isinstance(self.budget, Budget | None):
            raise Invalid(f"budget= of {self.name} must be a Budget.")
        schedule = options.get("schedule")
        self.schedule = schedule if isinstance(schedule, Schedule | None) else Schedule(schedule)
        if self.schedule is not None:
            tick_inputs(function, self.schedule, 0.0)
        check_known(options.get("sensitive", ()), self.parameters.names, f"sensitive= of {self.name}")
        self.sensitive = tuple(options.get("sensitive", ()))
        self.brake_handler: Callable[..., Awaitable[Any]] | None = None
        self.__doc__ = function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return self._job(self.parameters.bind(args, kwargs))

    def from_json(self, inputs: str) -> Job[R]:
        return self._job(self.parameters.parse(inputs))

    def _job(self, given: Arguments) -> Job[R]:
        return Job(self, self.parameters.with_defaults(given), given.values)

    def on_brake(self, handler: H) -> H:
        """Register `async def handler(run, stop)`. It spends only the budget's reserve, and sends no command."""
        is_async = inspect.iscoroutinefunction(handler)
        if not is_async or len(inspect.signature(handler).parameters) != 2:
            raise Invalid(f"on_brake of {self.name} must be written as: async def explain(run: Run, stop: Stop).")
        self.brake_handler = handler
        return handler

    def __repr__(self) -> str:
        return f"<flow {self.name}>"


@dataclass(frozen=True)
class Job(Generic[R]):
    """A flow with its inputs, ready for `app.run`, `app.start` or `run.delegate`."""

    flow: Flow[..., R]
    inputs: Arguments
    given: dict[str, Any]  # the inputs less the defaults, which a parent's replay must not depend on

    def __await__(self) -> Generator[Any, None, NoReturn]:
        raise Invalid(f"{self.flow.name}(...) only binds inputs. Pass it to app.run, or to run.delegate in a flow.")
