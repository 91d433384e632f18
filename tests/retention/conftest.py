"""An app that puts its input wherever a payload can go."""

from datetime import timedelta

import pytest

from handrail import App, Approval, Budget, Declined, Run, StepError
from handrail.testing import ScriptedModel


class Office:
    def __init__(self, db, replies=()):
        self.app = app = App("office", db=db, model=ScriptedModel(*replies))
        self.paid, self.broken = [], False

        @app.read(retry=0)
        async def look(who: str) -> str:
            if self.broken or who.endswith("!"):
                raise ValueError(f"cannot find {who}")
            return who

        @app.command(once=["who"], consequence="Pay {who}")
        async def pay(who: str) -> str:
            self.paid.append(who)
            if who == "dropped":
                raise ConnectionError
            return f"receipt for {who}"

        @app.command(approval=Approval(role="finance"))
        async def write_to(who: str) -> str:
            raise Declined(f"{who} is unknown")

        @app.flow
        async def paying(run: Run, who: str) -> str:
            return await pay(who)

        @app.flow
        async def parent(run: Run, who: str, wait: bool = False) -> str:
            receipt = await run.delegate(paying(who))
            await look(who)
            if wait:
                await run.sleep(timedelta(days=365))
            return receipt

        @app.flow
        async def writing(run: Run, who: str) -> str:
            return await write_to(who)

        @app.flow(budget=Budget(model_calls=1))
        async def sprawling(run: Run, who: str) -> str:
            run.keep(who=who)
            run.evidence("person", who, version=who)
            await run.delegate(paying(await look(who)))
            await run.ask("greet", f"Greet {who}.", who)
            await run.input("why", f"Why {who}?")
            for attempt in (look(f"{who}!"), write_to(who)):
                try:
                    await attempt
                except StepError as error:
                    run.keep(error=str(error))
            if not self.broken:
                raise RuntimeError(who)
            return who

        self.paying, self.parent, self.writing, self.sprawling = paying, parent, writing, sprawling


@pytest.fixture
def new_office():
    return Office


@pytest.fixture
async def office(db):
    office = Office(db)
    async with office.app:
        office.desk = office.app.operator("dana")
        await office.desk.add_user("dana", roles=["finance"])
        yield office
