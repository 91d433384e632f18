"""Makes up plain, repeatable values that fit a JSON Schema or a declared type."""

import json
import math
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from handrail._core.errors import Invalid
from handrail._core.values import Codec

Schema = Mapping[str, Any]
DEEPEST = 5  # from here on, lists are empty and optional values are null, so that a recursive type ends
_FORMATS = {
    "date": "2030-01-02",
    "date-time": "2030-01-02T03:04:05Z",
    "time": "03:04:05",
    "duration": "PT1M",
    "email": "someone@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000001",
    "uuid4": "00000000-0000-4000-8000-000000000001",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "base64url": "bWFkZSB1cA==",
}


def made_up(codec: Codec, what: str, like: Mapping[str, Any] | None = None) -> Any:
    """A value of the codec's type. A field that is named in `like` takes that value, if it fits."""
    value = from_schema(codec.schema)
    candidates = [value]
    if like and isinstance(value, dict):
        candidates.insert(0, value | to_jsonable_python({k: v for k, v in like.items() if k in value}, fallback=str))
    for candidate in candidates:
        try:
            return codec.decode(json.dumps(candidate), "It")
        except Invalid as error:
            problem = error
    raise Invalid(f"No value could be made up for {what}. {problem} Supply one with given= or --given.")


def from_schema(schema: Schema) -> Any:
    """Plain JSON values. A `pattern` is met only through the schema's own examples or default."""
    return _value(schema, schema, "text", 0)


def _value(schema: Schema | bool, root: Schema, name: str, depth: int) -> Any:
    if isinstance(schema, bool) or depth > 4 * DEEPEST:
        return None
    if "const" in schema:
        return schema["const"]
    if listed := schema.get("enum") or schema.get("examples"):
        return listed[0]
    if "$ref" in schema:
        return _value(_referred(schema["$ref"], root), root, name, depth + 1)
    if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        nothing = [option for option in options if option == {"type": "null"}]
        something = [option for option in options if option not in nothing]
        return _value((nothing + something if depth > DEEPEST else something + nothing)[0], root, name, depth)
    kind = schema.get("type", "object" if "properties" in schema else "string")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            fields = schema.get("properties", {})
            wanted = [field for field in schema.get("required", ()) if field in fields]
            return {field: _value(fields[field], root, field, depth + 1) for field in wanted}
        case "array":
            return _array(schema, root, name, depth + 1)
        case "integer" | "number":
            return _number(schema)
        case "boolean":
            return True
        case "null":
            return None
    text = _FORMATS.get(schema.get("format", "")) or f"made-up {name}"
    return schema.get("default") or text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def _referred(reference: str, root: Schema) -> Schema:
    for part in reference.split("/")[1:]:
        root = root.get(part, {})
    return root


def _array(schema: Schema, root: Schema, name: str, depth: int) -> list[Any]:
    if "prefixItems" in schema:
        return [_value(item, root, name, depth) for item in schema["prefixItems"]]
    count = min(max(schema.get("minItems", 0), int(depth <= DEEPEST)), schema.get("maxItems", math.inf))
    return [_value(schema.get("items", {}), root, name, depth) for _ in range(count)]


def _number(schema: Schema) -> float:
    above, below = schema.get("exclusiveMinimum", -math.inf), schema.get("exclusiveMaximum", math.inf)
    least, most = schema.get("minimum", above), schema.get("maximum", below)
    step = schema.get("multipleOf", 1)
    near = [step * (bound // step + shift) for bound in (least, most) if math.isfinite(bound) for shift in (0, 1, -1)]
    fitting = (number for number in (step, *near) if least <= number <= most and above < number < below)
    found: float = next(fitting, (least + most) / 2)
    return found
