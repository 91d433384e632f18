"""Scheduled flows. The database's clock is moved, so no test waits for a tick."""

import asyncio
from datetime import UTC, date, datetime, timedelta

import pytest

from handrail import App, Approval, Budget, HandrailError, Run, Schedule
from tests.support.flows import skip_time

NEW_YEAR = datetime(2047, 1, 1, tzinfo=UTC)


def hourly(db, cron="0 * * * *", *, waits=False, **options):
    app = App("cron", db=db)

    @app.flow(schedule=cron and Schedule(cron, **options))
    async def report(run: Run, at: datetime) -> None:
        if waits:
            await run.input("go", "Go on?")

    return app


def skip_to(app, hours, minutes=0):
    moment = NEW_YEAR + timedelta(hours=hours, minutes=minutes, seconds=1)
    skip_time(app, max(moment.timestamp() - app._runtime.db.local_time(), 0))


async def work_at(app, hours, minutes=0):
    """Be a worker for a moment at that time of the new year. Returns the hours of all ticks that have a run."""
    skip_to(app, hours, minutes)
    await app.work(until_idle=True)
    ticks = [datetime.fromisoformat(run.inputs["at"]) for run in await app.operator().runs(limit=1000)]
    return sorted((tick - NEW_YEAR) / timedelta(hours=1) for tick in ticks)


async def skipped(app):
    return [row.details["reason"] for row in await app.operator().audit() if row.action == "schedule.skipped"]


async def test_a_new_schedule_begins_with_its_next_tick_and_each_tick_gets_one_run(db):
    async with hourly(db) as app:
        assert await work_at(app, 0, 30) == []
        assert await work_at(app, 0, 59) == []
        assert await work_at(app, 1) == [1]
        assert await work_at(app, 1, 30) == [1]
        assert await work_at(app, 2) == [1, 2]


async def test_three_workers_start_each_tick_once(db):
    async with hourly(db) as one, hourly(db) as two, hourly(db) as three:
        for hour in range(4):
            for app in (one, two, three):
                skip_to(app, hour, 0 if hour else 30)
            await asyncio.gather(*(app.work(until_idle=True) for app in (one, two, three)))
        assert (await work_at(one, 3, 30), await skipped(one)) == ([1, 2, 3], [])


@pytest.mark.parametrize(
    ("missed", "caught_up", "notes"), [("latest", [4], 1), ("all", [1, 2, 3, 4], 0), ("skip", [], 1)]
)
async def test_ticks_that_were_missed_while_no_worker_was_up(db, missed, caught_up, notes):
    async with hourly(db, missed=missed) as app:
        await work_at(app, 0, 30)
        assert await work_at(app, 4, 30) == caught_up
        assert await work_at(app, 5) == [*caught_up, 5]
        assert await skipped(app) == ["no worker was up"] * notes


async def test_a_tick_is_skipped_and_audited_while_the_last_run_is_open(db):
    async with hourly(db, waits=True) as app:
        await work_at(app, 0, 30)
        await work_at(app, 1)
        (first,) = await app.operator().runs()
        assert await work_at(app, 2) == [1]
        await app.operator("dana").answer(first.id, "yes")
        assert await work_at(app, 2, 30) == [1]
        assert await work_at(app, 3) == [1, 3]
        assert await skipped(app) == [f"{first.id} was still open"]


async def test_overlap_can_be_allowed(db):
    async with hourly(db, waits=True, overlap="allow") as app:
        await work_at(app, 0, 30)
        await work_at(app, 1)
        assert await work_at(app, 2) == [1, 2]
        assert len(await app.operator().runs(status="input_required")) == 2


async def test_missed_ticks_are_caught_up_one_after_the_other(db):
    async with hourly(db, waits=True, missed="all") as app:
        await work_at(app, 0, 30)
        for done in ([1], [1, 2], [1, 2, 3]):
            assert await work_at(app, 3, 30) == done
            (waiting,) = await app.operator().runs(status="input_required")
            await app.operator("dana").answer(waiting.id, "yes")


async def test_at_most_the_last_thousand_missed_ticks_are_caught_up(sqlite_db):
    async with hourly(sqlite_db, waits=True, missed="all") as app:
        await work_at(app, 0, 30)
        assert await work_at(app, 50_000, 30) == [49_001]
        assert await skipped(app) == ["no worker was up"]


