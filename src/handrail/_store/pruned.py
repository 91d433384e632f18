"""What is remembered of a pruned run: that its key is taken, and which runs it shared payloads with."""

from sqlalchemy import Column, Index, Table, Text, bindparam, select

from handrail._core.errors import Refused
from handrail._store.runs import RunRow
from handrail._store.schema import index_where, metadata, required
from handrail._store.transaction import Query, Transaction

table = Table(
    "handrail_pruned",
    metadata,
    Column("run_id", Text, primary_key=True),
    required("app"),
    required("tenant"),
    Column("key", Text),  # set if a caller gave it
    required("status"),
    required("chain"),  # the id of the first run of its kin
    index_where("handrail_pruned_key", "app", "tenant", "key", where="key IS NOT NULL"),
    Index("handrail_pruned_chain", "chain"),
)

_BY_KEY = Query(
    select(table.c.run_id, table.c.status).where(
        table.c.app == bindparam("app"), table.c.tenant == bindparam("tenant"), table.c.key == bindparam("key")
    )
)


def check_key(tx: Transaction, run: RunRow) -> None:
    """Call after inserting the run: the insert waits for a prune that is removing the key's first run."""
    if run.key is None or run.root_id is not None or run.retry_of is not None:
        return
    if found := tx.first(_BY_KEY, app=run.app, tenant=run.tenant, key=run.key):
        raise Refused(
            f"The key {run.key!r} belongs to {found[0]}, which ended as {found[1]} and has been pruned. "
            "Nothing was started. To do the work again, use another key."
        )
