"""For worker processes: a run asks, waits in a read until a file appears, and asks again."""

import asyncio
import os
from pathlib import Path

from handrail import App, Run
from tests.releases.shop import model

app = App("slow", model=model("old"))
app.name_model("new", model("new"))


@app.read
async def door(name: str) -> int:
    folder = Path(os.environ["DOORS"])
    (folder / f"{name}.waits").touch()
    while not (folder / "open").exists():
        await asyncio.sleep(0.05)
    return os.getpid()


@app.flow
async def ask_twice(run: Run, name: str) -> list[str]:
    first = await run.ask("first", "Who are you?")
    await door(name)
    return [first, await run.ask("second", "And now?")]
