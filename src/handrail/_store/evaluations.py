"""The reports of evaluations, on which a promotion rests."""

from sqlalchemy import Column, Double, Index, Table, Text, select

from handrail._store.schema import metadata, required
from handrail._store.transaction import Transaction

table = Table(
    "handrail_evaluations",
    metadata,
    Column("id", Text, primary_key=True),
    required("app"),
    required("tenant"),
    required("candidate"),
    required("against"),
    required("verdict"),
    required("created_at", Double),
    required("report"),
    Index("handrail_evaluations_app", "app", "created_at"),
)
_NEWEST_FIRST = (table.c.created_at.desc(), table.c.id.desc())


def add(tx: Transaction, **columns: str) -> None:
    tx.run(table.insert(), **columns, created_at=tx.now)


def latest_verdict(tx: Transaction, app: str, candidate: str, against: str) -> tuple[str, str] | None:
    """The evaluation's id and verdict."""
    query = select(table.c.id, table.c.verdict).filter_by(app=app, candidate=candidate, against=against)
    found: tuple[str, str] | None = tx.first(query.order_by(*_NEWEST_FIRST).limit(1))
    return found


def reports(tx: Transaction, app: str, tenant: str | None, limit: int) -> list[str]:
    query = select(table.c.report).where(table.c.app == app, *([] if tenant is None else [table.c.tenant == tenant]))
    return [report for (report,) in tx.all(query.order_by(*_NEWEST_FIRST).limit(limit))]
