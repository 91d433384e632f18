"""`handrail worker`."""

import asyncio
import signal
from typing import Annotated

import typer

from handrail._cli.loading import load_app, within
from handrail._cli.options import AppOption, DbOption
from handrail._workers.worker import DEFAULT_CONCURRENCY

verbs = typer.Typer()


@verbs.command()
def worker(
    app: AppOption = None,
    db: DbOption = None,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit when nothing is due.")] = False,
    concurrency: Annotated[int, typer.Option(min=1, help="Runs at once.")] = DEFAULT_CONCURRENCY,
) -> None:
    """Work on queued runs, approved commands and schedules."""
    loaded = load_app(app, db)

    async def work() -> None:
        working = asyncio.create_task(loaded.work(until_idle=until_idle, concurrency=concurrency))
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, working.cancel)
        await asyncio.wait([working])
        if not working.cancelled():
            working.result()

    within(loaded, work)
