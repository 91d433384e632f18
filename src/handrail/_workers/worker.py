"""Works an app's queues: runs in one pool, commands in another."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from typing import Any

from handrail._core.errors import Unavailable
from handrail._runtime.advance import advance_claimed
from handrail._runtime.dispatcher import POOL_SIZE
from handrail._runtime.runtime import Runtime
from handrail._store import presence, queue
from handrail._workers.chores import CHORES

log = logging.getLogger("handrail")
POLL_SECONDS = 0.25
DEFAULT_CONCURRENCY = 64


class Worker:
    def __init__(self, runtime: Runtime, *, concurrency: int = DEFAULT_CONCURRENCY) -> None:
        self._runtime = runtime
        self._concurrency = concurrency
        self._runs: set[asyncio.Task[Any]] = set()
        self._commands: set[asyncio.Task[Any]] = set()
        self._wake = asyncio.Event()

    async def work(self, *, until_idle: bool = False) -> None:
        """Until cancelled; or with `until_idle`, until nothing is due and no lease is left to wait out."""
        runtime = self._runtime
        runtime.db.listeners.add(self._wake.set)
        background = asyncio.create_task(self._background())
        try:
            while True:
                self._wake.clear()
                try:
                    busy = bool(self._runs or self._commands)
                    if not await self._take() and until_idle and not busy and await self._is_idle():
                        return
                except Unavailable as error:
                    log.warning("%s", error)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await self._wake.wait()
        finally:
            runtime.db.listeners.discard(self._wake.set)
            tasks = [background, *self._runs, *self._commands]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            with contextlib.suppress(Unavailable):
                await runtime.db.write(presence.leave, runtime.lease.owner)

    async def _take(self) -> bool:
        runtime, app = self._runtime, self._runtime.config.name
        commands, runs = [], []
        if (room := POOL_SIZE - len(self._commands)) > 0:
            names = list(runtime.registry.tools)
            commands = await runtime.db.write(queue.claim_commands, app, names, runtime.lease.seconds, room)
            for command_id in commands:
                self._spawn(self._commands, runtime.dispatcher.attend(command_id, claimed=True))
        if (room := self._concurrency - len(self._runs)) > 0:
            runs = await runtime.db.write(queue.claim_runs, app, list(runtime.registry.flows), runtime.lease, room)
            for claimed in runs:
                self._spawn(self._runs, advance_claimed(runtime, claimed))
        return bool(commands or runs)

    async def _is_idle(self) -> bool:
        runtime = self._runtime
        if await runtime.db.read(queue.in_flight, runtime.config.name, list(runtime.registry.flows)):
            return False
        for chore in CHORES:
            while await chore(runtime):
                pass
        return not await self._take()

    async def _background(self) -> None:
        runtime = self._runtime
        while True:
            with contextlib.suppress(Unavailable):
                await runtime.db.write(
                    presence.beat,
                    runtime.lease.owner,
                    runtime.config.name,
                    runtime.lease.seconds,
                    capacity=self._concurrency,
                    busy=len(self._runs),
                )
                for chore in CHORES:
                    await chore(runtime)
            await asyncio.sleep(min(runtime.lease.seconds / 3, 1.0))

    def _spawn(self, pool: set[asyncio.Task[Any]], work: Coroutine[Any, Any, Any]) -> None:
        def done(task: asyncio.Task[Any]) -> None:
            pool.discard(task)
            self._wake.set()
            if not task.cancelled() and (error := task.exception()) is not None:
                log.error("Work was left for its lease to lapse.", exc_info=error)

        task = asyncio.create_task(work)
        pool.add(task)
        task.add_done_callback(done)
