"""Handrail as users get it: lease, policy, budget and journal on, and a commit before each next step."""

import asyncio
import gc
import sys
from datetime import timedelta
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from sqlalchemy import Engine

from bench.contenders.base import QUESTION, Contender, fetch
from handrail import App, Budget, Run

POLL_SECONDS = 0.001


class Entry(Contender):
    def __init__(self, db, in_flight):
        super().__init__(db, in_flight)
        self.app = app = App("bench", db=db)

        @app.read
        async def read(size: int) -> str:
            return fetch(size)

        @app.flow(budget=Budget(tool_calls=100_000, working_time=timedelta(hours=1)))
        async def reading(run: Run, steps: int, size: int) -> int:
            return sum([len(await read(size)) for _ in range(steps)])

        @app.flow
        async def asking(run: Run) -> str:
            return await run.input("answer", QUESTION, returns=str)

        self.reading, self.asking = reading, asking
        self.portal = self.enter_context(start_blocking_portal())
        self.enter_context(self.portal.wrap_async_context_manager(app))
        self.worker = None

    def run_many(self, job, count):
        return self.portal.call(self._run_many, job, count)

    def park(self, count):
        if self.worker is None:
            self.worker = self.portal.start_task_soon(self.app.work)
            self.callback(self.worker.cancel)
        return self.portal.call(self._park, count)

    def resume(self, handle, answer):
        return self.portal.call(self._resume, handle, answer)

    def command(self):
        return [str(Path(sys.executable).with_name("handrail")), "status", "--db", self.db]

    def setting(self, query):
        # The engine is private to the store, and this process has no other.
        engine = next(thing for thing in gc.get_objects() if type(thing) is Engine)
        with engine.connect() as connection:
            return connection.exec_driver_sql(query).scalar_one()

    async def _run_many(self, job, count):
        tickets = iter(range(count))

        async def work():
            return [(await self.app.run(self.reading(job.steps, job.size))).result for _ in tickets]

        lanes = await asyncio.gather(*(work() for _ in range(self.in_flight)))
        return [result for results in lanes for result in results]

    async def _park(self, count):
        return [(await self.app.run(self.asking())).id for _ in range(count)]

    async def _resume(self, run_id, answer):
        await self.app.operator().answer(run_id, answer)
        while (info := await self.app.get(run_id)).status in ("input_required", "waiting", "running"):
            await asyncio.sleep(POLL_SECONDS)
        return info.result
