"""A planner: the model writes the steps once, and code checks them, saves them and carries them out.

Run `python examples/planner.py`. Set HANDRAIL_MODEL to ask a real model instead of the scripted one.
"""

import os

from handrail import App, Call, Run
from handrail.testing import ScriptedModel

REJECTED = {"limit": ["W-11", "W-14", "W-19"], "sanctions": ["W-12"], "name_mismatch": ["W-15", "W-17"]}
GOAL = "Fetch the month's rejected withdrawals for each reason, and open a review of those with a name mismatch."


def scripted(prompt) -> object:
    if prompt.schema is None:
        return "Six withdrawals were rejected, three of them at the limit. Two name mismatches are under review."
    reads = [{"id": why, "tool": "rejected", "arguments": {"month": "2026-11", "reason": why}} for why in REJECTED]
    return {"steps": [*reads, {"id": "review", "tool": "open_review", "uses": {"withdrawals": "name_mismatch"}}]}


app = App("withdrawals", model=os.environ.get("HANDRAIL_MODEL") or ScriptedModel(scripted))


@app.read
def rejected(month: str, reason: str) -> list[str]:
    """The withdrawals that were rejected in a month for one reason."""
    return REJECTED.get(reason, [])


@app.command(approval=False, idempotent=True)  # a model may open a review unapproved
def open_review(call: Call, withdrawals: list[str]) -> str:
    """Ask the payments team to look at some withdrawals again."""
    return f"review-{call.key[:8]}"  # a real one would send call.key to the ticket system


@app.flow
async def review(run: Run, month: str) -> str:
    facts = {"month": month, "reasons": list(REJECTED)}
    results = await run.plan("review", GOAL, facts, tools=[rejected, open_review], max_output_tokens=600)
    run.keep(steps=[f"{result.tool}({result.arguments}) -> {result.value}" for result in results])
    return await run.ask("summary", "Summarise this review in two sentences.", results, max_output_tokens=200)


if __name__ == "__main__":
    info = app.run_sync(review("2026-11"))
    print(*info.partial.get("steps", ()), info.result or info.stop.message, sep="\n")
