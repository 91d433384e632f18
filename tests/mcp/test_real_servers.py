"""The reference servers, and a server that dies, over stdio."""

import subprocess
import sys
from pathlib import Path

import pytest

from handrail import App, Approval, Run
from handrail.mcp import Server
from tests.support.services import system_program, tool

pytestmark = pytest.mark.slow


async def test_the_time_server_is_read_on_its_own_hints(sqlite_db, tmp_path):
    app, command = App("clock", db=sqlite_db), [tool("mcp-servers", "mcp-server-time"), "--local-timezone", "UTC"]
    clock = Server(app, "time", command=command, trust_hints=True, schemas=tmp_path / "time.json")

    @app.flow
    async def noon(run: Run) -> dict:
        return await clock["convert_time"](source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")

    async with app:
        info = await app.run(noon())
    assert info.status == "completed", info.stop
    assert "T21:00:00+09:00" in info.result["target"]["datetime"]
    assert {each.kind for each in clock.tools} == {"read"} and info.usage.tool_calls == 1


async def test_a_git_commit_waits_for_approval(sqlite_db, tmp_path):
    repo = tmp_path / "repo"

    def git(*words):
        return subprocess.check_output([system_program("git"), "-C", repo, *words], text=True)

    repo.mkdir()
    git("init", "-q")
    git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-q", "--allow-empty", "-m", "First")
    (repo / "notes.txt").write_text("hello")
    app = App("notes", db=sqlite_db)
    server = Server(
        app,
        "git",
        command=[tool("mcp-servers", "mcp-server-git")],
        reads=["git_status"],
        options={"git_commit": {"approval": Approval(), "consequence": "Commit as {message!r}"}},
        schemas=tmp_path / "git.json",
    )

    @app.flow
    async def save(run: Run) -> str:
        assert "notes.txt" in await server["git_status"](repo_path=repo)
        await server["git_add"](repo_path=repo, files=["notes.txt"])
        return await server["git_commit"](repo_path=repo, message="Add notes")

    async with app:
        info = await app.run(save(), user="sam")
        assert info.status == "approval_required", info.stop
        assert info.unsettled[0].consequence == "Commit as 'Add notes'"
        assert git("log", "--format=%s").splitlines() == ["First"]
        await app.operator().add_user("dana", roles=["approver"])
        await app.operator("dana").approve(info.unsettled[0].id)
        assert (await app.operator().work_on(info.id)).status == "completed"
    assert git("log", "--format=%s").splitlines() == ["Add notes", "First"]
    assert server["git_log"].kind == "command"  # it says that it is read-only, but was not trusted


async def test_when_a_server_dies_in_a_call_a_read_is_retried_and_a_command_is_unknown(sqlite_db, tmp_path):
    app, notes = App("shop", db=sqlite_db), tmp_path / "notes"
    notes.touch()
    command = [sys.executable, Path(__file__).with_name("mortal_server.py"), notes]
    server = Server(app, "mortal", command=command, reads=["look"], schemas=tmp_path / "mortal.json")

    @app.flow
    async def both(run: Run) -> None:
        run.keep(seen=await server["look"]())
        await server["pay"]()

    async with app:
        info = await app.run(both())
        await app.work(until_idle=True)
    assert (info.status, info.partial, info.usage.retries) == ("reconciliation_required", {"seen": "done"}, 1)
    assert notes.read_text().split() == ["look", "look", "pay"]
