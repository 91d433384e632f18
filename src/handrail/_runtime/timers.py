"""The time limits of a run's calls. They share one of the event loop's timers, as setting one costs more than most
of a step's bookkeeping, and nearly all calls end in time."""

import asyncio
import math
from collections.abc import Callable
from typing import Any


class Timers:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._limits: dict[asyncio.Timeout, tuple[float, object]] = {}  # when each runs out, and whose it is
        self._alarm: asyncio.TimerHandle | None = None

    def add(self, limit: asyncio.Timeout, seconds: float, owner: object) -> None:
        when = self._loop.time() + seconds
        self._limits[limit] = when, owner
        self._ring_by(when)

    def remove(self, limit: asyncio.Timeout) -> None:
        self._limits.pop(limit, None)

    def expire(self, owned: Callable[[Any], bool]) -> None:
        for limit, (_, owner) in list(self._limits.items()):
            if owned(owner):
                self._run_out(limit)

    def close(self) -> None:
        """A call that is still in flight keeps its limit."""
        if self._alarm is not None and not self._limits:
            self._alarm.cancel()
            self._alarm = None

    def _ring_by(self, when: float) -> None:
        if when < (self._alarm.when() if self._alarm else math.inf):
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm = self._loop.call_at(when, self._ring, when)

    def _ring(self, now: float) -> None:
        self._alarm, now = None, max(now, self._loop.time())
        for limit, (when, _) in list(self._limits.items()):
            if when <= now:
                self._run_out(limit)
            else:
                self._ring_by(when)

    def _run_out(self, limit: asyncio.Timeout) -> None:
        del self._limits[limit]
        limit.reschedule(0)
