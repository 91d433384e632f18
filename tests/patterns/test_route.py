"""The router, with a scripted model."""

import pytest
from pydantic_ai.messages import ModelResponse, TextPart

from handrail import App, Run
from handrail.testing import ScriptedModel

OUTSIDE = ["reports", "Report", "report or kyc", '["report"]', "", "\0", "7", ScriptedModel.call("report")]
CUT_OFF = ModelResponse([TextPart("report")], finish_reason="length")


async def test_an_answer_outside_the_set_is_unknown_and_costs_one_call(db):
    answers = ["report", '"kyc"', " kyc\n", "unknown", *OUTSIDE, CUT_OFF]
    model = ScriptedModel(*answers)
    app = App("desk", db=db, model=model)

    @app.flow
    async def sort(run: Run) -> str:
        return await run.route("desk", "Pick a desk.", "A request", options={"report": "figures", "kyc": "identity"})

    async with app:
        runs = [await app.run(sort()) for _ in answers]
    assert [run.result for run in runs] == ["report", "kyc", "kyc"] + ["unknown"] * (len(answers) - 3)
    assert {run.usage.model_calls for run in runs} == {1}
    assert model.prompts[0].schema["enum"] == ["report", "kyc", "unknown"]
    assert "- kyc: identity" in model.prompts[0].instructions


def desks(db, model, **options):
    app = App("desk", db=db, model=model)

    @app.flow
    async def report(run: Run) -> str:
        await run.now()
        run.hand_back("I don't have that data")

    @app.flow
    async def archive(run: Run) -> str:
        run.hand_back("Nor do I")

    @app.flow
    async def broken(run: Run) -> str:
        raise KeyError("oops")

    @app.flow
    async def kyc(run: Run) -> str:
        """Checks identity."""
        return await run.input("passport", "Is the passport valid?")

    @app.flow
    async def front(run: Run) -> list[str | None]:
        routed = await run.route("desk", "Pick.", "Who?", options=[report(), archive(), broken(), kyc()], **options)
        return [routed.label, routed.value, routed.error and str(routed.error)]

    return app, front


async def test_a_flow_hands_the_request_back_and_leaves_the_set(db):
    model = ScriptedModel("report", "kyc")
    app, front = desks(db, model)
    async with app:
        info = await app.run(front())
        _, chosen = (await app.operator().show(info.id)).children
        await app.operator().answer(chosen.id, "valid")
        info = await app.operator().work_on(info.id)
    assert (info.result, info.usage.model_calls) == (["kyc", "valid", None], 2)
    assert model.prompts[1].schema["enum"] == ["archive", "broken", "kyc", "unknown"]
    assert "report handed the request back: I don't have that data" in model.prompts[1].instructions
    assert "- kyc: Checks identity." in model.prompts[1].instructions


@pytest.mark.parametrize(
    ("answers", "hand_backs", "last"),
    [(["report"], 0, "that data"), (["report", "archive"], 1, "Nor do I"), (["report", "report"], 5, "that data")],
)
async def test_hand_backs_are_bounded(db, answers, hand_backs, last):
    app, front = desks(db, ScriptedModel(*answers), hand_backs=hand_backs)
    async with app:
        info = await app.run(front())
    assert info.result[:2] == ["unknown", None]
    assert info.result[2].endswith(last)
    assert info.usage.model_calls == len(answers)


async def test_a_flow_that_fails_is_no_hand_back(db):
    app, front = desks(db, ScriptedModel("broken", "kyc"))
    async with app:
        info = await app.run(front())
    assert (info.status, info.stop.reason, info.usage.model_calls) == ("failed", "child_failed", 1)


@pytest.mark.parametrize("options", [[], "report", ["a", "a"], [1], [""], {"a": None}])
async def test_wrong_options_are_refused_before_the_model_is_asked(sqlite_db, options):
    app = App("desk", db=sqlite_db, model=ScriptedModel())

    @app.flow
    async def sort(run: Run) -> str:
        return await run.route("desk", "Pick.", options=options)

    async with app:
        info = await app.run(sort())
    assert (info.status, info.usage.model_calls) == ("failed", 0)
    assert "option" in info.stop.message
