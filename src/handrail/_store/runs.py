"""Rows of runs: reading, locking and waking them."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Double, Update, bindparam, case, literal_column, select

from handrail._core.errors import HandrailError
from handrail._core.lifecycle import OPEN, Status
from handrail._core.usage import Usage
from handrail._store.schema import runs, usage_of
from handrail._store.transaction import Query, Transaction

LIVE = "live"


class RunRow(NamedTuple):
    id: str
    app: str
    tenant: str
    flow: str
    version: str
    key: str | None
    requester: str | None
    environment: str
    budget: str
    chain: str
    inputs: str
    inputs_digest: str
    encoding: int
    retry_of: str | None = None
    root_id: str | None = None
    ancestors: str | None = None
    release: str | None = None
    mode: str = LIVE
    trace: str | None = None
    created_at: float = 0.0
    deadline_at: float | None = None
    status: str = Status.CREATED
    due_at: float | None = None
    epoch: int = 0
    owner: str | None = None
    signals: int = 0
    stalls: int = 0
    recoveries: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    wait_reason: str | None = None
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: int = 0
    retries: int = 0
    worked: float = 0.0
    commands: int = 0
    children: int = 0
    saw_person: bool = False
    path: str | None = None
    erased: bool = False
    wait: str | None = None
    stop: str | None = None
    traceback: str | None = None
    evidence: str | None = None
    partial: str | None = None
    result: str | None = None

    @property
    def usage(self) -> Usage:
        return usage_of(
            self.model_calls, self.tool_calls, self.input_tokens, self.output_tokens, self.cost, self.retries
        )

    @property
    def lineage(self) -> list[str]:
        """Its ancestors' ids, the root first."""
        return self.ancestors.split() if self.ancestors else []

    @property
    def parent_id(self) -> str | None:
        return self.lineage[-1] if self.ancestors else None

    @property
    def is_open(self) -> bool:
        return self.status in OPEN


class Fence(NamedTuple):
    """Proof of a claim. Every write by a worker is checked against it."""

    run_id: str
    epoch: int


class LeaseLost(HandrailError):
    """The run has ended, or another worker has taken it over."""


COLUMNS = [runs.c[name] for name in RunRow._fields]
BY_ID = runs.c.id == bindparam("run_id")
FENCED = BY_ID & (runs.c.epoch == bindparam("fence")) & (runs.c.status == Status.RUNNING.value)
NOW = bindparam("now", type_=Double)


def waking(which: ColumnElement[bool]) -> Update:
    """Makes runs due. A running one keeps its lease, and finds the signal when it tries to park."""
    return (
        runs.update()
        .where(which, runs.c.ended_at.is_(None))
        .values(
            signals=runs.c.signals + 1,
            due_at=case(((runs.c.status == Status.RUNNING.value) | (runs.c.due_at < NOW), runs.c.due_at), else_=NOW),
        )
    )


_GET = Query(select(*COLUMNS).where(BY_ID))
_LOCK = Query(select(*COLUMNS).where(BY_ID).with_for_update())
_LOCK_FENCED = Query(select(*COLUMNS).where(FENCED).with_for_update())
_BY_KEY = Query(
    select(*COLUMNS).where(
        runs.c.app == bindparam("app"), runs.c.tenant == bindparam("tenant"), runs.c.key == bindparam("key")
    )
)
_FAMILY = Query(select(*COLUMNS).where(runs.c.root_id == bindparam("root")).order_by(runs.c.created_at, runs.c.id))
_UPDATE = Query(runs.update().where(BY_ID))
_WAKE = Query(waking(BY_ID))
_WAKE_WATCHERS = Query(waking(literal_column("watches_controls")))  # spelled as its index is


def get(tx: Transaction, run_id: str) -> RunRow | None:
    return _row(tx.first(_GET, run_id=run_id))


def lock(tx: Transaction, run_id: str) -> RunRow | None:
    return _row(tx.first(_LOCK, run_id=run_id))


def lock_fenced(tx: Transaction, fence: Fence) -> RunRow:
    if (run := _row(tx.first(_LOCK_FENCED, run_id=fence.run_id, fence=fence.epoch))) is None:
        raise LeaseLost(fence.run_id)
    return run


def by_key(tx: Transaction, app: str, tenant: str, key: str) -> RunRow | None:
    return _row(tx.first(_BY_KEY, app=app, tenant=tenant, key=key))


def descendants(tx: Transaction, run: RunRow) -> list[RunRow]:
    family = map(RunRow._make, tx.all(_FAMILY, root=run.root_id or run.id)) if run.children else ()
    return [member for member in family if run.id in member.lineage]


def update(tx: Transaction, run_id: str, **columns: object) -> None:
    tx.run(_UPDATE, run_id=run_id, **columns)


def wake(tx: Transaction, run_ids: Iterable[str]) -> None:
    for run_id in sorted(run_ids):
        tx.made_due |= bool(tx.run(_WAKE, run_id=run_id, now=tx.now))


def wake_watchers(tx: Transaction) -> None:
    """Wake every run that a switch or a breaker has parked."""
    tx.made_due |= bool(tx.run(_WAKE_WATCHERS, now=tx.now))


def _row(found: Iterable[object] | None) -> RunRow | None:
    return None if found is None else RunRow._make(found)
