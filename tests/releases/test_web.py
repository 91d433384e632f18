"""The console's page and the API's routes."""

import pytest

from handrail.web import service
from tests.web.clients import Client, problem

pytestmark = pytest.mark.slow
NAME = "<b>new</b>"


async def test_a_tenant_sees_its_own_side_of_a_rollout_and_can_leave_the_canary(shop):
    await shop.release(NAME, "new")
    await shop.ops.add_release("worded", prompts={"echo/say": "A trade secret."})
    shop.scenario("vital", critical=True, result="old vital")
    await shop.app.operator("dana", tenant="north").evaluate(NAME, shop.folder)
    await shop.ops.canary(NAME, tenants=["north", "south"])
    for tenant in ("north", "south", "south"):
        await shop.app.run(shop.echo("x"), tenant=tenant)
    served = service(shop.app)
    async with Client(served) as north, Client(served) as south:
        await north.become(shop.app, "kim", "operator", tenant="north")
        await south.become(shop.app, "lee", "viewer", tenant="south")
        html = (await north.get("/releases")).text
        assert "Canary: &lt;b&gt;new&lt;/b&gt;" in html
        assert "Critical, and not perfect: vital." in html
        assert "south" not in html
        assert (await north.get("/v1/rollout")).json()["canary"]["runs"] == 1
        assert (await south.get("/v1/evaluations")).json() == []
        assert "secret" not in (await south.get("/v1/releases")).text
        problem(await south.post("/v1/rollout/rollback", json={}), 403)

        await north.submit("/releases/rollback", {"reason": "too terse"})
        assert (await north.get("/v1/rollout")).json()["canary"] is None
        assert (await south.get("/v1/rollout")).json()["canary"]["runs"] == 2
    last = (await shop.moves("north"))[-1]
    assert (last.action, last.actor, last.details["reason"]) == ("release.rolled_back", "kim", "too terse")
