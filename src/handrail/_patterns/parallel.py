"""Runs flow code on parallel branches, each with its own place in the journal."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from handrail._core.bounds import check_count
from handrail._core.errors import Invalid
from handrail._runtime.gate import Gate
from handrail._runtime.halts import Halt, Parked, Suspended, merged

MAX_BRANCHES = 10_000


class Settled(NamedTuple):
    value: Any = None
    error: BaseException | None = None


async def settle(gate: Gate, bodies: Sequence[Callable[[], Awaitable[Any]]], limit: int) -> list[Settled]:
    """Let every branch end or wait, `limit` at a time. If any waits, so does the caller.

    Nothing here depends on which branch is quickest, so a replay decides alike.
    """
    parent = await gate.enter()
    check_count(limit, "limit", least=1)
    if len(bodies) > MAX_BRANCHES:
        raise Invalid(f"{len(bodies):,} branches are past the limit of {MAX_BRANCHES:,}. Work in batches.")
    branches = parent.fork(len(bodies))
    settled = [Settled()] * len(bodies)
    pending = iter(range(len(bodies)))

    async def work() -> None:
        for index in pending:
            if gate.claim.halt is not None:
                return
            try:
                settled[index] = Settled(await branches[index].run(bodies[index]))
            except (Exception, SystemExit, Halt) as error:
                settled[index] = Settled(error=error)

    await _all([asyncio.create_task(work()) for _ in range(min(limit, len(bodies)))])
    for branch in branches:
        parent.join(branch)
    halts = [item.error for item in settled if isinstance(item.error, Halt)]
    for halt in halts:
        if isinstance(halt, Suspended) or not isinstance(halt, Parked):
            gate.remember(parent, halt)
    if gate.claim.halt is not None:
        raise gate.claim.halt
    if waits := [halt.wait for halt in halts if isinstance(halt, Parked)]:
        parent.parked = Parked(merged(waits))
        raise parent.parked
    return settled


def values(settled: list[Settled]) -> list[Any]:
    """The results in order, or the error of the first branch that has one."""
    for item in settled:
        if item.error is not None:
            raise item.error
    return [item.value for item in settled]


async def _all(tasks: list[asyncio.Task[None]]) -> None:
    """No branch outlives its fork."""
    try:
        await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        raise
