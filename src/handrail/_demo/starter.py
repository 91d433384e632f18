"""A first Handrail app. Run it with:

handrail run refund_order --input '{"order_id": "A-1"}' --app flows.py
"""

from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from handrail import App, Approval, Call, Run

app = App("shop")  # the database is HANDRAIL_DB, or ./handrail.db

ORDERS = {"A-1": Decimal("40.00"), "A-2": Decimal("250.00")}
REFUNDS = Path(__file__).with_name("refunds.txt")  # stands in for your payment provider


@app.read  # no side effect, so it may be tried again
def order_total(order_id: str) -> Decimal:
    return ORDERS[order_id]


@app.command(  # a side effect, so it is checked, recorded and then sent
    once=["order_id"],
    consequence="Refund ${amount} on order {order_id}",
    approval=Approval(role="finance", when=lambda amount: amount > 100, expires=timedelta(hours=8)),
)
def refund(call: Call, order_id: str, amount: Decimal) -> str:
    with REFUNDS.open("a") as provider:
        provider.write(f"{call.key} {order_id} {amount}\n")
    return call.key


@refund.reconcile(settles_within=timedelta(minutes=1))  # asked after a timeout or a crash
def find_refund(call: Call) -> str | None:
    return call.key if REFUNDS.exists() and call.key in REFUNDS.read_text() else None


@app.flow
async def refund_order(run: Run, order_id: str) -> str:
    amount = await order_total(order_id)
    await refund(order_id, amount)
    # With HANDRAIL_MODEL set, a model can write this: await run.ask("reply", "Tell the customer.", amount)
    return f"Refunded ${amount} on order {order_id}."
