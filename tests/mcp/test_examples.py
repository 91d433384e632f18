"""The MCP examples run, and come through crashes unharmed."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from handrail.testing import crashtest
from tests.support.services import ROOT, tool

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{Path(tool('mcp-servers', 'mcp-server-git')).parent}")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("mcp_git", ["approval_required: Commit to", "completed", "In the log: Add notes.txt"]),
        (
            "mcp_gateway",
            ["order_total: completed, 40", "refund: failed", "refund: approval_required", "handrail_status: completed"],
        ),
    ],
)
def test_the_example_runs(name, lines):
    printed = subprocess.check_output([sys.executable, ROOT / f"examples/{name}.py"], text=True).splitlines()
    assert [line[: len(start)] for line, start in zip(printed, lines, strict=True)] == lines


async def test_the_git_example_survives_crashes(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    example = runpy.run_path(ROOT / "examples/mcp_git.py")
    report = await crashtest(example["app"], example["save"](str(tmp_path), "notes.txt"))
    assert report.passed and report.commands == ("git_add", "git_commit"), report


async def test_the_gateways_flow_and_an_agents_direct_call_survive_crashes():
    example = runpy.run_path(ROOT / "examples/mcp_gateway.py")
    direct = example["app"]._registry.flow("call:refund", "1")({"order": "A-1", "amount": "40"})
    for job in (example["refund_in_full"]("A-1"), direct):
        report = await crashtest(example["app"], job)
        assert report.passed and report.commands == ("refund",), report
