"""Which release a run gets, and what the release changes."""

from decimal import Decimal

import pytest

from handrail import Budget, HandrailError, Run
from tests.releases.shop import Shop, model


async def said(shop, **who):
    return (await shop.app.run(shop.echo("x"), **who)).result


async def test_a_canary_reaches_its_tenants_and_users_and_nobody_else(any_shop):
    shop = any_shop
    await shop.release("new", "new")
    await shop.ops.canary("new", tenants=["acme"], users=["Kim"])
    assert await said(shop, tenant="acme") == await said(shop, tenant="other", user="kim") == "new"
    assert await said(shop, tenant="other", user="lee") == "old x"
    standing = (await shop.ops.rollout()).canary
    assert (standing.runs, standing.current_runs) == (2, 1)


async def test_a_percentage_is_stable_and_a_larger_one_keeps_everyone_in(shop):
    await shop.release("new", "new")

    async def inside(percent):
        await shop.ops.canary("new", percent=percent)
        return {n for n in range(60) if (await shop.app.start(shop.echo("x"), user=f"u{n}")).release}

    quarter = await inside(25)
    assert 8 <= len(quarter) <= 22
    assert await inside(25) == quarter < await inside(60)


async def test_a_queued_run_its_children_and_its_retry_keep_their_release(shop):
    @shop.app.flow(budget=Budget(model_calls=1))
    async def parent(run: Run) -> list[str]:
        return [await run.delegate(shop.echo("a")), await run.ask("again", "Again.")]

    await shop.release("new", "new")
    await shop.ops.canary("new", percent=100)
    first = await shop.app.start(parent())
    await shop.ops.rollback()
    assert (await shop.ops.work_on(first.id)).status == "budget_exceeded"
    retry = await shop.ops.work_on((await shop.ops.retry(first.id, budget=Budget(model_calls=3))).id)
    assert (retry.release, retry.result) == ("new", ["new", "new"])
    assert await said(shop) == "old x"


async def test_a_scheduled_run_is_pinned(shop):
    @shop.app.flow(schedule="@hourly")
    async def hourly(run: Run) -> str:
        return await run.ask("say", "Say it.")

    await shop.release("new", "new")
    await shop.ops.promote("new", override="a test")
    await shop.app.work(until_idle=True)
    shop.app._runtime.db.skip_time(3600)
    await shop.app.work(until_idle=True)
    assert {(run.release, run.result) for run in await shop.ops.runs()} == {("new", "new")}


@pytest.mark.parametrize(
    ("target", "expected"),
    [("*", ["new", "own"]), ("two", ["new", "new"]), ("two/second", ["old ", "new"]), ("*/first", ["new", "own"])],
)
async def test_a_model_changes_for_the_default_a_flow_or_a_step(shop, target, expected):
    @shop.app.flow
    async def two(run: Run) -> list[str]:
        return [await run.ask("first", "One."), await run.ask("second", "Two.", model=model("own"))]

    shop.app.name_model("new", model("new"))
    await shop.ops.add_release("r", models={target: "new"})
    await shop.ops.promote("r", override="a test")
    assert (await shop.app.run(two())).result == [text.strip() for text in expected]


async def test_a_prompt_is_replaced_and_the_patterns_own_guide_is_kept(shop):
    @shop.app.flow
    async def triage(run: Run) -> str:
        return await run.route("desk", "Old words.", "x", options=["cards"])

    await shop.ops.add_release("r", prompts={"triage/desk": "New words."})
    await shop.ops.promote("r", override="a test")
    await shop.app.run(triage())
    instructions = shop.default.prompts[-1].instructions
    assert instructions.startswith("New words.\n\n")
    assert "Old" not in instructions
    assert "- cards" in instructions


async def test_a_flow_version_brings_its_own_budget(shop):
    @shop.app.flow(name="job", version="2", budget=Budget(cost=Decimal(2)))
    async def coming(run: Run, n: int, factor: int = 10) -> int:
        return n * factor

    @shop.app.flow(name="job", budget=Budget(cost=Decimal(1)))
    async def job(run: Run, n: int) -> int:
        return n

    await shop.ops.add_release("v2", versions={"job": "2"})
    await shop.ops.canary("v2", tenants=["acme"])
    runs = [await shop.app.run(job(3), tenant=tenant, key="k") for tenant in ("acme", "other")]
    assert [(run.version, run.result, run.budget.cost) for run in runs] == [("2", 30, 2), ("1", 3, 1)]
    await shop.ops.rollback()
    assert (await shop.app.run(job(3), tenant="acme", key="k")).id == runs[0].id


async def test_a_release_builds_on_the_current_one_and_never_changes(any_shop):
    ops = any_shop.ops
    await any_shop.release("new", "new")
    await ops.promote("new", override="a test")
    for _ in range(2):
        added = await ops.add_release("worded", prompts={"echo/say": "Speak."})
    assert (added.models, added.prompts) == ({"*": ("new",)}, {"echo/say": "Speak."})
    for name in ("worded", "base"):
        with pytest.raises(HandrailError, match="never changes"):
            await ops.add_release(name, prompts={"echo/say": "Shout."})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"models": {"ecko": "m"}}, "no flow 'ecko'"),
        ({"models": {"*": "nowhere:m"}}, "cannot be used"),
        ({"models": {"*": []}}, "A model's name"),
        ({"prompts": {"echo": "Speak."}}, "names no step"),
        ({"prompts": {"echo/say": "x" * 200_001}}, "200,000"),
        ({"versions": {"echo": "9"}}, "of version 9"),
        ({"based_on": "gone"}, "no release 'gone'"),
    ],
)
async def test_a_wrong_release_is_refused(shop, changes, words):
    with pytest.raises(HandrailError, match=words):
        await shop.ops.add_release("r", **changes)
    assert [release.name for release in await shop.ops.releases()] == ["base"]


async def test_another_app_on_the_same_database_is_untouched(shop, sqlite_db, tmp_path):
    await shop.release("new", "new")
    await shop.ops.promote("new", override="a test")
    other = Shop(sqlite_db, tmp_path)
    other.app._config = other.app._config.__class__(name="other", db=sqlite_db, models=(other.default,))
    async with other:
        assert await said(other) == "old x"
