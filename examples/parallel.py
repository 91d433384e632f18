"""Parallel work under one budget: partial results, a goal that cancels the rest, and children with sub-budgets.

Run `python examples/parallel.py`. Set HANDRAIL_MODEL to ask a real model instead of the scripted one.
"""

import os

from handrail import App, Budget, Run
from handrail.testing import ScriptedModel

BALANCES = {"north": 120_000, "south": 4_500, "east": 87_000}  # and west is down
scripted = ScriptedModel(lambda prompt: f"Top up this account: {prompt.data}")
app = App("treasury", model=os.environ.get("HANDRAIL_MODEL") or scripted)


@app.read
def balance(bank: str) -> int:
    if bank not in BALANCES:
        raise LookupError(f"{bank} is closed for maintenance")
    return BALANCES[bank]


@app.read
def euro_rate(source: str) -> str:
    return "1.08"


@app.flow
async def advise(run: Run, bank: str, amount: int) -> str:
    return await run.ask("advice", "This balance is low. Advise in one line.", {bank: amount}, max_output_tokens=200)


@app.flow
async def morning(run: Run, banks: list[str]) -> list[str]:
    balances = await run.map(balance, banks, limit=4, partial=True)
    lines = [f"{each.label}: {each.value if each.ok else each.status}" for each in balances]
    run.keep(balances=lines)

    rates = await run.map(euro_rate, ["ecb", "mirror"], until=lambda done: any(each.ok for each in done))
    lines += [f"EUR: {each.value}" for each in rates if each.ok][:1]

    low = [advise(each.label, each.value) for each in balances if each.ok and each.value < 10_000]
    return lines + await run.map(lambda job: run.delegate(job, budget=Budget(model_calls=2)), low)


if __name__ == "__main__":
    info = app.run_sync(morning(["north", "south", "east", "west"]))
    print(*info.result or [*info.partial["balances"], info.stop.message], sep="\n")
