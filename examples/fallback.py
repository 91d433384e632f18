"""An unhealthy model: its fallback answers, and after five failures its breaker opens and it is left alone.

Run `python examples/fallback.py`. The first model is scripted to be down. Set HANDRAIL_MODEL for a real fallback.
"""

import asyncio
import os

from handrail import App, Run
from handrail.testing import ScriptedModel

down = ScriptedModel(lambda prompt: ConnectionRefusedError(), name="down")
standby = os.environ.get("HANDRAIL_MODEL") or ScriptedModel(lambda prompt: "fee", name="standby")
app = App("labels", model=[down, standby], concurrency={"model:scripted:down": 4})


@app.flow
async def label(run: Run, row: str) -> str:
    return await run.route("label", "Label this bank row.", row, options=["fee", "interest"], max_output_tokens=50)


async def main() -> None:
    async with app:
        for number in range(1, 7):
            info = await app.run(label("Monthly account charge"))
            print(f"Run {number}: {info.result or info.status} (model calls: {info.usage.model_calls})")


if __name__ == "__main__":
    asyncio.run(main())
