"""What goes wrong in a fleet, with real worker processes."""

import asyncio
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from functools import partial

import pytest

from tests.fleet.crowd import multiply
from tests.fleet.shop import Shop
from tests.support.flows import eventually, skip_time

pytestmark = pytest.mark.slow


async def test_a_tool_that_outlasts_three_leases_is_executed_once(db, workers):
    async with Shop(db, workers.folder) as shop:
        for _ in range(2):
            workers.start(db, lease=2)
        await shop.has_workers(2)
        info = await shop.app.start(shop.block("long", "go"))
        await eventually(lambda: shop.who_did("long"))
        await asyncio.sleep(6)
        shop.open_gate("go")
        assert shop.who_did("long") == [(await shop.reaches(info, "completed")).result]


async def test_another_worker_finishes_the_run_of_a_killed_one(db, workers):
    async with Shop(db, workers.folder) as shop:
        info = await shop.app.start(shop.tour("t", "go"))
        first = workers.start(db, lease=1)
        await eventually(lambda: shop.who_did("t-2"))
        first.kill()
        first.wait()
        shop.open_gate("go")
        second = workers.start(db, "--until-idle")
        assert (await shop.reaches(info, "completed")).result == [first.pid, second.pid, second.pid]
        assert shop.who_did("t-1") == [first.pid]
        await eventually(lambda: second.poll() is not None)
        assert second.returncode == 0


async def test_a_worker_that_is_frozen_past_its_lease_has_its_writes_refused(db, workers):
    async with Shop(db, workers.folder) as shop:
        info = await shop.app.start(shop.tour("t", "go"))
        frozen = workers.start(db, lease=1)
        await eventually(lambda: shop.who_did("t-2"))
        await freeze(frozen, db)
        other = workers.start(db)
        await eventually(lambda: other.pid in shop.who_did("t-2"))
        shop.open_gate(f"go-{frozen.pid}")
        frozen.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.5)
        frozen.terminate()
        await eventually(lambda: frozen.poll() is not None)
        shop.open_gate("go")
        assert (await shop.reaches(info, "completed")).result == [frozen.pid, other.pid, other.pid]
        assert shop.who_did("t-3") == [other.pid]


