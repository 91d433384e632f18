"""One reconciliation, done by a free agent and by a guided flow, with the turns, tokens and path of each.

Run `python examples/side_by_side.py`. Set HANDRAIL_MODEL to compare them on a real model instead of a scripted one.
"""

import asyncio
import json
import os
from decimal import Decimal
from itertools import zip_longest

from handrail import App, Budget, Call, Run, RunInfo
from handrail.testing import ScriptedModel

Book = dict[str, Decimal]  # amounts by reference
DAY, PAGE_ABOVE = "2026-11-30", 5000
LEDGER = {f"T{number}": Decimal(number * 35) for number in range(1, 13)}
BANK = LEDGER | {"T4": Decimal("127.50"), "T13": Decimal(7200)}
GOAL = (
    "Reconcile the day's bank statement with the ledger. If the differences add up to more than "
    f"{PAGE_ABOVE}, page the on-call. Then summarise the differences in two sentences."
)


def scripted(prompt) -> object:
    """Plays an agent that makes no mistake."""
    calls = [
        [ScriptedModel.call("read_bank", day=DAY), ScriptedModel.call("read_ledger", day=DAY)],
        ScriptedModel.call("page_on_call", day=DAY),
    ]
    if prompt.tools and len(prompt.history) < len(calls):
        return calls[len(prompt.history)]
    return "T4 is 12.50 short at the bank, and T13 for 7,200 is not in the ledger. The on-call was paged."


MODEL = os.environ.get("HANDRAIL_MODEL")
app = App("side-by-side", model=MODEL or ScriptedModel(scripted), budget=Budget(step_turns=8))


@app.read
def read_bank(day: str) -> Book:
    """The bank's amounts for a day, by reference."""
    return BANK


@app.read
def read_ledger(day: str) -> Book:
    """Our own amounts for a day, by reference."""
    return LEDGER


@app.command(approval=False, idempotent=True)
def page_on_call(call: Call, day: str) -> str:
    """Wake the on-call engineer about a day's differences."""
    return "paged"  # a real one would send call.key to the pager


@app.flow
async def free(run: Run, day: str) -> str:
    tools = [read_bank, read_ledger, page_on_call]
    return await run.agent("agent", GOAL, {"day": day}, tools=tools, can_ask=False, max_output_tokens=300)


@app.flow
async def guided(run: Run, day: str) -> str:
    bank, ledger = await run.gather(read_bank(day), read_ledger(day))
    gaps = {ref: gap for ref in sorted(bank | ledger) if (gap := bank.get(ref, 0) - ledger.get(ref, 0))}
    if paged := sum(map(abs, gaps.values())) > PAGE_ABOVE:
        await page_on_call(day)
    facts = {"bank less ledger": gaps, "on-call paged": paged}
    return await run.ask("summary", "Summarise these differences in two sentences.", facts, max_output_tokens=300)


async def column(info: RunInfo) -> list[object]:
    steps, usage = (await app.operator().show(info.id)).steps, info.usage
    paged = any(step.name == "page_on_call" and step.status == "done" for step in steps)
    figures = [usage.model_calls, usage.input_tokens, usage.output_tokens, "yes" if paged else "no"]
    return [info.stop.reason if info.stop else info.status, *figures, *(f"{step.kind} {step.name}" for step in steps)]


async def main() -> None:
    async with app:
        runs = [await app.run(free(DAY)), await app.run(guided(DAY))]
        columns = [await column(info) for info in runs]
    print(f"Model: {MODEL or 'scripted, so tokens are estimates'}\n\n{'':15}{'free agent':26}guided flow")
    names = ["outcome", "turns", "input tokens", "output tokens", "paged", "path"]
    for name, left, right in zip_longest(names, *columns, fillvalue=""):
        print(f"{name:15}{left!s:26}{right}".rstrip())
    for info in runs:
        print(f"\n{info.flow}: {json.dumps(info.result or info.stop.message, ensure_ascii=False)}")


if __name__ == "__main__":
    asyncio.run(main())
