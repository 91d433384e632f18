"""Approvals, policy and an audit for an agent that you already have.

Point its MCP client at `handrail mcp --app examples/mcp_gateway.py`. Run as a script, this file plays that client.
"""

import asyncio
import os
import sys
from decimal import Decimal

from handrail import Action, App, Call, Deny, Run

app = App("support")
TOTALS = {"A-1": Decimal(40), "A-2": Decimal(2500)}


@app.read
def order_total(order: str) -> Decimal:
    """What was paid for an order."""
    return TOTALS[order]


@app.command(once=["order"], consequence="Refund {amount} on order {order}")
def refund(call: Call, order: str, amount: Decimal) -> str:
    """Refund an order. A person approves it first."""
    return f"refund-{call.key[:8]}"  # a real one would call the payment provider with call.key


@app.flow
async def refund_in_full(run: Run, order: str) -> str:
    """Refund all that was paid for an order."""
    return await refund(order, await order_total(order))


@app.policy
def no_large_refunds(action: Action) -> Deny | None:
    return Deny("refunds stop at 1,000") if action.tool == "refund" and action.arguments["amount"] > 1000 else None


async def main() -> None:
    from mcp import Client, StdioServerParameters

    words = ["-m", "handrail", "mcp", "--app", __file__]
    async with app, Client(StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))) as client:

        async def call(tool: str, **arguments: str) -> dict:
            report = (await client.call_tool(tool, arguments)).structured_content
            print(f"{tool}: {report['status']}, {report['result'] or report['message']}")
            return report

        await call("order_total", order="A-1")
        await call("refund", order="A-2", amount="2500")
        waiting = await call("refund", order="A-1", amount="40")
        await app.operator().add_user("dana", roles=["approver"])
        for approval in waiting["approvals"]:
            await app.operator("dana").approve(approval)
        await call("handrail_status", id=waiting["id"])


if __name__ == "__main__":
    asyncio.run(main())
