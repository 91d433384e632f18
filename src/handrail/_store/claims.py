"""Taking and keeping the lease on a run."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, case, func

from handrail._core.entries import Entry
from handrail._core.lifecycle import Status, sources
from handrail._store import controls, holds, journal, runs
from handrail._store.controls import Pulse
from handrail._store.runs import BY_ID, COLUMNS, FENCED, NOW, Fence, RunRow
from handrail._store.schema import runs as table
from handrail._store.starts import Lease
from handrail._store.transaction import Query, Transaction


class Claimed(NamedTuple):
    run: RunRow
    entries: list[Entry]
    pulse: Pulse


_LAPSED = case((table.c.owner.is_not(None), 1), else_=0)
_CLAIM = Query(
    table.update()
    .where(BY_ID, table.c.due_at <= NOW, table.c.status.in_(sources(Status.RUNNING)))
    .values(
        status=Status.RUNNING.value,
        epoch=table.c.epoch + 1,
        stalls=table.c.stalls + _LAPSED,
        recoveries=table.c.recoveries + _LAPSED,
        started_at=func.coalesce(table.c.started_at, NOW),
        owner=bindparam("new_owner"),
        due_at=bindparam("until"),
        wait=None,
        wait_reason=None,
        watches_controls=False,
    )
    .returning(*COLUMNS)
)
_RENEW = Query(table.update().where(FENCED, table.c.owner.is_not(None)))


def claim(tx: Transaction, run_id: str, lease: Lease) -> Claimed | None:
    """Take the run if it is due: new, woken, or left by a worker whose lease has lapsed."""
    rows = tx.returning(_CLAIM, run_id=run_id, now=tx.now, new_owner=lease.owner, until=tx.now + lease.seconds)
    if not rows:
        return None
    run = RunRow._make(rows[0])
    if run.stalls and holds.lapse(tx, run_id):
        run = runs.get(tx, run_id) or run
    untouched = run.epoch == 1 and run.retry_of is None
    return Claimed(run, [] if untouched else journal.load(tx, run_id), controls.pulse(tx))


def renew(tx: Transaction, fences: Sequence[Fence], seconds: float) -> list[Fence]:
    """Extend these leases, and return those that are lost."""
    until = tx.now + seconds
    return [f for f in sorted(fences) if not tx.run(_RENEW, run_id=f.run_id, fence=f.epoch, due_at=until)]
