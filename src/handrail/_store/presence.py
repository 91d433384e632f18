"""Which workers are up."""

from sqlalchemy import Column, Double, Integer, Table, Text, func, select

from handrail._store.schema import metadata, required
from handrail._store.transaction import Transaction

table = Table(
    "handrail_workers",
    metadata,
    Column("id", Text, primary_key=True),
    required("app"),
    required("alive_until", Double),
    required("capacity", Integer),
    required("busy", Integer),
)


def beat(tx: Transaction, worker: str, app: str, seconds: float, *, capacity: int, busy: int) -> None:
    tx.run(table.delete().where((table.c.id == worker) | (table.c.alive_until < tx.now)))
    tx.run(table.insert(), id=worker, app=app, alive_until=tx.now + seconds, capacity=capacity, busy=busy)


def leave(tx: Transaction, worker: str) -> None:
    tx.run(table.delete().where(table.c.id == worker))


def apps_with_room(tx: Transaction) -> list[str]:
    idle = select(table.c.app).where(table.c.alive_until >= tx.now, table.c.busy < table.c.capacity)
    return sorted({app for (app,) in tx.all(idle)})


def count(tx: Transaction, app: str | None) -> int:
    alive = select(func.count()).where(table.c.alive_until >= tx.now)
    return int(tx.scalar(alive if app is None else alive.where(table.c.app == app)))
