"""Finding the runs and commands that are due."""

from collections.abc import Collection

from sqlalchemy import or_, select, tuple_

from handrail._core.lifecycle import CommandStatus, Status
from handrail._store import claims, commands
from handrail._store.claims import Claimed
from handrail._store.runs import LIVE
from handrail._store.schema import runs
from handrail._store.starts import Lease
from handrail._store.transaction import Transaction

_TIMED = [CommandStatus.PROPOSED.value, CommandStatus.SENDING.value]


def claim_runs(
    tx: Transaction, app: str, flows: Collection[tuple[str, str]], lease: Lease, limit: int
) -> list[Claimed]:
    due = (
        select(runs.c.id)
        .where(runs.c.app == app, runs.c.due_at <= tx.now, runs.c.mode == LIVE)
        .where(tuple_(runs.c.flow, runs.c.version).in_(list(flows)))
        .order_by(runs.c.due_at)
        .limit(limit)
        .with_for_update(skip_locked=True)
    )
    return [claimed for (run_id,) in tx.all(due) if (claimed := claims.claim(tx, run_id, lease))]


def claim_commands(tx: Transaction, app: str, names: Collection[str], seconds: float, limit: int) -> list[str]:
    """Due commands, for `Dispatcher.attend`. Those that will take a while are hidden from others for `seconds`."""
    table = commands.table
    due = (
        select(table.c.id, table.c.status)
        .where(table.c.app == app, table.c.due_at <= tx.now)
        .where(or_(table.c.name.in_(list(names)), table.c.status.in_(_TIMED)))
        .order_by(table.c.due_at)
        .limit(limit)
        .with_for_update(skip_locked=True)
    )
    rows = tx.all(due)
    if slow := [command_id for command_id, status in rows if status not in _TIMED]:
        tx.run(table.update().where(table.c.id.in_(slow)), due_at=tx.now + seconds)
    return [command_id for command_id, _ in rows]


def in_flight(tx: Transaction, app: str, flows: Collection[tuple[str, str]]) -> bool:
    """Whether some worker, alive or dead, holds a lease on this app's work."""
    table = commands.table
    running = select(runs.c.id).where(runs.c.status == Status.RUNNING.value, runs.c.app == app, runs.c.mode == LIVE)
    running = running.where(tuple_(runs.c.flow, runs.c.version).in_(list(flows)))
    sending = select(table.c.id).where(table.c.status == CommandStatus.SENDING.value, table.c.app == app)
    return bool(tx.first(running.limit(1)) or tx.first(sending.limit(1)))
