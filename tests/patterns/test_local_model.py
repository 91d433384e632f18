"""The patterns on a real model. It is tiny, so these check shape, usage and brakes, never accuracy."""

from datetime import timedelta
from typing import Literal

import pytest

from handrail import App, Budget, Run

pytestmark = pytest.mark.slow


@pytest.fixture
def app(db, llama):
    return App("local", db=db, model=llama.model, budget=Budget(step_timeout=timedelta(seconds=150)))


async def test_the_router_gets_a_label_of_its_set_from_one_call(app):
    @app.flow
    async def sort(run: Run, request: str) -> str:
        desks = ["report", "reconciliation", "kyc"]
        return await run.route("desk", "Pick a desk.", request, options=desks, max_output_tokens=40)

    async with app:
        runs = [await app.run(sort(request)) for request in ("Send the report.", "Start the reconciliation.")]
    assert {run.result for run in runs} <= {"report", "reconciliation", "kyc", "unknown"}
    assert {run.result for run in runs} != {"unknown"}  # which is also what an unreadable answer becomes
    assert all(run.usage.model_calls == 1 and 0 < run.usage.output_tokens < 40 for run in runs)


async def test_its_tool_call_passes_the_gate(app):
    @app.read
    async def get_weather(city: Literal["Paris", "Rome"]) -> str:
        """Get the current weather in a city."""
        return f"Sunny in {city}"

    @app.flow
    async def weather(run: Run) -> str:
        return await run.agent(
            "weather",
            "Use the tool.",
            "What is the weather in Paris?",
            tools=[get_weather],
            until=lambda results: results[0].value if results else None,
            can_ask=False,
            max_output_tokens=80,
        )

    async with app:
        info = await app.run(weather())
    assert (info.result or "").startswith("Sunny in"), info.stop
    assert info.usage.tool_calls == 1 and info.usage.input_tokens > 0
