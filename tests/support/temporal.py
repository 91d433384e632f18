"""A real `temporal server start-dev` on a loopback port."""

import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.support.services import free_port, tool

# Temporal is fair within each partition of a queue, so only one partition gives an order that a test can assert.
SETTINGS = ("enableFairness=true", "numTaskqueueReadPartitions=1", "numTaskqueueWritePartitions=1")


@pytest.fixture(scope="module")
def temporal_address(tmp_path_factory):
    with temporal_server(tool("temporal", "temporal"), tmp_path_factory.mktemp("temporal")) as address:
        yield address


@contextmanager
def temporal_server(program, folder):
    """Yields its address. Its log is written to `folder`."""
    port = free_port()
    options = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--log-level", "error"]
    options += [word for setting in SETTINGS for word in ("--dynamic-config-value", f"matching.{setting}")]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen([program, "server", "start-dev", *options], cwd=folder, stdout=log, stderr=log)
    try:
        give_up = time.monotonic() + 60
        while "Server:" not in (folder / "log").read_text() or not _listens(port):
            assert server.poll() is None and time.monotonic() < give_up, (folder / "log").read_text()
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