async def freeze(process, db):
    """On SQLite, between two writes: a process that is frozen within one keeps the file's only write lock."""
    if db.startswith("postgresql"):
        process.send_signal(signal.SIGSTOP)
        return
    with closing(sqlite3.connect(db, isolation_level=None, timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(0.1)


async def test_a_run_that_kills_its_workers_is_held_and_its_neighbours_are_not(db, workers):
    async with Shop(db, workers.folder) as shop:
        neighbours = [await shop.app.start(shop.block(f"n{n}", "go")) for n in range(2)]
        killer = await shop.app.start(shop.killer())
        neighbours += [await shop.app.start(shop.block(f"n{n}", "go")) for n in range(2, 4)]
        for deaths in (1, 2):
            await dies(workers.start(db, lease=1))
            assert len(shop.who_did("killer")) == deaths
            await asyncio.sleep(1.1)
        third = workers.start(db, lease=1)
        await eventually(lambda: third.pid in [pid for _, pid in shop.notes()])
        await asyncio.sleep(0.5)
        shop.open_gate("go")
        await dies(third)
        workers.start(db, lease=1)
        held = await shop.reaches(killer, "held")
        assert (held.wait["reason"], len(shop.who_did("killer"))) == ("crashes", 3)
        for info in neighbours:
            await shop.reaches(info, "completed")


async def dies(process):
    await eventually(lambda: process.poll() is not None)
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize("crash", [False, True])
async def test_every_run_finishes_when_postgresql_restarts_under_250(own_postgres, workers, crash):
    db = own_postgres.create_database()
    async with Shop(db, workers.folder) as shop:
        await asyncio.gather(*(shop.app.start(shop.tour(f"t{n}", "go")) for n in range(250)))
        fleet = [workers.start(db, "--concurrency", "125", lease=5) for _ in range(2)]
        await eventually(lambda: len(shop.notes()) >= 500)
        shop.open_gate("go")
        await eventually(lambda: len(shop.notes()) > 500)
        await asyncio.to_thread(own_postgres.restart, crash=crash)
        await shop.all_complete(250)
        assert [process.poll() for process in fleet] == [None, None]
        assert {len(shop.who_did(f"t{n}-1")) for n in range(250)} == {1}


async def test_four_processes_share_one_new_sqlite_file(sqlite_db, workers):
    fleet = [workers.start(sqlite_db, "--concurrency", "8") for _ in range(4)]
    await eventually(lambda: workers.log.count("Working for shop") == 4)
    async with Shop(sqlite_db, workers.folder) as shop:
        await asyncio.gather(*(shop.app.start(shop.tour(f"t{n}", "go")) for n in range(200)))
        await eventually(lambda: len({pid for _, pid in shop.notes()}) == 4)
        shop.open_gate("go")
        await shop.all_complete(200)
        assert await shop.value("SELECT count(*) FROM handrail_version") == 1
    assert Counter(Counter(name for name, _ in shop.notes()).values()) == {1: 600}
    assert [process.poll() for process in fleet] == [None] * 4
    assert len(workers.log.splitlines()) == 4


async def test_three_workers_start_0240_in_berlin_once_on_each_day_when_the_clocks_change(db, workers):
    """Every tick gets a run, however late the workers see it, so a second one on either day would show."""
    clock = workers.folder / "clock"

    def set_clock(moment):
        draft = clock.with_suffix(".new")
        draft.write_text(str(utc(moment).timestamp() - time.time()))
        draft.replace(clock)

    async def has_run(tick):
        await asyncio.sleep(0.2)
        return await shop.value(f"SELECT count(*) FROM handrail_runs WHERE key = 'schedule/nightly/{tick}:00Z'")

    async with Shop(db, workers.folder, scheduled=True) as shop:
        skip_time(shop.app, utc("2047-03-30T12:00").timestamp() - time.time())
        await shop.app.work(until_idle=True)
        set_clock("2047-03-30T12:00")
        for _ in range(3):
            workers.start(db, SHOP_CLOCK=str(clock))
        await eventually(lambda: workers.log.count("Working for shop") == 3)
        for moment, tick in [
            ("2047-03-31T01:00", "2047-03-31T01:00"),  # 03:00, as 02:40 does not exist
            ("2047-10-27T00:40", "2047-10-27T00:40"),  # 02:40 for the first time
            ("2047-10-27T01:40", "2047-10-27T00:40"),  # and for the second
            ("2047-10-28T01:40", "2047-10-28T01:40"),
        ]:
            set_clock(moment)
            await eventually(partial(has_run, tick), 150)
            await shop.all_complete(await shop.value("SELECT count(*) FROM handrail_runs"))
        found = sorted(run.result for run in await shop.dana.runs(limit=1000))
    assert [tick[:10] for tick in found] == [str(date(2047, 3, 31) + timedelta(n)) for n in range(212)]
    assert [found[day][11:] for day in (0, -2, -1)] == ["03:00:00+02:00", "02:40:00+02:00", "02:40:00+01:00"]


def utc(moment):
    return datetime.fromisoformat(moment).replace(tzinfo=UTC)


async def test_a_flood_of_10000_runs_delays_neither_another_tenant_nor_an_approved_command(db, workers):
    async with Shop(db, workers.folder) as shop:
        waiting = await shop.app.run(shop.payment("p"), user="lee")
        await multiply(shop.app, (await shop.app.start(shop.block("flood", "never"), tenant="noisy")).id, 9999)
        workers.start(db, "--concurrency", "16")
        await eventually(lambda: len(shop.who_did("flood")) == 16)
        await shop.reaches(await shop.app.start(shop.tour("quiet"), tenant="quiet"), "completed")
        await shop.dana.approve(waiting.unsettled[0].id)
        await shop.reaches(waiting, "completed")
        assert len(shop.who_did("flood")) == 16


async def test_sigterm_lets_the_step_in_flight_commit_and_hands_the_run_over(db, workers):
    async with Shop(db, workers.folder) as shop:
        info = await shop.app.start(shop.tour("t", "go"))
        worker = workers.start(db, lease=600)
        await eventually(lambda: shop.who_did("t-2"))
        worker.terminate()
        await eventually(lambda: "Stopping" in workers.log)
        later = await shop.app.start(shop.tour("later"))
        await asyncio.sleep(0.3)
        shop.open_gate("go")
        await eventually(lambda: worker.poll() is not None)
        assert (worker.returncode, shop.who_did("t-3"), (await shop.app.get(later.id)).status) == (0, [], "created")
        await shop.app.work(until_idle=True)
        assert (await shop.app.get(info.id)).result[:2] == [worker.pid, worker.pid]
        assert len(shop.who_did("t-2")) == 1


async def test_a_second_signal_stops_at_once_and_leaves_no_lease_to_wait_out(sqlite_db, workers):
    async with Shop(sqlite_db, workers.folder) as shop:
        info = await shop.app.start(shop.tour("t", "go"))
        worker = workers.start(sqlite_db, lease=600)
        await eventually(lambda: shop.who_did("t-2"))
        worker.send_signal(signal.SIGINT)
        await eventually(lambda: "Stopping" in workers.log)
        worker.send_signal(signal.SIGINT)
        await eventually(lambda: worker.poll() is not None, 15)
        shop.open_gate("go")
        await shop.app.work(until_idle=True)
        assert (worker.returncode, (await shop.app.get(info.id)).status) == (0, "completed")
        assert "Traceback" not in workers.log
