"""A known set of real runs, with a scripted model whose every call uses 100 + 20 tokens and costs $0.0012."""

from datetime import timedelta
from decimal import Decimal

from prometheus_client.parser import text_string_to_metric_families

from handrail import App, Approval, Budget, Declined, Deny, Price, Run, Transient
from handrail.testing import ScriptedModel
from tests.support.flows import skip_time

CALL = Decimal("0.0012")


def scripted(*replies):
    return ScriptedModel(*replies, usage=(100, 20), price=Price(Decimal(10), Decimal(10)))


def samples_in(metrics):
    """By name, then the labels' values in alphabetical order."""
    families = text_string_to_metric_families(metrics)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def known_app(db):
    app = App("known", db=db, model=scripted(lambda prompt: "fine"))
    world = {"turns": 1, "hiccups": 0}

    @app.read
    async def lookup(name: str) -> int:
        if world["hiccups"]:
            world["hiccups"] -= 1
            raise Transient("busy")
        return world["turns"]

    @app.command(approval=Approval(role="finance", when=lambda amount: amount > 100, expires=timedelta(hours=1)))
    async def pay(amount: int) -> str:
        if amount == 13:
            raise ConnectionError("dropped")
        if amount == 14:
            raise Declined("no funds")
        return "paid"

    @app.policy
    def ceiling(action):
        return Deny("too much") if action.arguments.get("amount", 0) > 1000 else None

    @app.flow(budget=Budget(model_calls=3))
    async def daily(run: Run, name: str) -> None:
        turns = await lookup(name)
        if turns < 0:
            raise ValueError("a NUL \0 in the stop")
        for _ in range(turns):
            await run.ask("think", "Think.")

    @app.flow
    async def payout(run: Run, amount: int) -> str:
        return await pay(amount)

    @app.flow
    async def helper(run: Run) -> str:
        await run.ask("draft", "Draft.")
        return await run.input("why", "Why?")

    @app.flow
    async def boss(run: Run) -> str:
        return await run.delegate(helper())

    async def play():
        for name, turns in [("a", 1), ("a", 1), ("a", 2), ("b", 1), ("c", 9), ("d", -1)]:
            world.update(turns=turns, hiccups=int(name == "b"))
            await app.run(daily(name), tenant="north")
        dana = app.operator("dana", tenant="south")
        await dana.add_user("dana", roles=["finance"])
        for amount in (5, 13, 14, 200, 300, 400, 5000):
            await app.run(payout(amount), tenant="south")
        asked = {one.arguments["amount"]: one.id for one in await dana.approvals()}
        skip_time(app, 600)
        await dana.approve(asked[200])
        await app.work(until_idle=True)
        skip_time(app, 1200)
        await dana.reject(asked[300])
        skip_time(app, 3600)
        await app.work(until_idle=True)
        await app.run(boss(), tenant="south")
        await app.work(until_idle=True)
        await dana.cancel((await app.start(payout(6), tenant="south")).id)
        await app.start(payout(7), tenant="south")
        skip_time(app, 300)

    return app, play
