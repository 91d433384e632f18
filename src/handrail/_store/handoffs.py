"""Handing due runs to a queue outside the database.

A due row is its own outbox entry. Handing it over only puts off its due time, so if the other queue loses the id,
the row comes due again; and any wake-up makes it due at once, as ever.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Update, bindparam, select

from handrail._store import claims, queue, runs, tenants
from handrail._store.claims import LEASE_ENDED, Claimed
from handrail._store.queue import Due, Skills, Taken
from handrail._store.runs import RunRow
from handrail._store.schema import runs as table
from handrail._store.shares import Room
from handrail._store.starts import Lease
from handrail._store.transaction import Transaction

SENDING_SECONDS = 10.0  # to get the id across
BACKSTOP_SECONDS = 600.0  # after which an id that was accepted, and never delivered, is sent again
TIMER_MARGIN_SECONDS = 60.0


class Batch(NamedTuple):
    due: Taken[Due]
    hidden_until: float


def take(tx: Transaction, skills: Skills, room: Room, owner: str) -> Batch:
    due, until = queue.lock_runs(tx, skills, room, owner), tx.now + SENDING_SECONDS
    for query, ids in claims.by_ids(_hiding, [run.id for run in due.items]):
        tx.run(query, **ids, until=until)
    return Batch(due, until)


def confirm(tx: Transaction, run_ids: Sequence[str], hidden_until: float) -> None:
    """Note that the other queue has these, unless they have moved on meanwhile."""
    for query, ids in claims.by_ids(_confirming, run_ids):
        tx.run(query, **ids, seen=hidden_until, until=tx.now + BACKSTOP_SECONDS)


def claim(tx: Transaction, run_id: str, skills: Skills, lease: Lease) -> Claimed | None:
    """Take a run that was delivered, even before its due time. One that this worker may not take goes round again."""
    run = runs.lock(tx, run_id)
    if run is None or run.due_at is None or (run.owner is not None and run.due_at > tx.now):
        return None
    suspect = run.stalls + (run.owner is not None) >= queue.SUSPECT_STALLS
    if (
        (run.flow, run.version) not in skills.flows
        or tenants.headroom(tx, [run.tenant]).get(run.tenant) == 0
        or (suspect and queue.has_suspect(tx, lease.owner))
    ):
        if run.owner is None:
            runs.update(tx, run_id, due_at=min(run.due_at, tx.now + random.uniform(0.1, 0.5)))
            tx.made_due = True
        return None
    return claims.claim_locked(tx, [run_id], lease)[0]


def give_timer(tx: Transaction, parked: RunRow) -> float | None:
    """Seconds after which the other queue is to bring the run back; None if something has woken it already."""
    run = runs.lock(tx, parked.id)
    if run is None or run.due_at is None or run.due_at != parked.due_at or run.due_at <= tx.now:
        return None
    runs.update(tx, run.id, due_at=run.due_at + TIMER_MARGIN_SECONDS)
    return run.due_at - tx.now


def _hiding(which: ColumnElement[bool]) -> Update:
    """A lapsed lease is ended here, or putting off the due time would renew it."""
    return claims.set_due(which).values(LEASE_ENDED)


def _confirming(which: ColumnElement[bool]) -> Update:
    unmoved = select(table.c.id).where(which, table.c.due_at + 0 == bindparam("seen"))
    return claims.set_due(which & table.c.id.in_(unmoved.correlate(None).with_for_update(skip_locked=True)))
