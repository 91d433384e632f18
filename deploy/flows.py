"""The app in the image. Put your own in its place."""

from decimal import Decimal

from handrail import App, Approval, Call, Run

app = App("refunds")


@app.command(
    once=["payment_id"],
    consequence="Refund {amount} on payment {payment_id}",
    approval=Approval(role="finance", when=lambda amount: amount > 100),
)
async def refund(call: Call, payment_id: str, amount: Decimal) -> str:
    print(f"A real provider would now refund {amount}, under the key {call.key}")
    return f"re_{payment_id}"


@app.flow
async def make_good(run: Run, payment_id: str, amount: Decimal) -> str:
    return await refund(payment_id, amount)
