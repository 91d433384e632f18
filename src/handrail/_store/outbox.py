"""Events that commit with the change that they tell of, and are delivered afterwards."""

from sqlalchemy import Column, Double, Index, Table, Text

from handrail._core.names import new_id
from handrail._store.schema import counter, metadata, required
from handrail._store.transaction import Query, Transaction

table = Table(
    "handrail_outbox",
    metadata,
    Column("id", Text, primary_key=True),
    required("app"),
    required("tenant"),
    required("kind"),
    required("command_id"),
    required("created_at", Double),
    required("due_at", Double),
    counter("attempts"),
    Index("handrail_outbox_due", "app", "due_at"),
)

_INSERT = Query(table.insert())


def emit(tx: Transaction, app: str, tenant: str, kind: str, command_id: str) -> None:
    """Kinds: approval.requested, approval.reminder, approval.expired, command.unknown, command.committed (local)."""
    tx.run(
        _INSERT,
        id=new_id("msg"),
        app=app,
        tenant=tenant,
        kind=kind,
        command_id=command_id,
        created_at=tx.now,
        due_at=tx.now,
    )
    tx.made_due = True