async def test_a_changed_schedule_has_missed_nothing_and_a_dropped_one_is_forgotten(db):
    async with hourly(db) as app:
        await work_at(app, 0, 30)
    async with hourly(db, "30 * * * *") as app:
        assert await work_at(app, 5) == []
        assert await work_at(app, 5, 30) == [5.5]
    async with hourly(db, None) as app:
        assert await work_at(app, 7) == [5.5]
    async with hourly(db, "30 * * * *") as app:
        assert await work_at(app, 9) == [5.5]


async def test_the_flow_gets_the_ticks_local_date_and_its_requester_cannot_approve(db):
    app = App("cron", db=db)

    @app.command(approval=Approval(role="finance"))
    async def close_books(day: date) -> None: ...

    @app.flow(schedule=Schedule("0 0 * * *", timezone="Pacific/Auckland", user="Night-Shift", tenant="acme"))
    async def closing(run: Run, day: date) -> None:
        await close_books(day)

    async with app:
        requester = app.operator("night-shift", tenant="acme")
        await requester.add_user("night-shift", roles=["finance"])
        for hours in (0, 11):
            skip_to(app, hours)
            await app.work(until_idle=True)
        (info,) = await requester.runs()
        assert (info.inputs, info.user, info.tenant) == ({"day": "2047-01-02"}, "night-shift", "acme")
        assert info.key == "schedule/closing/2047-01-01T11:00:00Z"
        with pytest.raises(HandrailError, match="request"):
            await requester.approve(info.unsettled[0].id)
        assert await app.operator(tenant="other").schedules() == []


async def test_a_removed_requester_starts_nothing(db):
    async with hourly(db) as app:
        await app.operator("dana").add_user("scheduler", roles=["starter"])
        await app.operator("dana").remove_user("scheduler")
        await work_at(app, 0, 30)
        assert (await work_at(app, 1), await skipped(app)) == ([], ["scheduler has been removed"])


async def test_a_schedule_that_cannot_start_does_not_stop_the_others(sqlite_db, caplog):
    app = App("cron", db=sqlite_db)

    @app.budget
    def broken(flow: str) -> Budget | None:
        return {"sound": None}[flow]

    @app.flow(schedule="@hourly")
    async def faulty(run: Run, at: datetime) -> None: ...

    @app.flow(schedule="@hourly")
    async def sound(run: Run, at: datetime) -> None: ...

    async with app:
        await work_at(app, 0, 30)
        assert await work_at(app, 1) == [1]
    assert "The scheduled run of faulty could not be started" in caplog.text


async def test_the_listing_has_the_next_tick_and_the_last_run(db):
    async with hourly(db) as app:
        await work_at(app, 0, 30)
        await work_at(app, 1)
        (listed,), (run,) = await app.operator().schedules(), await app.operator().runs()
        assert (listed.last_at.hour, listed.next_at.hour) == (1, 2)
        assert (listed.last_run_id, listed.last_status, listed.user) == (run.id, "completed", "scheduler")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cron": "every day"}, "is not a cron line"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": ""}, "is not a cron line"),
        ({"cron": 5}, "is not a cron line"),
        ({"cron": "0 0 30 2 *"}, "cron line"),
        ({"cron": "* * * * * *", "timezone": "Europe/Berlin"}, "only in UTC"),
        ({"timezone": "Berlin"}, "not a time zone"),
        ({"timezone": "Europe"}, "not a time zone"),
        ({"overlap": "queue"}, "skip, allow"),
        ({"missed": "none"}, "latest, all, skip"),
        ({"user": ""}, "user"),
    ],
)
def test_a_wrong_schedule_is_refused_where_it_is_written(options, words):
    with pytest.raises(HandrailError, match=words):
        Schedule(**{"cron": "@daily"} | options)


def test_a_scheduled_flow_can_require_only_its_time():
    with pytest.raises(HandrailError, match="Give defaults to the rest of: at, region"):

        @App("cron").flow(schedule="@daily")
        async def report(run: Run, at: datetime, region: str) -> None: ...
