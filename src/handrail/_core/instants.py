"""The database keeps instants as seconds since 1970; people get them in UTC."""

from datetime import UTC, datetime
from typing import overload


@overload
def instant(seconds: float) -> datetime: ...
@overload
def instant(seconds: None) -> None: ...
def instant(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def earliest(*times: float | None) -> float | None:
    return min((time for time in times if time is not None), default=None)
