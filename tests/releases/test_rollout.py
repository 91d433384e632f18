"""Promotion, rollback, and who may do either."""

from decimal import Decimal

import pytest

from handrail import HandrailError
from tests.releases.shop import careful


async def test_promotion_needs_the_latest_evaluation_against_the_current_release_to_have_passed(any_shop):
    shop, ops = any_shop, any_shop.ops
    await shop.release("same", careful)
    await shop.release("twin", careful)
    shop.scenario("a", result="old a")
    with pytest.raises(HandrailError, match="is missing"):
        await ops.promote("same")
    await shop.evaluate("same")
    with pytest.raises(HandrailError, match="is inconclusive"):
        await ops.promote("same")
    for name in ("same", "twin"):
        report = await shop.evaluate(name, margin=100)
    assert (await ops.evaluations())[0] == report
    assert (await ops.promote("same")).current == "same"
    with pytest.raises(HandrailError, match="against same is missing"):
        await ops.promote("twin")


async def test_an_override_is_audited_and_rollbacks_undo_promotions_in_turn(any_shop):
    ops = any_shop.ops
    for name in ("a", "b"):
        await any_shop.release(name, name)
        await ops.promote(name, override="the provider retires the old model")
    assert (await ops.rollback("b")).current == "a"
    with pytest.raises(HandrailError, match="would now withdraw a, not b"):
        await ops.rollback("b")
    assert (await ops.rollback()).current == "base"
    with pytest.raises(HandrailError, match="nothing to roll back"):
        await ops.rollback()
    with pytest.raises(HandrailError, match="needs a reason"):
        await ops.promote("a", override=" ")
    moves = await any_shop.moves()
    assert [row.action for row in moves] == ["release.overridden"] * 2 + ["release.rolled_back"] * 2
    assert (moves[0].actor, moves[0].details["reason"]) == ("dana", "the provider retires the old model")


async def test_one_tenant_leaves_a_percentage_and_stays_out_when_it_grows(shop):
    await shop.release("new", "new")
    await shop.ops.canary("new", percent=50)
    acme = shop.app.operator("kim", tenant="acme")
    assert (await acme.rollback()).canary is None
    await shop.ops.canary("new", percent=100)
    assert [(await shop.app.start(shop.echo("x"), tenant=t)).release for t in ("acme", "other")] == [None, "new"]
    with pytest.raises(HandrailError, match="whole app"):
        await acme.promote("new", override="mine")


@pytest.mark.parametrize(
    ("reply", "threshold", "words"),
    [("", {"max_failures": 50}, "3 of 3 runs failed"), ("new", {"max_cost": Decimal("0.001")}, "$0.0012 each")],
)
async def test_workers_roll_back_a_canary_past_its_threshold(any_shop, reply, threshold, words):
    shop = any_shop
    await shop.release("new", reply, usage=(1000, 100))
    await shop.ops.canary("new", percent=100, min_runs=3, **threshold)
    for expected in ("new", "new", "new", None):
        assert (await shop.app.run(shop.echo("x"))).release == expected
        await shop.app.work(until_idle=True)
    last = (await shop.moves())[-1]
    assert (last.action, last.actor) == ("release.rolled_back", "handrail")
    assert words in last.details["reason"]


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({}, "Say who"),
        ({"percent": 101}, "from 0 to 100"),
        ({"percent": float("nan")}, "from 0 to 100"),
        ({"tenants": "acme"}, "a list"),
        ({"users": ["u"] * 10_001}, "10,000"),
        ({"percent": 5, "min_runs": 1001}, "1,000"),
    ],
)
async def test_wrong_terms_are_refused(shop, terms, words):
    await shop.release("new", "new")
    with pytest.raises(HandrailError, match=words):
        await shop.ops.canary("new", **terms)
