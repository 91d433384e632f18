"""Dates as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Literal, get_args

from handrail._demo.statements.spelling import Spelling

DateOrder = Literal["dmy", "mdy", "ymd"]

_TIME = re.compile(r"(?:T|,? +)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AP]M)? ?(?:Z|UTC|GMT)?(?:[+-]\d\d:?\d\d)?$", re.I)
_NUMERIC = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?")
_COMPACT = re.compile(r"(?:19|20)\d{6}")
_SERIAL = re.compile(r"([3-6]\d{4})(?:[.,]\d+)?")
_SERIAL_EPOCH = date(1899, 12, 30)


def read_dates(cells: Sequence[tuple[int, str]], order: DateOrder | None) -> list[date]:
    """Read a column of (line, text) cells. A time of day is dropped: the day is the one that is written."""
    days = [(line, _without_time(text)) for line, text in cells]
    usual = "dmy" if all(text.count(".") >= 2 for _, text in days) else None
    return Spelling("date", "--date-order", "2026-01-31", _readings).read(days, order, usual)


def _without_time(text: str) -> str:
    return _TIME.sub("", unicodedata.normalize("NFKC", text)) if len(text) <= 64 else text


def _readings(text: str) -> dict[str, date]:
    numeric = _NUMERIC.fullmatch(text)
    if numeric and len(numeric[1]) <= 2:
        return _short_first(numeric[1], numeric[3], numeric[4])
    try:
        return dict.fromkeys(get_args(DateOrder), _in_any_order(text))
    except (ValueError, OverflowError):
        return {}


def _short_first(first: str, second: str, third: str) -> dict[str, date]:
    orders = {"dmy": (third, second, first), "mdy": (third, first, second)}
    if len(third) <= 2:
        orders["ymd"] = (first, second, third)
    readings = {}
    for order, (year, month, day) in orders.items():
        if len(year) in (2, 4):
            with suppress(ValueError):
                readings[order] = date(int(year) + (2000 if len(year) == 2 else 0), int(month), int(day))
    return readings


def _in_any_order(text: str) -> date:
    """Read a spelling that means the same in every country."""
    if (numeric := _NUMERIC.fullmatch(text)) and len(numeric[1]) == 4:
        return date(int(numeric[1]), int(numeric[3]), int(numeric[4]))
    if _COMPACT.fullmatch(text):
        return date.fromisoformat(text)
    if serial := _SERIAL.fullmatch(text):
        return _SERIAL_EPOCH + timedelta(days=int(serial[1]))
    return _with_month_name(text)


def _with_month_name(text: str) -> date:
    from dateutil import parser

    if not any(parser.parserinfo().month(word) for word in re.findall(r"[A-Za-z]+", text)):
        raise ValueError(text)
    # dateutil fills in what is missing from a default, so a partial date comes out differently under two of them.
    one, other = (parser.parse(text, default=datetime(2000 + 4 * n, n, n), ignoretz=True).date() for n in (1, 3))
    if one != other:
        raise ValueError(text)
    return one
