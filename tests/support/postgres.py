"""A real, throwaway PostgreSQL server on a loopback port."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.services import free_port

USER = "handrail"
START_SECONDS = 60

# Without fsync a commit still survives a killed server. Only a crash of the whole machine would lose it.
QUICK = {"fsync": "off", "full_page_writes": "off", "autovacuum": "off", "jit": "off", "shared_buffers": "64MB"}


def find_binaries() -> Path | None:
    """The folder of `initdb`: on PATH, or where Debian keeps its newest version."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in debian), key=lambda folder: float(folder.parent.name), default=None)


class Postgres:
    """A server with its own data folder, running inside `with`. `durable=True` keeps PostgreSQL's own defaults."""

    def __init__(self, binaries: Path, *, durable: bool = False):
        self.port = free_port()
        self._binaries = binaries
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": "300",
            **({} if durable else QUICK),
        }
        self._numbers = itertools.count(1)
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="handrail-postgres-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"

    def create_database(self) -> str:
        """The URL of a new, empty database, which lasts as long as the server."""
        name = f"db{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def database(self):
        """The URL of a new, empty database, dropped afterwards even if clients are still connected."""
        url = self.create_database()
        try:
            yield url
        finally:
            self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        """Start the server, always on the same port and data, and wait until it takes queries."""
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        command = self._command("postgres", "-D", "data", "-p", str(self.port), *options)
        log = self._folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=output, stderr=output)
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def stop(self, *, crash: bool = False):
        """Drop every connection and stop. A `crash` skips the checkpoint, so the next start must recover."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(START_SECONDS)
            self._process = None

    def restart(self, *, crash: bool = False):
        self.stop(crash=crash)
        self.start()

    def _initialise(self):
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
        options = ["--auth=trust", f"--username={USER}", "--encoding=UTF8", "--locale=C", "--no-sync"]
        done = subprocess.run(
            self._command("initdb", "-D", "data", *options), cwd=self._folder, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stderr}")

    def _command(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        unprivileged = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
        return [*unprivileged, str(self._binaries / program), *arguments]

    def _answers(self):
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True, connect_timeout=START_SECONDS) as connection:
            connection.execute(statement)
