"""The filters above a list, as arguments of its operation."""

from datetime import UTC, date, datetime, time
from typing import Any

from fastapi import Request

from handrail._core.errors import Invalid


class Filters:
    """A blank filter is no filter. `since` and `until` are days in UTC, and both are included."""

    def __init__(self, request: Request, *names: str) -> None:
        given = request.query_params
        self.typed = {name: text for name in (*names, "since", "until") if (text := given.get(name, "").strip())}

    def arguments(self) -> dict[str, Any]:
        edges = {"since": time.min, "until": time.max}
        return {name: _day(text, edges[name]) if name in edges else text for name, text in self.typed.items()}


def _day(text: str, edge: time) -> datetime:
    try:
        return datetime.combine(date.fromisoformat(text), edge, UTC)
    except ValueError:
        raise Invalid(f"{text!r:.40} is not a day. Write it as YYYY-MM-DD.") from None
