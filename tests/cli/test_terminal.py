"""`handrail run` as a real process: on a terminal, interrupted, and in a pipe."""

import os
import pty
import signal
from pathlib import Path

import pytest

from tests.support.cli import spawn, wait_for

pytestmark = pytest.mark.slow
ITEMS = '{"items": ["a", "b", "c"]}'


def test_ctrl_c_shows_no_traceback_and_the_run_can_be_continued(shop):
    Path("block-b").touch()
    with spawn("run", "total", "--input", ITEMS) as process:
        wait_for(lambda: shop.lines("priced") == ["a", "b"])
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=90)
    assert process.returncode == 130
    assert "Traceback" not in err and "worker --until-idle" in err
    Path("block-b").unlink()
    shop.work()
    assert shop.json("runs")[0]["result"] == "59.70"
    assert shop.lines("priced") == ["a", "b", "b", "c"]


def test_a_terminal_shows_each_step_while_the_run_goes_on(shop):
    Path("block-b").touch()
    screen, terminal = pty.openpty()
    with (
        open(screen, "rb", 0) as shown,
        spawn("run", "total", "--input", ITEMS, stdout=terminal, env={"TERM": "xterm"}) as process,
    ):
        os.close(terminal)
        seen = b""
        while not (b"price" in seen and b"done" in seen):
            seen += shown.read(4096)
        assert b"completed" not in seen
        Path("block-b").unlink()
        while b"59.70" not in seen:
            seen += shown.read(4096)
        assert process.wait(timeout=90) == 0


def test_a_reader_that_leaves_early_causes_no_complaint(shop):
    shop.run("total", items=["a"])
    with spawn("runs", "--json") as process:
        process.stdout.close()
        assert process.stderr.read() == ""
