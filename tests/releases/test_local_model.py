"""CLINC150 requests as scenarios, under two configurations of a real model. It is tiny: accuracy is only reported."""

from datetime import timedelta

import pytest

from handrail import App, Budget, Run

SAMPLE = 8
PLAIN = "Which desk of a bank should get this request?"
WARY = "Which desk of a bank should get this request? If it is not about money, the answer is unknown."


def router(db, model):
    app = App("router", db=db, model=model)

    @app.flow(budget=Budget(step_timeout=timedelta(minutes=3)))
    async def triage(run: Run, text: str) -> str:
        return await run.route("desk", PLAIN, text, options=["banking", "credit_cards"], max_output_tokens=32)

    return app


async def compared(app, source, folder, sample):
    fields = {"inputs": {"text": "text"}, "result": "domain", "rename": {"oos": "unknown"}, "tags": ["domain"]}
    async with app:
        operator = app.operator("dana")
        imported = await operator.import_scenarios(source, folder=folder, flow="triage", **fields)
        await operator.add_release("wary", prompts={"triage/desk": WARY})
        return imported, await operator.evaluate("wary", folder, sample=sample, concurrency=1)


@pytest.mark.slow
async def test_two_prompts_are_compared_on_a_sample_of_the_620_requests(llama, shared_data, sqlite_db, tmp_path):
    source = shared_data / "router-clinc150/test.jsonl"
    imported, report = await compared(router(sqlite_db, llama.model), source, tmp_path / "set", SAMPLE)
    assert (len(imported), sum(info.tags == ("oos",) for info in imported)) == (620, 200)
    assert len(report.scenarios) == SAMPLE
    assert report.spent.model_calls == 2 * SAMPLE
    tokens = next(each for each in report.measures if each.name == "tokens")
    assert tokens.candidate > tokens.current > 0  # the longer prompt reached the model
    out_of_scope = {info.name for info in imported if info.tags == ("oos",)}
    found = [case.candidate for case in report.scenarios if case.name in out_of_scope]
    recall = next(each for each in report.tags if each.name == "oos")
    assert (recall.count, recall.candidate) == (len(found), pytest.approx(sum(found) / len(found)))
    print(f"Out-of-scope recall on {recall.count}: {recall.current:.0%}, then {recall.candidate:.0%}")
