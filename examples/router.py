"""A router: one model call picks the flow, and a flow that cannot help hands the request back.

Run `python examples/router.py`. Set HANDRAIL_MODEL to ask a real model instead of the scripted one.
"""

import os

from handrail import App, Run
from handrail.testing import ScriptedModel

KEYWORDS = {"report": "total", "reconciliation": "bank", "kyc": "passport"}


def scripted(prompt) -> str:
    fitting = (desk for desk, word in KEYWORDS.items() if word in prompt.data and desk in prompt.schema["enum"])
    return next(fitting, "unknown")


app = App("front-desk", model=os.environ.get("HANDRAIL_MODEL") or ScriptedModel(scripted))


@app.flow
async def report(run: Run, request: str) -> str:
    """Totals and trends from our own ledger."""
    if "bank" in request:
        run.hand_back("I don't have the bank's data")
    return "Deposits came to 48,200 last week."


@app.flow
async def reconciliation(run: Run, request: str) -> str:
    """Differences between the bank's statement and our ledger."""
    return "The bank shows 12.50 less, which is one fee."


@app.flow
async def kyc(run: Run, request: str) -> str:
    """Questions about a customer's identity documents."""
    return "The passport was accepted on Monday."


@app.flow
async def handle(run: Run, request: str) -> str:
    desks = [report(request), reconciliation(request), kyc(request)]
    routed = await run.route("desk", "Pick the desk for this request.", request, options=desks, max_output_tokens=50)
    return f"{routed.label}: {routed.value if routed.ok else 'left for a person'}"


if __name__ == "__main__":
    for request in (
        "What was the total of deposits last week?",
        "Why is the total at the bank lower than ours?",
        "Was the passport of customer 7 accepted?",
        "Book me a table for two.",
    ):
        info = app.run_sync(handle(request))
        print(f"{request}\n  {info.result or info.stop.message} (model calls: {info.usage.model_calls})")
