"""Compares JSON values as a person who wrote one of them would."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?")


def fits(expected: Any, actual: Any) -> bool:
    """An object may have more fields than are expected, and 25, "25" and "25.00" are one amount."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(k in actual and fits(v, actual[k]) for k, v in expected.items())
    if isinstance(expected, list):
        return isinstance(actual, list) and len(expected) == len(actual) and all(map(fits, expected, actual))
    if (amount := _amount(expected)) is not None:
        return amount == _amount(actual)
    if isinstance(expected, str) and isinstance(actual, str):
        return composed(expected) == composed(actual)
    return type(expected) is type(actual) and bool(expected == actual)


def composed(text: str) -> str:
    """An accent is the same accent, whether or not it was saved as a character of its own."""
    return unicodedata.normalize("NFC", text)


def same(one: Any, other: Any) -> bool:
    return fits(one, other) and fits(other, one)


def leaves(value: Any) -> Iterator[Any]:
    """Every text and number inside a value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield value


def _amount(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value))
    return Decimal(str(value)) if is_number else None
