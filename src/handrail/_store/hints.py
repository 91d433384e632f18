"""Tells workers in other processes to look at the queues now. A hint may be lost: polling gives correctness."""

import asyncio
import contextlib
import secrets
import sqlite3
import threading
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError

from handrail._store.dialects import Dialect

CHANNEL = "handrail"
GAP_SECONDS = 0.005  # between two hints from one process; what commits meanwhile shares the next
GLANCE_SECONDS = 0.08
RECONNECT_SECONDS = 0.5


class Hints:
    """Sends NOTIFY after the commit, since inside it PostgreSQL would take one lock for all who notify."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._signature = secrets.token_hex(8)
        self._owed = False
        self._sending: asyncio.Task[None] | None = None

    def announce(self, *, urgent: bool) -> None:
        """It is not urgent if a worker in this process has been told, and should get the first look."""
        if self._dialect.single_writer:  # a watcher sees the file change by itself
            return
        self._owed = True
        if self._sending is None:
            self._sending = asyncio.create_task(self._send_owed(0 if urgent else GAP_SECONDS), name="handrail-hints")

    async def flush(self) -> None:
        if self._sending is not None:
            await asyncio.wait([self._sending])

    async def _send_owed(self, delay: float) -> None:
        try:
            await asyncio.sleep(delay)
            while self._owed:
                self._owed = False
                await asyncio.to_thread(self._notify)
                await asyncio.sleep(GAP_SECONDS)
        finally:
            self._sending = None

    def _notify(self) -> None:
        with contextlib.suppress(DBAPIError), self._dialect.engine.connect() as connection:
            connection.exec_driver_sql(f"NOTIFY {CHANNEL}, '{self._signature}'")

    async def watch(self, tell: Callable[[], None]) -> None:
        """Until cancelled, call `tell` whenever another process may have made work due."""
        while True:
            with contextlib.suppress(*self._dialect.errors):
                await (_watch_file(self._dialect, tell) if self._dialect.single_writer else self._listen(tell))
            await asyncio.sleep(RECONNECT_SECONDS)

    async def _listen(self, tell: Callable[[], None]) -> None:
        from psycopg import AsyncConnection

        engine = self._dialect.engine
        _, given = engine.dialect.create_connect_args(engine.url.set(drivername="postgresql"))
        options = {"connect_timeout": 5, "keepalives_idle": 10, **given, "autocommit": True}
        async with await AsyncConnection.connect(**options) as connection:
            await connection.execute(f"LISTEN {CHANNEL}")
            tell()  # for what was announced while nobody listened
            async for hint in connection.notifies():
                if hint.payload != self._signature:
                    tell()


async def _watch_file(dialect: Dialect, tell: Callable[[], None]) -> None:
    """On a thread of its own, which costs a fraction of waking the event loop as often."""
    loop, stopped = asyncio.get_running_loop(), threading.Event()

    def glance() -> None:
        with contextlib.closing(sqlite3.connect(dialect.shown, isolation_level=None, timeout=0)) as connection:
            seen = None
            while not stopped.wait(GLANCE_SECONDS):
                with contextlib.suppress(sqlite3.Error):
                    if (version := connection.execute("PRAGMA data_version").fetchall()) != seen:
                        seen = version
                        loop.call_soon_threadsafe(tell)

    thread = threading.Thread(target=glance, name="handrail-hints", daemon=True)
    thread.start()
    try:
        await loop.create_future()
    finally:
        stopped.set()
        thread.join()
