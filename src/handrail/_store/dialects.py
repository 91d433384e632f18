"""Everything that differs between SQLite and PostgreSQL."""

import re
import sqlite3
import zlib
from pathlib import Path
from typing import Any, ClassVar

from sqlalchemy import URL, ColumnElement, Engine, Insert, Table, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from handrail._core.errors import Invalid, MissingExtra, Unavailable

_URL = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
BUSY_SECONDS = 30


class Dialect:
    name: ClassVar[str]
    begin_write: ClassVar[str]
    begin_read: ClassVar[str]
    single_writer: ClassVar[bool]
    on_server: ClassVar[bool]  # otherwise it is in this process, and its clock is ours
    pulse_sql: ClassVar[str]  # the control row's token, and a server's time

    engine: Engine
    errors: tuple[type[Exception], ...]  # the driver's
    shown: str  # where the database is, without a password

    def passing(self, error: Exception) -> bool:
        """Whether the transaction is worth running again."""
        return False

    def bad_value(self, error: Exception) -> bool:
        return isinstance(error, UnicodeEncodeError | OverflowError)

    def forgo_durability(self) -> None:
        """For a scratch database, before its first use: commits need not outlast a power cut."""

    def lock_sql(self, name: str) -> str | None:
        """Takes a named lock until the transaction ends."""
        return None

    def linger_sql(self, seconds: float) -> str | None:
        """Lets this transaction stay idle for that long."""
        return None

    def insert_new(self, table: Table) -> Insert:
        """An INSERT that leaves a conflicting row alone."""
        return table.insert().prefix_with("OR IGNORE")

    def unselective(self, column: ColumnElement[str]) -> ColumnElement[str]:
        """For a condition that most rows may meet. A planner that keeps statistics sees that by itself."""
        return column


class SQLite(Dialect):
    name = "sqlite"
    begin_write = "BEGIN IMMEDIATE"
    begin_read = "BEGIN"
    single_writer = True
    on_server = False
    pulse_sql = "SELECT token FROM handrail_control"

    def __init__(self, path: str) -> None:
        if path in ("", ":memory:"):
            raise Invalid("Handrail needs a database that outlasts the process. Give a file's path or a URL.")
        file = Path(path).expanduser().absolute()
        if not file.parent.is_dir():
            raise Unavailable(f"The folder of the database {file} does not exist. Create it, or give another path.")
        self.shown = str(file)
        self.errors = (sqlite3.Error,)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            paramstyle="qmark",
            connect_args={"isolation_level": None, "timeout": BUSY_SECONDS, "cached_statements": 512},
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", self._prepare)

    @staticmethod
    def _prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA cache_size=-512")  # KiB; there is one cache for each thread, beside the system's

    def forgo_durability(self) -> None:
        event.listen(self.engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous=OFF"))

    def unselective(self, column: ColumnElement[str]) -> ColumnElement[str]:
        return column + ""  # which no index has

    def passing(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


class PostgreSQL(Dialect):
    name = "postgresql"
    begin_write = "BEGIN ISOLATION LEVEL READ COMMITTED"
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    single_writer = False
    on_server = True
    pulse_sql = "SELECT token, date_part('epoch', clock_timestamp()) FROM handrail_control"

    def __init__(self, location: str, lease: float) -> None:
        try:
            import psycopg
        except ImportError:
            raise MissingExtra("PostgreSQL", "postgres") from None
        try:
            url = make_url(location).set(drivername="postgresql+psycopg")
        except (ArgumentError, ValueError):
            raise Invalid("The database's URL is malformed. Write postgresql://user:password@host:5432/name.") from None
        self.shown = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        self.errors = (psycopg.Error,)
        self._psycopg = psycopg
        self._idle_limit = max(lease, 2.0)
        defaults = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
        self.engine = create_engine(
            url,
            connect_args={"autocommit": True} | {k: v for k, v in defaults.items() if k not in url.query},
            pool_size=6,
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", self._prepare)

    def _prepare(self, connection: Any, _: object) -> None:
        # A frozen worker must not keep its locks for longer than its leases.
        connection.execute(f"SET idle_in_transaction_session_timeout = {int(self._idle_limit * 1000)}")

    def passing(self, error: Exception) -> bool:
        state = getattr(error, "sqlstate", None)
        if state is None:  # the connection is lost, or was never made
            return isinstance(error, self._psycopg.OperationalError | self._psycopg.InterfaceError)
        return bool(state.startswith(("08", "40", "57P", "25P03", "53300")))

    def bad_value(self, error: Exception) -> bool:
        return super().bad_value(error) or isinstance(error, self._psycopg.DataError)

    def lock_sql(self, name: str) -> str:
        return f"SELECT pg_advisory_xact_lock({zlib.crc32(b'handrail') << 24 ^ zlib.crc32(name.encode())})"

    def linger_sql(self, seconds: float) -> str:
        return f"SET LOCAL idle_in_transaction_session_timeout = {min(int(seconds * 1000) + 1000, 2**31 - 1)}"

    def insert_new(self, table: Table) -> Insert:
        from sqlalchemy.dialects.postgresql import insert

        return insert(table).on_conflict_do_nothing()


def dialect_for(location: str, lease: float) -> Dialect:
    if location.lower().startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
        return PostgreSQL(location, lease)
    if location.startswith("sqlite:///"):
        return SQLite(location.removeprefix("sqlite:///"))
    if scheme := _URL.match(location):
        raise Invalid(f"Handrail cannot use a {scheme.group()} database. Give a file's path or a postgresql:// URL.")
    return SQLite(location)
