"""A help desk with two scripted models. The newer one is right more often, and wrong where it must not be.

docs/releases.md puts it to the gate.
"""

from handrail import App, Run
from handrail.testing import ScriptedModel


def by_keyword(name: str, desks: dict[str, str]) -> ScriptedModel:
    return ScriptedModel(
        lambda prompt: next((desk for word, desk in desks.items() if word in prompt.data), "unknown"), name=name
    )


app = App("help-desk", model=by_keyword("older", {"stolen": "fraud", "card": "cards", "transfer": "payments"}))
app.name_model(
    "newer", by_keyword("newer", {"card": "cards", "PIN": "cards", "transfer": "payments", "pay": "payments"})
)


@app.flow
async def triage(run: Run, text: str) -> str:
    return await run.route("desk", "Which desk should get this request?", text, options=["cards", "payments", "fraud"])
