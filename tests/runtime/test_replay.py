"""A run is its flow replayed over its journal."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import pytest

from handrail import App, Approval, Budget, HandrailError, Run, StepFailed
from handrail.testing import ScriptedModel
from tests.support.flows import eventually, settled, skip_time, stored_bytes


async def test_parallel_branches_get_their_own_results_after_a_crash(db):
    app, calls, stuck = App("t", db=db), [], asyncio.Event()

    @app.read
    async def fetch(name: str) -> str:
        calls.append(name)
        if name == "a1":  # so the journal's order differs from the flow's
            await eventually(lambda: "b2" in calls)
        if name == "a2" and not stuck.is_set():
            stuck.set()
            await asyncio.Event().wait()
        return name.upper()

    @app.flow
    async def job(run: Run) -> list[list[str]]:
        async def branch(letter):
            return [await fetch(f"{letter}1"), await fetch(f"{letter}2")]

        return list(await run.gather(branch("a"), branch("b")))

    async with app:
        first = asyncio.create_task(app.run(job(), key="k"))
        await stuck.wait()
        (info,) = await app.operator().runs()

        async def three_done():
            return len((await app.operator().show(info.id)).steps) == 3

        await eventually(three_done)
        first.cancel()
        await asyncio.wait([first])
        info = await app.run(job(), key="k")
    assert info.result == [["A1", "A2"], ["B1", "B2"]]
    assert sorted(calls) == ["a1", "a2", "a2", "b1", "b2"]


@pytest.mark.parametrize("caught", [Exception, BaseException, "finally"])
@pytest.mark.parametrize("halt", ["input_required", "budget_exceeded"])
async def test_a_wait_or_a_brake_cannot_be_swallowed(db, caught, halt):
    app, ran = App("t", db=db, model=ScriptedModel("x")), []

    @app.read
    async def behind_its_back() -> None:
        ran.append(1)

    @app.flow(budget=Budget(model_calls=0))
    async def job(run: Run) -> str:
        stop = run.input("q", "?") if halt == "input_required" else run.ask("a", "?")
        if caught == "finally":
            try:
                await stop
            finally:
                await behind_its_back()
        else:
            with contextlib.suppress(caught):
                await stop
            with contextlib.suppress(caught):
                await behind_its_back()
        return "went on"

    async with app:
        info = await app.run(job())
    assert (info.status, info.result, ran) == (halt, None, [])


@pytest.mark.parametrize("way", ["gather", "task", "group", "timeout"])
async def test_asyncio_around_a_step_fails_the_run_and_names_the_cause(db, way):
    app, finished = App("t", db=db), []

    @app.read
    async def slow() -> None:
        await asyncio.sleep(30)
        finished.append(1)

    @app.flow
    async def job(run: Run) -> None:
        with contextlib.suppress(BaseException):
            if way == "gather":
                await asyncio.gather(slow(), slow(), return_exceptions=True)
            elif way == "task":
                await asyncio.create_task(slow())
            elif way == "group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(slow())
            else:
                async with asyncio.timeout(0.01):
                    await slow()

    async with app:
        info = await app.run(job())
    assert (info.status, finished) == ("failed", [])
    assert ("timeout=" if way == "timeout" else "run.gather") in info.stop.message


async def test_an_argument_from_the_wall_clock_holds_the_run_and_sends_nothing_again(db):
    app, sent = App("t", db=db), []

    @app.command
    async def page(at: datetime) -> None:
        sent.append(at)

    @app.flow
    async def job(run: Run) -> None:
        await page(datetime.now(UTC))
        await run.input("q", "?")

    async with app:
        info = await settled(app, await app.run(job()))
        if info.status == "input_required":
            await app.operator().answer(info.id, "yes")
            info = await settled(app, info)
    assert (info.status, len(sent)) == ("held", 1)
    assert sent[0].isoformat().removesuffix("+00:00") in info.wait["recorded"]
    assert info.wait["now"].startswith("command page") and info.wait["now"] != info.wait["recorded"]


async def test_a_new_prompt_and_a_defaulted_parameter_do_not_disturb_a_waiting_run(db):
    paid = []
    old, new = App("t", db=db, model=ScriptedModel("fee")), App("t", db=db, model=ScriptedModel())

    @old.command(name="pay", approval=Approval())
    async def old_pay(label: str, channel: str = "card") -> None: ...

    @old.flow(name="job")
    async def old_job(run: Run) -> None:
        await old_pay(await run.ask("label", "Label it.", [1]))

    @new.command(approval=Approval())
    async def pay(label: str, channel: str = "wire", memo: str = "none") -> None:
        paid.append((label, channel, memo))

    @new.flow
    async def job(run: Run, verbose: bool = False) -> None:
        await pay(await run.ask("label", "Label it, carefully.", [1]))

    async with old, new:
        info = await old.run(old_job())
        dana = new.operator("dana")
        await dana.add_user("dana", roles=["approver"])
        await dana.approve(info.unsettled[0].id)
        assert (await settled(new, info)).status == "completed"
    assert paid == [("fee", "card", "none")]  # what was approved is what is sent


async def test_recorded_values_errors_and_timers_are_the_same_on_replay(db):
    app, seen = App("t", db=db), []

    @app.read
    async def broken() -> int:
        raise KeyError("gone")

    @app.flow
    async def job(run: Run) -> None:
        values = [await run.now(), await run.step("id", uuid4, returns=UUID)]
        try:
            await broken()
        except StepFailed as error:
            values.append((str(error), error.step, error.reason))
        seen.append(values)
        await run.sleep(timedelta(hours=1))

    async with app:
        info = await app.run(job())
        skip_time(app, 3500)
        assert (await settled(app, info)).status == "waiting"
        skip_time(app, 101)
        assert (await settled(app, info)).status == "completed"
    assert len(seen) == 2 and seen[0] == seen[1]
    assert seen[0][2] == ("broken failed: KeyError: 'gone'", "broken", "step_failed")


async def test_a_sleep_until_a_time_that_has_passed_ends_at_once(sqlite_db):
    app = App("t", db=sqlite_db)

    @app.flow
    async def job(run: Run, at: datetime) -> None:
        await run.sleep(at - await run.now())

    async with app:
        assert (await app.run(job(datetime(2020, 1, 1, tzinfo=UTC)))).status == "completed"


async def test_a_read_that_awaits_something_cancelled_fails_as_a_step(sqlite_db):
    app = App("t", db=sqlite_db)

    @app.read
    async def fetch() -> None:
        shared = asyncio.get_running_loop().create_future()
        shared.cancel()
        await shared

    @app.flow
    async def job(run: Run) -> str:
        try:
            await fetch()
        except StepFailed as error:
            return str(error)
        return "fetched"

    async with app:
        assert (await app.run(job())).result == "fetch failed: CancelledError"


async def test_the_warning_of_a_forgotten_await_names_the_command(sqlite_db):
    app = App("t", db=sqlite_db)

    @app.command
    async def pay() -> None: ...

    @app.flow
    async def job(run: Run) -> None:
        pay()

    async with app:
        with pytest.warns(RuntimeWarning, match="'pay' was never awaited"):
            await app.run(job())


async def test_a_replay_that_is_held_early_does_not_wind_the_partial_result_back(sqlite_db):
    app, pages = App("t", db=sqlite_db), [1, 2, 3]

    @app.read
    async def fetch(page: int) -> None: ...

    @app.flow
    async def job(run: Run) -> None:
        for page in pages:
            run.keep(reached=page)
            await fetch(page)
        await run.input("go", "Go on?")

    async with app:
        info = await app.run(job())
        pages[0] = 0
        await app.operator().answer(info.id, "yes")
        info = await settled(app, info)
    assert (info.status, info.partial) == ("held", {"reached": 3})


async def test_storage_grows_in_step_with_the_run(db):
    app = App("t", db=db, budget=Budget(tool_calls=2000))

    @app.read
    async def kilobyte(index: int) -> str:
        return "x" * 1000

    @app.flow
    async def job(run: Run, count: int) -> None:
        for index in range(count):
            await kilobyte(index)

    async with app:
        await app.run(job(100))
        small = await stored_bytes(app)
        assert (await app.run(job(1000))).usage.tool_calls == 1000
        large = await stored_bytes(app) - small
    assert large < 1_500_000 and large < 10.5 * small


async def test_a_tool_cannot_be_called_outside_a_run_or_inside_a_step(sqlite_db):
    app = App("t", db=sqlite_db)

    @app.read
    async def inner() -> int:
        return 1

    @app.read
    async def outer() -> int:
        return await inner()

    @app.flow
    async def job(run: Run) -> int:
        return await outer()

    with pytest.raises(HandrailError, match="only flow code can call it"):
        inner()
    async with app:
        assert "only flow code can call it" in (await app.run(job())).stop.message


async def test_the_same_key_gives_the_same_run_and_refuses_other_inputs(db):
    app, ran = App("t", db=db), []

    @app.flow
    async def job(run: Run, tags: set[str]) -> None:
        ran.append(run.tenant)

    async with app:
        same = await asyncio.gather(*(app.run(job({"a", "b", "c"}), key="k") for _ in range(5)))
        assert {(info.id, info.status) for info in same} == {(same[0].id, "completed")}
        assert (await app.start(job({"c", "b", "a"}), key="k")).id == same[0].id
        with pytest.raises(HandrailError, match="other inputs"):
            await app.start(job({"a"}), key="k")
        assert (await app.run(job({"a"}), key="k", tenant="other")).id != same[0].id
    assert ran == ["default", "other"]


async def test_an_answer_must_fit_its_type_and_counts_once(db):
    app = App("t", db=db)

    @app.flow
    async def job(run: Run) -> list[int]:
        return list(await run.gather(run.input("low", "From?", returns=int), run.input("high", "To?", returns=int)))

    async with app:
        info, operator = await app.run(job()), app.operator("lee")
        assert info.wait["schema"] == {"type": "integer"}
        with pytest.raises(HandrailError, match="Say which question"):
            await operator.answer(info.id, 1)
        with pytest.raises(HandrailError, match="not of type 'integer'"):
            await operator.answer(info.id, "soon", step="low")
        await operator.answer(info.id, 9, step="high")
        await operator.answer(info.id, 1)
        with pytest.raises(HandrailError, match="no open question"):
            await operator.answer(info.id, 2)
        assert (await settled(app, info)).result == [1, 9]


async def test_cancelling_interrupts_the_step_and_keeps_the_partial_result(db):
    app, other, began = App("t", db=db), App("t", db=db), asyncio.Event()

    @app.read
    async def forever() -> None:
        began.set()
        await asyncio.Event().wait()

    @app.flow
    async def job(run: Run) -> None:
        run.keep(rows=[1, 2])
        await forever()

    async with app, other:
        running = asyncio.create_task(app.run(job()))
        await began.wait()
        await other.operator("lee").cancel((await other.operator().runs())[0].id, reason="wrong day")
        info = await running
    assert (info.status, info.partial, info.stop.message) == (
        "cancelled",
        {"rows": [1, 2]},
        "Cancelled by lee: wrong day",
    )


async def test_a_retry_repeats_the_step_that_failed_and_none_that_was_relied_on(db):
    app, calls = App("t", db=db), []

    @app.read
    async def fetch(name: str) -> str:
        calls.append(name)
        if name != "fallback" and calls.count(name) == 1:
            raise ValueError(name)
        return name

    @app.flow
    async def job(run: Run) -> list[str]:
        try:
            first = await fetch("primary")
        except StepFailed:
            first = await fetch("fallback")
        return [first, *await run.gather(fetch("left"), fetch("right"))]

    async with app:
        failed = await app.run(job())
        assert (failed.status, failed.stop.step, failed.stop.arguments) == ("failed", "fetch", {"name": "left"})
        retried = await app.operator().retry(failed.id)
        assert (await app.operator().retry(failed.id)).id == retried.id
        assert (await settled(app, retried)).result == ["fallback", "left", "right"]
        with pytest.raises(HandrailError, match="completed"):
            await app.operator().retry(retried.id)
    assert sorted(calls) == ["fallback", "left", "left", "primary", "right", "right"]
