"""Renews, in the background, the leases on the runs and commands that this process works on."""

import asyncio
import logging
from collections.abc import Callable

from handrail._core.errors import Unavailable
from handrail._store import claims, sending
from handrail._store.database import Database
from handrail._store.runs import Fence

log = logging.getLogger("handrail")
LONGEST_INTERVAL_SECONDS = 1.0  # a renewal is also how a worker learns that its run was cancelled


class Leases:
    def __init__(self, db: Database, seconds: float) -> None:
        self.runs: dict[Fence, Callable[[], None]] = {}  # each with what to call if it is lost
        self.commands: set[tuple[str, int]] = set()  # id and attempt
        self._db = db
        self._seconds = seconds
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep(), name="handrail-leases")

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    def interrupt(self, run_id: str) -> None:
        """Stop work on a run that this process has just ended, without waiting for the next renewal."""
        self._lose([fence for fence in self.runs if fence.run_id == run_id])

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(min(self._seconds / 4, LONGEST_INTERVAL_SECONDS))
            try:
                if self.commands:
                    await self._db.write(sending.renew, list(self.commands), self._seconds)
                if self.runs:
                    self._lose(await self._db.write(claims.renew, list(self.runs), self._seconds))
            except Unavailable as error:
                log.warning("Leases were not renewed. %s", error)

    def _lose(self, fences: list[Fence]) -> None:
        for fence in fences:
            if on_loss := self.runs.pop(fence, None):
                on_loss()
