"""An app that puts its `card` everywhere that a careless one would: in inputs, prompts, results and errors."""

from datetime import timedelta

from pydantic_ai import Agent

from handrail import App, Approval, Call, Denied, Deny, Run, Transient

Agent.instrument_all()
app = App("leaky", model="openai:gpt-4o")


@app.read
async def account(call: Call, card: str) -> str:
    if call.attempt == 1:
        raise Transient(f"no answer about {card}")
    return f"the account of {card}"


@app.read
async def history(card: str) -> str:
    return card


@app.policy
def private(action):
    return Deny(f"{action.arguments['card']} is private") if action.tool == "history" else None


@app.command(consequence="Refund {amount} to {card}", sensitive=["card"], approval=Approval(role="finance"))
async def refund(card: str, amount: int) -> str:
    raise ConnectionError(f"dropped while paying {card}")


@refund.reconcile(settles_within=timedelta(milliseconds=1))
async def find(card: str) -> str | None:
    return f"receipt for {card}"


@app.flow
async def check(run: Run, card: str) -> str:
    return await account(card)


@app.flow(sensitive=["card"])
async def payout(run: Run, card: str) -> str:
    found = await run.delegate(check(card))
    run.keep(found=found)
    run.evidence("account", f"cards/{card}", version=7)
    try:
        await history(card)
    except Denied:
        amount = await run.ask("amount", f"How much goes to {card}?", found, returns=int)
    raise ValueError(await refund(card, amount))
