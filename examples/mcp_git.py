"""An MCP server's tools behind the gate: a git commit that waits for approval.

Run `pip install mcp-server-git`, then `python examples/mcp_git.py`. It works in a scratch repository.
"""

import asyncio
import subprocess
import tempfile
from pathlib import Path

from handrail import App, Approval, Run
from handrail.mcp import Server

app = App("notes")
git = Server(
    app,
    "git",
    command=["mcp-server-git"],
    only=["git_status", "git_add", "git_commit"],
    reads=["git_status"],
    options={"git_commit": {"approval": Approval(), "consequence": "Commit to {repo_path} as {message!r}"}},
)


@app.flow
async def save(run: Run, repo: str, file: str) -> None:
    """Commit one file."""
    run.keep(before=await git["git_status"](repo_path=repo))
    await git["git_add"](repo_path=repo, files=[file])
    await git["git_commit"](repo_path=repo, message=f"Add {file}")


async def main(repo: str) -> None:
    subprocess.run(["git", "init", "--quiet", repo], check=True)
    Path(repo, "notes.txt").write_text("Buy milk.\n")
    async with app:
        info = await app.run(save(repo, "notes.txt"), user="sam")
        print(f"{info.status}: {info.unsettled[0].consequence if info.unsettled else info.stop}")
        await app.operator().add_user("dana", roles=["approver"])
        for proposal in info.unsettled:
            await app.operator("dana").approve(proposal.id)
        print((await app.operator().work_on(info.id)).status)
    print(subprocess.check_output(["git", "-C", repo, "log", "--format=In the log: %s"], text=True), end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
