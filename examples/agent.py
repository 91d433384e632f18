"""A free agent: it chooses each call after seeing the last, and the refund that it proposes waits for a person.

Run `python examples/agent.py`. Set HANDRAIL_MODEL to ask a real model instead of the scripted one.
"""

import asyncio
import os
from decimal import Decimal

from handrail import App, Budget, Call, Run
from handrail.testing import ScriptedModel

CHARGES = {"A-7": {"pay_1": Decimal("40.00"), "pay_2": Decimal("40.00")}}
SCRIPT = [
    ScriptedModel.call("charges", order="A-7"),
    ScriptedModel.call("refund", payment_id="pay_2", amount="40.00"),
    "Order A-7 was charged twice, and the second charge is refunded.",
]
scripted = ScriptedModel(lambda prompt: SCRIPT[min(len(prompt.history), 2)])
app = App("support", model=os.environ.get("HANDRAIL_MODEL") or scripted)


@app.read
def charges(order: str) -> dict[str, Decimal]:
    """The amounts that were charged for an order, by payment id."""
    return CHARGES.get(order, {})


@app.command(once=["payment_id"], idempotent=True, consequence="Refund {amount} on payment {payment_id}")
def refund(call: Call, payment_id: str, amount: Decimal) -> str:
    """Give a payment back."""
    return f"refund-{call.key[:8]}"  # a real one would send call.key to the payment provider


@app.flow(budget=Budget(step_turns=5))
async def investigate(run: Run, complaint: str) -> str:
    prompt = "Find out what happened to this order, put it right, and say what you did."
    return await run.agent("clerk", prompt, complaint, tools=[charges, refund], max_output_tokens=200)


async def main() -> None:
    async with app:
        await app.operator().add_user("dana", roles=["approver"])
        dana = app.operator("dana")
        info = await app.run(investigate("I paid twice for order A-7."), user="sam")
        while info.status == "approval_required":
            print(f"Dana approves: {info.unsettled[0].consequence}")
            await dana.approve(info.unsettled[0].id)
            info = await dana.work_on(info.id)
    print(f"{info.status}: {info.result or (info.stop.message if info.stop else info.wait['message'])}")


if __name__ == "__main__":
    asyncio.run(main())
