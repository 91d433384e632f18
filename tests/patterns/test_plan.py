"""The planner, with a scripted model."""

import asyncio

import pytest

from handrail import Budget, Deny, Run
from tests.patterns.desk import Desk


def step(id, tool, uses=None, **arguments):
    return {"id": id, "tool": tool, "arguments": arguments, "uses": uses or {}}


def plan(*steps):
    return {"steps": list(steps)}


BOOK = step("b", "book", guest="ann")
LOOK = step("l", "look", room=1)


async def test_results_flow_into_later_steps_and_nothing_overtakes_a_command(db):
    steps = [BOOK, LOOK, step("c", "cancel", {"guest": "l.guests.0"}), step("m", "look", {"room": "l.number"})]
    async with Desk(db, plan(*steps, step("s", "search", {"text": "c"}))) as desk:
        info = await desk.app.run(desk.plan())
        timeline = await desk.dana.show(info.id)
    assert (info.result, info.usage.model_calls) == (["ok", "look", "ok", "look", "nothing"], 1)
    assert desk.done[:3] == [("book", "ann"), ("look", 1), ("cancel", "ann")]
    assert sorted(desk.done[3:]) == [("look", 1), ("search", "ok")]
    assert {command.proposed_by for command in timeline.commands} == {"model"}


async def test_independent_reads_run_in_parallel(db):
    desk, together = Desk(db, plan(*(step(f"s{n}", "meet", n=n) for n in range(3)))), asyncio.Barrier(3)

    @desk.app.read
    async def meet(n: int) -> int:
        await together.wait()
        return n

    desk.tools = [meet]
    async with desk:
        assert (await desk.app.run(desk.plan())).result == [0, 1, 2]


INVALID = {
    "There is no tool 'wire'": plan(BOOK, step("w", "wire")),
    "Policy does not allow refund": plan(BOOK, step("r", "refund", amount=1)),
    "room: Input should be a valid integer": plan(BOOK, step("l", "look", room="first")),
    "detail: 'much' is not of type 'boolean'": plan(BOOK, LOOK, step("m", "look", {"room": "l.number"}, detail="much")),
    "'room' is a required property": plan(BOOK, step("m", "look", {"detail": "b"})),
    "does not fit the parameter guest": plan(BOOK, LOOK, step("c", "cancel", {"guest": "l.guests"})),
    "has nothing at 'l.floor'": plan(BOOK, LOOK, step("m", "look", {"room": "l.floor"})),
    "has no parameter 'also'": plan(BOOK, step("m", "look", {"also": "b"}, room=1)),
    "in both": plan(BOOK, step("s", "search", {"text": "b"}, text="x")),
    "no step has the id 'z'": plan(BOOK, step("s", "search", {"text": "z"})),
    "cycle: s -> s": plan(BOOK, step("s", "search", {"text": "s"})),
    "cycle: c -> b -> c": plan(step("c", "cancel", {"guest": "b"}), BOOK),
    "same id": plan(BOOK, BOOK),
    "the limit is 12": plan(*(step(f"s{n}", "book", guest="ann") for n in range(13))),
    "the budget has 5 tool calls left": plan(*(step(f"s{n}", "book", guest="ann") for n in range(6))),
    "not valid JSON": '{"steps": [{"id": "b", "tool": "book"',
}


async def test_an_invalid_plan_goes_back_once_and_never_runs(db):
    desk = Desk(db, *(wrong for wrong in INVALID.values() for _ in "12"), budget=Budget(tool_calls=5))
    desk.app.policy(lambda action: Deny("people only") if action.tool == "refund" else None)
    async with desk:
        for problem in INVALID:
            info = await desk.app.run(desk.plan())
            assert (info.stop.reason, info.usage.model_calls) == ("invalid_output", 2), problem
            assert problem in desk.model.prompts[-1].history[0].remark
    assert desk.done == []
    assert "refund" not in desk.model.prompts[0].instructions


async def test_a_plan_must_fit_what_its_ancestors_have_left(db):
    desk = Desk(db, plan(BOOK, LOOK), plan(LOOK), budget=Budget(tool_calls=2))

    @desk.app.flow
    async def parent(run: Run) -> list[object]:
        await desk.tools[0](7)
        return await run.delegate(desk.plan())

    async with desk:
        assert (await desk.app.run(parent())).result == ["look"]
    assert desk.done == [("look", 7), ("look", 1)]


async def test_a_waiting_or_stopped_run_continues_in_its_saved_plan(db):
    steps = plan(BOOK, step("r", "refund", amount=5), LOOK)
    async with Desk(db, steps, budget=Budget(model_calls=1)) as desk:
        info = await desk.app.run(desk.plan())
        await desk.dana.cancel(info.id)
        desk.prompt, desk.tools[0].description, desk.options = "Reworded.", "Reworded.", {"max_steps": 1}
        info = await desk.retry(info, budget=Budget(tool_calls=1))
        info = await desk.approve(info)
        assert (info.stop.reason, info.stop.step) == ("tool_calls", "look")
        assert (await desk.retry(info)).result == ["ok", "refunded 5", "look"]
    assert (desk.done, len(desk.model.prompts)) == ([("book", "ann"), ("refund", 5), ("look", 1)], 1)


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (step("s", "search", {"text": "l.guests.3"}), "invalid_plan"),
        (step("s", "search", text="broken"), "step_failed"),
    ],
)
async def test_a_step_that_cannot_run_stops_the_plan_before_its_next_command(db, second, reason):
    async with Desk(db, plan(LOOK, second, BOOK)) as desk:
        info = await desk.app.run(desk.plan())
    assert (info.status, info.stop.reason, info.stop.step, desk.guests) == ("failed", reason, "search", [])
