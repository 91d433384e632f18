"""DBOS: blocking workflows for speed, and coroutines for waiting, where a blocking workflow would hold a thread."""

import asyncio

from anyio.from_thread import start_blocking_portal
from dbos import DBOS

from bench.contenders.base import Contender, fetch, is_postgres

DAY_SECONDS = 24 * 60 * 60
# The fastest of the pool sizes tried, from 1 to 64, with 64 runs in flight. The default of 20 was slower on both.
SQLITE_CONNECTIONS, POSTGRES_CONNECTIONS = 1, 5

read = DBOS.step()(fetch)
arrivals = asyncio.Semaphore(0)


@DBOS.workflow()
def reading(steps: int, size: int) -> int:
    return sum(len(read(size)) for _ in range(steps))


@DBOS.workflow()
async def asking() -> str:
    arrivals.release()
    return await DBOS.recv_async(timeout_seconds=DAY_SECONDS)


async def park(count):
    handles = []
    for _ in range(count):
        handles.append(await DBOS.start_workflow_async(asking))
        await arrivals.acquire()
    return handles


async def resume(handle, answer):
    await DBOS.send_async(handle.workflow_id, answer)
    return await handle.get_result()


class Entry(Contender):
    def __init__(self, db, in_flight):
        super().__init__(db, in_flight)
        config = {
            "name": "bench",
            "log_level": "ERROR",
            "system_database_url": db,
            "sys_db_pool_size": POSTGRES_CONNECTIONS,
        }
        if not is_postgres(db):
            self.connect_sqlite().close()  # Leaves the file in WAL mode, which DBOS does not choose by itself.
            config |= {"system_database_url": f"sqlite:///{db}", "sys_db_pool_size": SQLITE_CONNECTIONS}
        self.portal = self.enter_context(start_blocking_portal())
        self.dbos = DBOS(config=config)
        DBOS.launch()
        self.callback(DBOS.destroy)

    def run(self, job, lane):
        return reading(job.steps, job.size)

    def park(self, count):
        return self.portal.call(park, count)

    def resume(self, handle, answer):
        return self.portal.call(resume, handle, answer)

    def setting(self, query):
        with self.dbos._sys_db.engine.connect() as connection:
            return connection.exec_driver_sql(query).scalar_one()
