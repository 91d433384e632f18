"""One run through every kind of step, on each database."""

from datetime import timedelta
from decimal import Decimal

from handrail import App, Approval, Budget, Call, Run
from handrail.testing import ScriptedModel


async def test_a_run_reads_asks_delegates_waits_for_people_and_pays_once(empty_db):
    app = App("payments", db=empty_db, model=ScriptedModel("not a list", ["fee"]))
    paid = {}

    @app.read
    def amount_of(payment: str) -> Decimal:
        return Decimal("250.00")

    @app.command(once=["payment"], approval=Approval(role="finance", when=lambda amount: amount > 100))
    async def refund(call: Call, payment: str, amount: Decimal) -> str:
        paid[call.key] = paid.get(call.key, 0) + amount
        raise ConnectionError("dropped")

    @refund.reconcile(settles_within=timedelta(minutes=1))
    async def find(call: Call) -> str | None:
        return "receipt" if call.key in paid else None

    @app.flow
    async def check(run: Run, payment: str) -> Decimal:
        return await amount_of(payment)

    @app.flow(budget=Budget(model_calls=2))
    async def job(run: Run, payment: str) -> list[str]:
        amount, same = await run.gather(amount_of(payment), run.delegate(check(payment)))
        labels = await run.ask("label", "Label it.", [amount, same], returns=list[str])
        await run.sleep(timedelta(milliseconds=10))
        note = await run.input("note", "Why?")
        return [*labels, note, await refund(payment, amount)]

    async with app:
        dana = app.operator("dana")
        await dana.add_user("dana", roles=["finance"])
        info = await app.run(job("p1"), key="k", user="lee")
        assert (info.status, info.usage.model_calls, info.usage.tool_calls) == ("input_required", 2, 2)
        await dana.answer(info.id, "duplicate")
        assert (await app.run(job("p1"), key="k")).status == "approval_required"
        (approval,) = await dana.approvals()
        await dana.approve(approval.id, digest=approval.digest)
        await app.work(until_idle=True)
        assert (await app.get(info.id)).status == "reconciliation_required"
        assert [item.kind for item in await dana.status()] == ["unknown"]
        await dana.reconcile(approval.id)
        await app.work(until_idle=True)
        timeline = await dana.show(info.id)
        assert [run.id for run in await dana.runs(tool="refund")] == [info.id]

    assert timeline.run.result == ["fee", "duplicate", "receipt"]
    assert list(paid.values()) == [Decimal("250.00")]
    kinds = [step.kind for step in timeline.steps]
    assert (set(kinds[:2]), kinds[2:]) == ({"read", "child"}, ["model", "sleep", "input", "command"])
