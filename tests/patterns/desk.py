"""A small booking desk for the patterns' tests. Its model is scripted."""

from dataclasses import dataclass

from handrail import App, Approval, Budget, Declined, Run
from handrail.testing import ScriptedModel

call = ScriptedModel.call
ROOMY = Budget(model_calls=30, step_turns=30)


@dataclass
class Room:
    number: int
    guests: list[str]


class Desk:
    """`done` lists every execution of a handler. `prompt`, `tools` and `options` may change between claims."""

    def __init__(self, db, *replies, budget=ROOMY, **options):
        self.model = ScriptedModel(*replies)
        self.app = app = App("desk", db=db, model=self.model, budget=budget)
        self.done, self.guests, self.prompt, self.options = [], [], "Help the guest.", options

        @app.read
        async def look(room: int, detail: bool = False) -> Room:
            """Who is in a room."""
            self.done.append(("look", room))
            return Room(room, list(self.guests))

        @app.read
        async def search(text: str) -> str:
            self.done.append(("search", text))
            if text == "broken":
                raise ValueError("no index")
            return text.removeprefix("echo ") if text.startswith("echo ") else "nothing"

        @app.command(approval=False)
        async def book(guest: str) -> str:
            self.done.append(("book", guest))
            if guest == "nobody":
                raise Declined("unknown guest")
            self.guests.append(guest)
            return "ok"

        @app.command(approval=False)
        async def cancel(guest: str) -> str:
            self.done.append(("cancel", guest))
            self.guests.remove(guest)
            return "ok"

        @app.command
        async def refund(amount: int) -> str:
            self.done.append(("refund", amount))
            if amount == 13:
                raise ConnectionError("dropped")
            return f"refunded {amount}"

        @app.flow
        async def agent(run: Run) -> object:
            return await run.agent("clerk", self.prompt, "A request", tools=self.tools, **self.options)

        @app.flow
        async def plan(run: Run) -> list[object]:
            results = await run.plan("clerk", self.prompt, "A request", tools=self.tools, **self.options)
            return [result.tool if isinstance(result.value, Room) else result.value for result in results]

        self.tools, self.agent, self.plan = [look, search, book, cancel, refund], agent, plan

    async def __aenter__(self):
        await self.app.__aenter__()
        self.dana, self.eli = self.app.operator("dana"), self.app.operator("eli")
        for name in ("dana", "eli"):
            await self.dana.add_user(name, roles=[Approval().role])
        return self

    async def __aexit__(self, *_):
        await self.app.__aexit__()

    def observed(self):
        """All that the model had been told of its calls when it was last asked."""
        return [seen for exchange in self.model.prompts[-1].history for seen in exchange.observations]

    async def approve(self, info):
        (approval,) = await self.dana.approvals()
        await self.eli.approve(approval.id)
        return await self.dana.work_on(info.id)

    async def retry(self, info, **options):
        return await self.dana.work_on((await self.dana.retry(info.id, **options)).id)
