"""A worker process whose every place is taken, with a full queue behind it and more work arriving."""

import asyncio

import pytest

from handrail import Overloaded
from tests.fleet.shop import Shop
from tests.notices.conftest import Web
from tests.support.cli import execute
from tests.support.flows import eventually
from tests.support.services import ROOT

pytestmark = pytest.mark.slow
PLACES, QUEUE, BURST = 4, 200, 1000


async def test_overload_gives_clear_refusals_while_cancels_approvals_switches_and_expiry_work(db, workers):
    async with Web() as web, Shop(db, workers.folder) as shop:
        await shop.dana.set_limits(queue=QUEUE)
        workers.start(db, "--concurrency", str(PLACES), HANDRAIL_NOTIFY=web.hook("hook"), no_proxy="127.0.0.1")
        job = shop.block("busy", "go")
        at_work = [await shop.app.start(job) for _ in range(PLACES)]
        await eventually(lambda: len(shop.notes()) == PLACES)

        burst = await asyncio.gather(*(shop.app.start(job) for _ in range(BURST)), return_exceptions=True)
        queued = [one for one in burst if not isinstance(one, Overloaded)]
        assert [one.status for one in queued] == ["created"] * QUEUE
        settings = {"HANDRAIL_DB": db, "HANDRAIL_APP": "tests.fleet.shop_app", "SHOP_FOLDER": workers.folder}
        typed = await asyncio.to_thread(execute, "start", "question", cwd=ROOT, env=settings)
        assert (typed.code, "Traceback" in typed.err) == (1, False)
        assert "is full" in typed.err and "Try again in" in typed.err

        approved, switched = [await shop.app.run(shop.payment(name), user="lee") for name in ("now", "later")]
        await shop.dana.approve(approved.unsettled[0].id)
        await eventually(lambda: shop.who_did("paid-now"))
        neglected = {(await shop.app.run(shop.payment(f"n{n}", soon=True), user="lee")).id for n in range(20)}
        await shop.dana.switch_off("commands")
        await shop.dana.approve(switched.unsettled[0].id)

        def told():
            return {event["data"]["run_id"] for event in web.events("hook") if event["type"] == "approval.expired"}

        await eventually(lambda: told() == neglected)
        assert {item.run_id for item in await shop.dana.status() if item.kind == "expired"} == neglected
        assert (len(shop.who_did("busy")), shop.who_did("paid-later")) == (PLACES, [])
        await shop.dana.switch_on("commands")
        await eventually(lambda: shop.who_did("paid-later"))

        for info in (queued[0], at_work[0]):
            assert (await shop.dana.cancel(info.id)).status == "cancelled"
        await eventually(lambda: len(shop.who_did("busy")) == PLACES + 1)
        await shop.app.start(job)

        shop.open_gate("go")
        await shop.all_complete(PLACES + QUEUE - 2 + 1 + 2)
        assert sorted(name for name, _ in shop.notes() if name != "busy") == ["paid-later", "paid-now"]
