"""How one worker paces itself."""

import asyncio
from datetime import timedelta

from handrail import App, Approval, Call, Run
from tests.fleet.shop import working
from tests.support.flows import eventually, settled, skip_time


def sender(db, lookups):
    app = App("a", db=db)

    @app.command(approval=Approval(role="finance"))
    async def send() -> str:
        raise ConnectionError

    @send.reconcile(settles_within=timedelta(hours=1))
    async def find(call: Call) -> str | None:
        lookups.append(call.key)
        return "found"

    return app, send


async def test_a_command_that_was_sent_between_its_claim_and_its_turn_keeps_its_back_off(db, monkeypatch):
    lookups, turns = [], []
    (app, send), (without_flows, _) = sender(db, lookups), sender(db, lookups)

    @app.flow
    async def sending(run: Run) -> str:
        return await send()

    async with app, without_flows:
        await app.operator().add_user("dana", roles=["finance"])
        info = await app.run(sending())
        await app.operator("dana").approve(info.unsettled[0].id)
        attend = without_flows._runtime.dispatcher.attend

        async def overtaken(command_id, **how):
            await app._runtime.dispatcher.attend(command_id)  # as its run does, on another worker
            turns.append(((await attend(command_id, **how)).status, len(lookups)))

        monkeypatch.setattr(without_flows._runtime.dispatcher, "attend", overtaken)
        async with working(without_flows):
            assert (await eventually(lambda: turns))[0] == ("unknown", 0)
        skip_time(app, 60)
        assert ((await settled(app, info)).result, len(lookups)) == ("found", 1)


async def test_a_process_that_is_closing_begins_no_command_that_it_might_have_to_cut_off(sqlite_db):
    app, begun = App("a", db=sqlite_db), []

    @app.command(timeout=timedelta(minutes=5))
    async def export() -> None:
        begun.append(1)
        await go.wait()

    @app.flow
    async def exporting(run: Run) -> None:
        await run.gather(*(export() for _ in range(40)))

    go = asyncio.Event()
    async with app:
        info = await app.start(exporting())
        async with working(app):
            await eventually(lambda: len(begun) == 32 and len(app._runtime.dispatcher.attending) == 40)
        asyncio.get_running_loop().call_later(0.5, go.set)
    assert len(begun) == 32
    async with app:
        assert ((await settled(app, info)).status, len(begun)) == ("completed", 40)
