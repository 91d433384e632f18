"""Values to JSON and back, by declared type. Nothing is pickled."""

import json
import re
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import pydantic_core
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from handrail._core.errors import Invalid

ENCODING = 1  # stored with each run
MAX_VALUE_BYTES = 16 * 2**20
MAX_DEPTH = 100
CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_MASKED_SECRET = b'"**********"'
_LONG_NUMBER = re.compile(r"[\d.]{17}")  # a float keeps any 15 digits
_ENCODER = json.JSONEncoder(separators=(",", ":"), default=pydantic_core.to_jsonable_python)


class Codec:
    """Stores values of one type. `what` names the value in errors, as in "The result of fetch"."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation

    @cached_property
    def _adapter(self) -> TypeAdapter[list[Any]]:
        # Inside a list, since pydantic takes no config for a bare dataclass or TypedDict.
        try:
            return TypeAdapter(list[self.annotation], config=CONFIG)  # type: ignore[name-defined]
        except PydanticUserError:
            raise Invalid(
                f"{self.annotation!r} cannot be stored as JSON. Use a dataclass, a pydantic model or plain types."
            ) from None

    @cached_property
    def schema(self) -> dict[str, Any]:
        outer = self._adapter.json_schema()
        definitions = outer.get("$defs", {})
        schema = dict(outer["items"])
        if "$ref" in schema:  # providers want the root spelled out
            reference = schema.pop("$ref")
            name = reference.rpartition("/")[2]
            schema |= definitions[name]
            if json.dumps(reference) not in json.dumps(definitions):
                del definitions[name]
        return schema | ({"$defs": definitions} if definitions else {})

    def freeze(self, value: object, what: str) -> tuple[str, Any]:
        """The value as JSON, and as a replay will see it."""
        if self.annotation is str and type(value) is str and value.isascii():
            return to_json(value, what), value
        try:
            validator = self._adapter.validator
            checked = validator.validate_python([value])
            raw = self._dump(checked)
            _check_json(raw, what, wrappers=1)
            (decoded,) = validator.validate_json(raw)
        except ValidationError as error:
            raise Invalid(f"{what} does not fit its type: {explain(error, skip=1)}") from None
        except (pydantic_core.PydanticSerializationError, RecursionError) as error:
            raise _unstorable(what, error) from None
        # Some classes never compare equal; for those it is enough that a second trip changes nothing.
        if decoded != checked[0] and (self.annotation is Any or _MASKED_SECRET in raw or self._dump([decoded]) != raw):
            raise Invalid(
                f"{what} would come back changed from JSON. Declare its type (an annotation, or returns=), "
                "and keep secrets in call.deps."
            )
        return raw[1:-1].decode(), decoded

    def _dump(self, listed: list[Any]) -> bytes:
        return self._adapter.serializer.to_json(listed, by_alias=True, round_trip=True, warnings=False)

    def decode(self, text: str, what: str) -> Any:
        """A value from JSON that Handrail stored, or that `parse_json` accepted."""
        try:
            return self._adapter.validator.validate_json(f"[{text}]")[0]
        except ValidationError as error:
            raise Invalid(f"{what} does not fit its type: {explain(error, skip=1)}") from None

    def accept(self, text: str, what: str) -> tuple[str, Any]:
        """Like `freeze`, for JSON from a person or a model."""
        parse_json(text, what)
        if self._has_decimal and _LONG_NUMBER.search(text):
            text = dump(load_exactly(text))  # quoted, as pydantic reads a bare number through a float
        return self.freeze(self.decode(text, what), what)

    @cached_property
    def _has_decimal(self) -> bool:
        return "'type': 'decimal'" in repr(self._adapter.core_schema)


def codec_for(annotation: Any) -> Codec:
    try:
        return _cached_codec(annotation, repr(annotation))  # the spelling too, as `int | str == str | int`
    except TypeError:  # an annotation with unhashable metadata
        return Codec(annotation)


@lru_cache(maxsize=1024)
def _cached_codec(annotation: Any, spelling: str) -> Codec:
    return Codec(annotation)


def to_json(value: object, what: str) -> str:
    """JSON for a value that is shown or handed to a model, and never turned back into its type."""
    try:
        raw = pydantic_core.to_json(value, bytes_mode="base64")
    except (pydantic_core.PydanticSerializationError, RecursionError) as error:
        raise _unstorable(what, error) from None
    _check_json(raw, what)
    return raw.decode()


def parse_json(text: str, what: str) -> Any:
    """Plain values from JSON that came from outside."""
    try:
        raw = text.encode()
        _check_json(raw, what)
        return pydantic_core.from_json(raw, allow_inf_nan=False)
    except Invalid:
        raise
    except ValueError as error:
        raise Invalid(f"{what} is not valid JSON: {error}.") from None


def load(text: str | None) -> Any:
    """Plain values from JSON that Handrail stored."""
    return None if text is None else json.loads(text)


def load_exactly(text: str) -> Any:
    """Like `load`, with a `Decimal` wherever a float would lose a digit."""
    return json.loads(text, parse_float=lambda n: float(n) if Decimal(repr(float(n))) == Decimal(n) else Decimal(n))


def dump(value: object) -> str:
    """JSON for Handrail's own small records. It is ASCII, so any text in it fits any database."""
    return _ENCODER.encode(value)


def explain(error: ValidationError, *, skip: int = 0) -> str:
    """A validation error in one line, without the values, which may be large or sensitive."""
    problems = [
        f"{place}: {problem['msg']}" if (place := ".".join(map(str, problem["loc"][skip:]))[:80]) else problem["msg"]
        for problem in error.errors(include_url=False, include_input=False)[:5]
    ]
    more = error.error_count() - len(problems)
    return "; ".join(problem.rstrip(".") for problem in problems) + (f"; and {more} more." if more else ".")


def _check_json(raw: bytes, what: str, wrappers: int = 0) -> None:
    if len(raw) - 2 * wrappers > MAX_VALUE_BYTES:
        raise Invalid(
            f"{what} is {len(raw) / 2**20:.1f} MiB as JSON, and the limit is {MAX_VALUE_BYTES // 2**20} MiB. "
            "Store it elsewhere and pass a reference."
        )
    shallow = len(raw) <= MAX_DEPTH or raw.count(b"[") + raw.count(b"{") <= MAX_DEPTH
    if shallow and raw.find(b"NaN") == raw.find(b"Infinity") == -1:  # `in` takes twice as long on bytes
        return
    try:
        level = [pydantic_core.from_json(raw)]
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep(what) from None
        raise
    for _ in range(MAX_DEPTH + wrappers + 1):
        if any(type(item) is float and item - item != 0 for item in level):
            raise Invalid(f"{what} holds NaN or infinity, which JSON cannot. Use None or a string.")
        containers = [item for item in level if type(item) in (list, dict)]
        if not containers:
            return
        level = [inner for item in containers for inner in (item.values() if type(item) is dict else item)]
    raise _too_deep(what)


def _too_deep(what: str) -> Invalid:
    return Invalid(f"{what} is nested more than {MAX_DEPTH} levels deep, or contains itself. Flatten it.")


def _unstorable(what: str, error: Exception) -> Invalid:
    if isinstance(error, RecursionError) or re.search("Circular reference|depth exceeded", str(error)):
        return _too_deep(what)
    return Invalid(f"{what} cannot be stored as JSON: {str(error)[:200]}")
