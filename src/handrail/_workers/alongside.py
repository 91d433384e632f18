"""Chores for a process that has no worker, such as a script or one verb of the CLI."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from handrail._core.errors import Unavailable
from handrail._runtime.runtime import Runtime
from handrail._store import sealing
from handrail._workers.sealer import seal_audit

log = logging.getLogger("handrail")
PAUSE_SECONDS = 5.0


@contextlib.asynccontextmanager
async def tidying(runtime: Runtime) -> AsyncIterator[None]:
    """Seal what this process writes, now and then and at its end. One that only reads writes nothing."""
    background = asyncio.create_task(_now_and_then(runtime))
    try:
        yield
    finally:
        background.cancel()
        await asyncio.wait([background])
        await _tidy(runtime)


async def _now_and_then(runtime: Runtime) -> None:
    while True:
        await asyncio.sleep(PAUSE_SECONDS)
        await _tidy(runtime)


async def _tidy(runtime: Runtime) -> None:
    try:
        if await runtime.db.read(sealing.has_written):
            while await seal_audit(runtime):
                pass
    except Unavailable as error:
        log.warning("The audit is not sealed to its end. %s", error)
