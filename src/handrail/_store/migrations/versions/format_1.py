"""Format 1. It is released, so it never changes, and takes nothing from the tables that the code declares today."""

from typing import Any, TypeAlias

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_Columns: TypeAlias = list[sa.Column[Any]]


def upgrade() -> None:
    _table("allowances", _key("tenant mode requester period"), _optional("cost tokens", sa.BigInteger))

    _table(
        "audit",
        _serial("id"),
        _required("tenant"),
        _required("at", sa.Double),
        _optional("actor"),
        _flags("verified"),
        _required("action"),
        _optional("run_id command_id subject detail detail_hash"),
        _optional("seq", sa.BigInteger),
        _optional("hash"),
        sqlite_autoincrement=True,
    )
    _index("audit", "chain", "tenant seq", where="seq IS NOT NULL", unique=True)
    _index("audit", "denials", "at", where="action IN ('read.denied', 'command.denied')")
    _index("audit", "run", "run_id", where="run_id IS NOT NULL")
    _index("audit", "unsealed", "id", where="seq IS NULL")

    _table("audit_heads", _key("tenant"), _required("seq", sa.BigInteger), _required("hash"))

    _table("breakers", _key("app dependency"), _counters("failures probes"), _optional("open_until", sa.Double))

    _table("callers", _key("command_id run_id"))
    _index("callers", "run", "run_id")

    _table(
        "commands",
        _key("id"),
        _required("key app tenant run_id chain flow environment name proposed_by"),
        _optional("live_key requester"),
        _required("digest asked_digest"),
        _optional("fingerprint"),
        _required("sensitive"),
        _required("timeout", sa.Double),
        _optional("compensates trace"),
        _required("policy_version"),
        _optional("roles editors replaces replaced_by"),
        _required("created_at", sa.Double),
        _optional("expires_at", sa.Double),
        _optional("decision decided_by"),
        _optional("decided_at", sa.Double),
        _required("status"),
        _optional("due_at", sa.Double),
        _counters("attempt checks"),
        _optional("send_by settles_at settled_at", sa.Double),
        _optional("withdrawal provider_id"),
        _flags("contradicted erased"),
        _optional("policy_reason decision_reason reason result"),
        _required("resource consequence evidence arguments"),
    )
    _index("commands", "contradicted", "tenant", where="contradicted")
    _index("commands", "due", "app tenant due_at", where="due_at IS NOT NULL")
    _index("commands", "expiry", "status expires_at")
    _index("commands", "key", "live_key", where="live_key IS NOT NULL", unique=True)
    _index("commands", "run", "run_id")
    _index("commands", "status", "status created_at")

    _table("control", _key("id", sa.Integer), _required("token"))

    _table(
        "deliveries",
        _key("message_id destination"),
        _required("app tenant kind command_id"),
        _optional("recipient"),
        _required("created_at due_at", sa.Double),
        _counters("attempts"),
    )
    _index("deliveries", "due", "app due_at")
    _index("deliveries", "lane", "app destination due_at")

    _table(
        "evaluations",
        _key("id"),
        _required("app tenant candidate against verdict"),
        _required("created_at", sa.Double),
        _required("report"),
    )
    _index("evaluations", "app", "app created_at")

    _table(
        "holds",
        _key("id scope"),
        _required("run_id"),
        _counters("model_calls tool_calls input_tokens output_tokens cost retries"),
    )
    _index("holds", "run", "run_id")
    _index("holds", "scope", "scope")

    _table(
        "outbox",
        _key("id"),
        _required("app tenant kind command_id"),
        _required("created_at", sa.Double),
        _flags("users_told"),
    )
    _index("outbox", "waiting", "app users_told created_at")

    _table("pruned", _key("run_id"), _required("app tenant"), _optional("key"), _required("status chain"))
    _index("pruned", "chain", "chain")
    _index("pruned", "key", "app tenant key", where="key IS NOT NULL")

    _table("releases", _key("app name"), _required("created_at", sa.Double), _required("content"))

    _table("rollouts", _key("app"), _required("state"))

    _table(
        "runs",
        _key("id"),
        _required("app tenant flow version"),
        _optional("key requester"),
        _required("environment budget chain"),
        _optional("retry_of root_id ancestors release"),
        _required("mode"),
        _optional("trace"),
        _required("encoding", sa.Integer),
        _required("inputs_digest"),
        _required("created_at", sa.Double),
        _optional("deadline_at", sa.Double),
        _required("status"),
        _optional("due_at", sa.Double),
        _counters("epoch"),
        _optional("owner"),
        _counters("signals stalls recoveries"),
        _optional("started_at ended_at", sa.Double),
        _optional("wait_reason"),
        _flags("watches_controls"),
        _counters("model_calls tool_calls input_tokens output_tokens cost retries"),
        _counters("worked", sa.Double),
        _counters("commands children"),
        _flags("saw_person"),
        _optional("path"),
        _flags("erased"),
        _optional("wait stop traceback evidence partial result"),
        _required("inputs"),
    )
    _index("runs", "created", "created_at")
    _index("runs", "due", "app tenant due_at", where="due_at IS NOT NULL")
    _index("runs", "family", "root_id", where="root_id IS NOT NULL")
    _index("runs", "key", "app tenant key", where="key IS NOT NULL", unique=True)
    _index("runs", "queued", "tenant status", where="status = 'created'")
    _index("runs", "status", "status created_at")
    _index("runs", "tenant", "tenant created_at")
    _index("runs", "watching", "id", where="watches_controls")

    _table(
        "schedules",
        _key("app flow"),
        _required("line"),
        _required("seen_until", sa.Double),
        _optional("last_tick", sa.Double),
        _optional("last_run_id"),
    )

    _table("sessions", _key("hash"), _required("kind tenant owner"), _required("expires_at", sa.Double))

    _table("shadows", _key("run_id"), _required("app tenant"), _optional("taken_at", sa.Double), _optional("outcome"))
    _index("shadows", "waiting", "app run_id", where="taken_at IS NULL")

    _table("slots", _key("owner dependency"), _required("app"), _optional("run_id"))

    _table("spending", _key("scope"), _counters("tokens cost"))

    _table(
        "steps",
        _serial("id"),
        _required("run_id step part"),
        _required("turn", sa.Integer),
        _required("kind name digest"),
        _optional("error"),
        _required("started_at seconds", sa.Double),
        _flags("inherited"),
        _counters("model_calls tool_calls input_tokens output_tokens cost retries"),
        _optional("detail arguments result"),
    )
    _index("steps", "identity", "run_id step turn", unique=True)
    _index("steps", "stopped", "run_id", where="error = 'StepStopped'")

    _table("switches", _key("target tenant"), _required("actor reason"), _required("since", sa.Double), _flags("drain"))

    _table("tenants", _key("tenant"), _optional("concurrency queue", sa.Integer))

    _table(
        "tokens",
        _key("id"),
        _required("hash tenant owner name"),
        _required("created_at", sa.Double),
        _optional("expires_at revoked_at", sa.Double),
    )
    _index("tokens", "hash", "hash", unique=True)

    _table(
        "users", _key("tenant name"), _required("roles notify"), _flags("removed"), _required("changed_at", sa.Double)
    )

    _table(
        "workers",
        _key("id"),
        _required("app"),
        _required("alive_until", sa.Double),
        _required("capacity busy", sa.Integer),
    )

    op.execute("INSERT INTO handrail_control (id, token) VALUES (1, 'first')")


def _table(name: str, *groups: _Columns, **options: Any) -> None:
    op.create_table(f"handrail_{name}", *(column for group in groups for column in group), **options)


def _index(table: str, name: str, columns: str, *, where: str | None = None, unique: bool = False) -> None:
    partial: dict[str, Any] = {"sqlite_where": sa.text(where), "postgresql_where": sa.text(where)} if where else {}
    op.create_index(f"handrail_{table}_{name}", f"handrail_{table}", columns.split(), unique=unique, **partial)


def _serial(name: str) -> _Columns:
    return [sa.Column(name, sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)]


def _key(names: str, kind: Any = sa.Text) -> _Columns:
    return [sa.Column(name, kind, primary_key=True, autoincrement=False) for name in names.split()]


def _required(names: str, kind: Any = sa.Text) -> _Columns:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(names: str, kind: Any = sa.Text) -> _Columns:
    return [sa.Column(name, kind) for name in names.split()]


def _counters(names: str, kind: Any = sa.BigInteger) -> _Columns:
    return [sa.Column(name, kind, nullable=False, server_default=sa.text("0")) for name in names.split()]


def _flags(names: str) -> _Columns:
    return [sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()) for name in names.split()]
