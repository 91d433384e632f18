"""Starting a run from Python."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import App, HandrailError, Run


def doubling(db):
    app = App("t", db=db)

    @app.read
    async def double(number: int) -> int:
        await asyncio.sleep(0.02)
        return 2 * number

    @app.flow
    async def job(run: Run, number: int) -> int:
        return await double(number)

    return app, job


def test_several_threads_can_call_run_sync(sqlite_db):
    app, job = doubling(sqlite_db)
    with ThreadPoolExecutor(3) as threads:
        assert [info.result for info in threads.map(app.run_sync, map(job, range(3)))] == [0, 2, 4]


async def test_run_sync_in_async_code_or_beside_an_open_app_names_the_other_way(sqlite_db):
    app, job = doubling(sqlite_db)
    with pytest.raises(HandrailError, match=r"await app\.run"):
        app.run_sync(job(1))
    async with app:
        with pytest.raises(HandrailError, match=r"await app\.run"):
            await asyncio.to_thread(app.run_sync, job(1))


def test_run_sync_inside_its_own_step_fails_that_step_at_once(sqlite_db):
    app, job = doubling(sqlite_db)

    @app.flow
    async def outer(run: Run) -> int:
        return await run.step("inner", lambda: app.run_sync(job(1)).result)

    assert "await app.run" in app.run_sync(outer()).stop.message


async def test_what_is_no_job_key_or_budget_is_refused_with_a_remedy(sqlite_db):
    app, job = doubling(sqlite_db)
    async with app:
        with pytest.raises(HandrailError, match="Pass a flow with its inputs"):
            await app.run(job)
        with pytest.raises(HandrailError, match="key must be"):
            await app.run(job(1), key=5)
        with pytest.raises(HandrailError, match="must be a Budget"):
            await app.run(job(1), budget={"model_calls": 1})
