"""Delegating to an A2A partner, with a deadline and the switch `partner:desk`.

Start the partner as a2a_desk.py says, then run `python examples/a2a_partner.py`.
"""

import asyncio
import os
from datetime import timedelta

from handrail import App, Run
from handrail.a2a import Partner

app = App("shop")
desk = Partner(
    app,
    "desk",
    url=os.environ.get("DESK_URL", "http://127.0.0.1:8002"),
    token=os.environ.get("DESK_TOKEN"),
    deadline=timedelta(minutes=30),
    idempotent=True,  # the desk takes a message that it has seen before as the same task
)


@app.flow
async def onboard(run: Run, company: str) -> str:
    """Take on a customer if the desk clears them."""
    verdict = await desk.delegate(run, company, skill="screen")
    return f"{company} is {'accepted' if verdict == 'clear' else 'refused'}"


async def main() -> None:
    async with app:
        info = await app.run(onboard("Acme"))
        while info.status == "waiting":  # in production, `handrail worker` takes it up
            await asyncio.sleep(1)
            info = await app.operator().work_on(info.id)
    print(info.result or info.stop or info.wait)


if __name__ == "__main__":
    asyncio.run(main())
