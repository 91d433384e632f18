"""Children: their budgets, depth and rights, and what a cancel and a retry do to them."""

import asyncio

from handrail import App, Approval, Budget, ChildFailed, Run
from handrail.testing import ScriptedModel


def family(db, **options):
    app, read = App("family", db=db, **options), []

    @app.read
    async def count(n: int) -> int:
        read.append(n)
        return n

    @app.flow(budget=Budget(tool_calls=1000))
    async def child(run: Run, calls: int) -> int:
        for n in range(calls):
            run.keep(last=await count(n))
        return calls

    return app, child, read


async def test_a_sub_budget_stops_the_child_and_the_parent_can_go_on(db):
    app, child, read = family(db)

    @app.flow
    async def parent(run: Run) -> str:
        try:
            await run.delegate(child(5), budget=Budget(tool_calls=2))
        except ChildFailed as failed:
            return f"{failed.reason}, then {await run.delegate(child(1))}"

    async with app:
        info = await app.run(parent())
        first, _ = (await app.operator().show(info.id)).children
    assert (info.result, read, info.usage.tool_calls) == ("tool_calls, then 1", [0, 1, 0], 3)
    assert (first.status, first.partial) == ("budget_exceeded", {"last": 1})


async def test_a_child_cannot_outspend_its_parent_and_a_retry_continues_it(db):
    app, child, read = family(db, budget=Budget(tool_calls=3))

    @app.flow
    async def parent(run: Run) -> int:
        return await run.delegate(child(5), budget=Budget(tool_calls=99))

    async with app:
        operator = app.operator()
        info = await app.run(parent())
        assert (info.status, info.stop.reason, read) == ("budget_exceeded", "tool_calls", [0, 1, 2])
        again = await operator.work_on((await operator.retry(info.id)).id)
    assert (again.result, read) == (5, [0, 1, 2, 3, 4])


async def test_twenty_children_share_an_allowance_for_five_calls(db):
    async def slowly(_):
        await asyncio.sleep(0.02)
        return "answer"

    model = ScriptedModel(slowly)
    app = App("family", db=db, model=model, budget=Budget(model_calls=5))

    @app.flow
    async def child(run: Run) -> str:
        return await run.ask("think", "Think.")

    @app.flow
    async def parent(run: Run) -> int:
        return sum(o.ok for o in await run.map(lambda _: run.delegate(child()), range(20), limit=20, partial=True))

    async with app:
        info = await app.run(parent())
    assert (info.result, info.usage.model_calls, len(model.prompts)) == (5, 5, 5)


async def test_a_child_cannot_raise_the_depth_limit(db):
    app = App("family", db=db)

    @app.flow(budget=Budget(depth=50))
    async def deeper(run: Run) -> None:
        await run.delegate(deeper())

    async with app:
        info = await app.run(deeper(), budget=Budget(depth=2))
        runs = await app.operator().runs()
    assert (info.status, len(runs), {run.stop.reason for run in runs}) == ("budget_exceeded", 3, {"depth"})


async def test_a_child_has_its_parents_user_and_tenant_and_no_more_rights(db):
    app = App("family", db=db)

    @app.read(role="finance")
    async def salaries() -> int:
        return 1

    @app.flow
    async def child(run: Run) -> int:
        return await salaries()

    @app.flow
    async def parent(run: Run) -> int:
        return await run.delegate(child())

    async with app:
        await app.operator("root", tenant="acme").add_user("dana", roles=["finance"])
        assert (await app.run(parent(), user="dana", tenant="acme")).result == 1
        assert "lacks the role finance" in (await app.run(parent(), user="dana", tenant="other")).stop.message
        assert "lacks the role finance" in (await app.run(parent(), user="lee", tenant="acme")).stop.message


async def test_a_cancel_ends_every_descendant_and_a_retry_sends_only_what_was_not_sent(db):
    app, sent = App("family", db=db), []

    @app.command(approval=Approval(when=lambda amount: amount > 1))
    async def pay(amount: int) -> None:
        sent.append(amount)

    @app.flow
    async def payer(run: Run, levels: int) -> None:
        if levels:
            return await run.delegate(payer(levels - 1))
        await pay(1)
        return await pay(2)

    async with app:
        dana = app.operator("dana")
        await dana.add_user("dana", roles=["approver"])
        info = await app.run(payer(2))
        assert len(await dana.approvals()) == 1
        await dana.cancel(info.id)
        assert ([run.status for run in await dana.runs()], await dana.approvals()) == (["cancelled"] * 3, [])
        again = await dana.work_on((await dana.retry(info.id)).id)
        await dana.approve((await dana.approvals())[0].id)
        assert (await dana.work_on(again.id)).status == "completed"
    assert sent == [1, 2]


async def test_a_limit_bounds_the_open_children_but_not_the_open_approvals(db):
    app = App("family", db=db)

    @app.command(approval=Approval())
    async def pay(n: int) -> int:
        return n

    @app.flow
    async def child(run: Run) -> str:
        return await run.input("go", "Go on?")

    @app.flow
    async def parent(run: Run) -> list[str]:
        return await run.map(lambda _: run.delegate(child()), range(5), limit=2)

    @app.flow
    async def payroll(run: Run) -> list[int]:
        return await run.map(pay, range(5), limit=2)

    async with app:
        operator, info, open_at_once = app.operator(), await app.run(parent()), []
        while asking := [each for each in (await operator.show(info.id)).children if each.status != "completed"]:
            open_at_once.append(len(asking))
            await operator.answer(asking[0].id, "yes")
            info = await operator.work_on(info.id)
        assert (open_at_once, info.result) == ([2, 2, 2, 2, 1], ["yes"] * 5)
        assert len((await app.run(payroll())).unsettled) == 5
