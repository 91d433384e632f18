"""A refund job with every guard: approval, expiry, one payment, one money cap, a partial result, a switch, an audit.

Run `python examples/refund.py`. It needs no key: the model is scripted, and the shop and its bank are stand-ins.
A second run finds the order refunded already, and pays nothing.
"""

import asyncio
from datetime import timedelta
from decimal import Decimal

from handrail import App, Approval, Budget, Call, Price, Run
from handrail.testing import ScriptedModel

# The business functions begin.
TOTALS = {"A-1": Decimal("40.00"), "A-2": Decimal("250.00")}
PAYOUTS: list[tuple[str, Decimal]] = []


def total_of(order: str) -> Decimal:
    return TOTALS[order]


def pay(reference: str, amount: Decimal) -> str:
    """Pays every time that it is asked, as a bank that knows no idempotency keys does."""
    PAYOUTS.append((reference, amount))
    return f"payout-{len(PAYOUTS)}"


def find_payout(reference: str) -> str | None:
    return next((f"payout-{number}" for number, (paid, _) in enumerate(PAYOUTS, 1) if paid == reference), None)


# The business functions end.

CHECKS = ["damage", "delivery", "warranty", "honesty"]
model = ScriptedModel(lambda prompt: True, price=Price(input=Decimal(3), output=Decimal(15)))
app = App("refunds", model=model)
order_total = app.read(total_of)
manager = Approval(role="manager", when=lambda amount: amount > 100, expires=timedelta(hours=24))


@app.command(once=["order"], consequence="Refund ${amount} on order {order}", approval=manager)
def refund(call: Call, order: str, amount: Decimal) -> str:
    return pay(call.key, amount)


@refund.reconcile(settles_within=timedelta(minutes=10))
def find_refund(call: Call) -> str | None:
    return find_payout(call.key)


@app.flow(budget=Budget(cost=Decimal("0.50")))
async def claim(run: Run, order: str, complaint: str) -> str:
    async def check(topic: str) -> bool:
        passed = await run.ask(topic, f"Does this claim pass the {topic} check?", complaint, returns=bool)
        run.keep(**{topic: passed})
        return passed

    if not all(await run.map(check, CHECKS)):
        return "refused"
    return await refund(order, await order_total(order))


async def main() -> None:
    async with app:
        dana = app.operator("dana")
        await app.operator("admin").add_user("dana", roles=["manager"])
        info = await app.run(claim("A-2", "The vase came in three pieces."), user="lee")
        await dana.switch_off("commands", reason="Suspected fraud")
        for proposal in info.unsettled:
            await dana.approve(proposal.id)
        await app.work(until_idle=True)
        print("With commands off:", (await app.get(info.id)).status, PAYOUTS)
        await dana.switch_on("commands")
        await app.work(until_idle=True)
        print("With commands on:", (await app.get(info.id)).result)
        for entry in await dana.audit():
            print(entry.actor, entry.action, entry.subject)


if __name__ == "__main__":
    asyncio.run(main())
