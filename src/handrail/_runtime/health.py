"""Consults and feeds the circuit breakers. While every dependency is well, this costs no query."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handrail._store import breakers
from handrail._store.controls import Pulse

if TYPE_CHECKING:
    from handrail._runtime.runtime import Runtime


async def open_breaker(
    runtime: Runtime, pulse: Pulse, now: float, dependencies: tuple[str, ...], seconds: float
) -> tuple[str, float] | None:
    """None if a call of up to `seconds` may go. Otherwise what is in the way, in words, and when to ask again."""
    app, known = runtime.config.name, pulse.controls.breakers
    opened = [(until, name) for name in dependencies if (until := known.get((app, name))) is not None]
    if not opened:
        return None
    until, name = max(opened)
    found = (name, until) if until > now else await runtime.db.write(breakers.admit, app, dependencies, seconds)
    return found and (f"the circuit breaker of {found[0]} is open, after repeated failures", found[1])


async def report(runtime: Runtime, pulse: Pulse, dependencies: tuple[str, ...], *, answered: bool) -> None:
    app, known = runtime.config.name, pulse.controls.breakers
    if not answered and dependencies:
        await runtime.db.write(breakers.failed, app, dependencies)
    elif known and any((app, name) in known for name in dependencies):
        await runtime.db.write(breakers.answered, app, dependencies)
