"""Tenants share the workers fairly, under their caps, queues, allowances and budget rules."""

import asyncio
from collections import Counter
from datetime import timedelta
from decimal import Decimal

import pytest

from handrail import App, Approval, Budget, HandrailError, Overloaded, Price, Run
from handrail.testing import ScriptedModel
from tests.fleet.shop import Shop, working
from tests.support.flows import eventually, settled, skip_time

DAY = 86_400


async def test_tenants_take_turns_whoever_queued_first(db, tmp_path):
    async with Shop(db, tmp_path) as shop:
        for tenant, count in {"a": 6, "b": 2, "c": 2}.items():
            for _ in range(count):
                await shop.app.start(shop.block(tenant, ""), tenant=tenant)
        await shop.app.work(until_idle=True, concurrency=1)
    assert "".join(name for name, _ in shop.notes()) == "abcabcaaaa"


async def test_a_pool_is_shared_equally_and_what_one_tenant_leaves_goes_to_the_rest(db, tmp_path):
    async with Shop(db, tmp_path) as shop:
        for tenant, count in {"a": 9, "b": 9, "c": 1}.items():
            for _ in range(count):
                await shop.app.start(shop.block(tenant, "go"), tenant=tenant)
        async with working(shop.app, concurrency=7):
            await eventually(lambda: len(shop.notes()) >= 7)
            assert Counter(name for name, _ in shop.notes()) == {"a": 3, "b": 3, "c": 1}


async def test_a_cap_holds_over_all_workers_and_can_be_lifted_while_they_work(db, tmp_path):
    async with Shop(db, tmp_path) as shop, Shop(db, tmp_path) as second, Shop(db, tmp_path) as third:
        acme = shop.app.operator("dana", tenant="acme")
        await acme.set_limits(concurrency=3)
        for _ in range(8):
            await acme.start(shop.block("acme", "go"))
        async with working(shop.app), working(second.app), working(third.app):
            await eventually(lambda: len(shop.notes()) >= 3)
            await shop.reaches(await shop.app.start(shop.nap(0.2)), "completed")
            assert [(tenant.running, tenant.queued) for tenant in await acme.tenants()] == [(3, 5)]
            await acme.set_limits(concurrency=None)
            await eventually(lambda: len(shop.notes()) == 8)


async def test_a_waiting_run_takes_no_place_under_the_cap(db, tmp_path):
    async with Shop(db, tmp_path) as shop:
        await shop.dana.set_limits(concurrency=1)
        await shop.app.start(shop.question())
        assert (await settled(shop.app, await shop.app.start(shop.family(["a", "b"])))).result == 2


@pytest.mark.parametrize("bound", [5, 100])
async def test_racing_starts_fill_a_queue_exactly_and_the_refused_get_different_retry_times(db, tmp_path, bound):
    async with Shop(db, tmp_path) as shop, Shop(db, tmp_path) as other:
        await shop.dana.set_limits(queue=bound)
        starts = (one.app.start(one.question()) for _ in range(bound // 2 + 10) for one in (shop, other))
        refused = [one for one in await asyncio.gather(*starts, return_exceptions=True) if isinstance(one, Exception)]
        assert [tenant.queued for tenant in await shop.dana.tenants()] == [bound]
        assert all(isinstance(error, Overloaded) and 2 <= error.retry_after <= 10 for error in refused)
        assert len({error.retry_after for error in refused}) > 5


async def test_a_full_queue_still_finds_a_key_and_has_room_once_a_run_leaves(db, tmp_path):
    async with Shop(db, tmp_path) as shop:
        await shop.dana.set_limits(queue=1)
        first = await shop.app.start(shop.question(), key="first")
        with pytest.raises(Overloaded, match=r"The queue of the tenant default is full \(its limit is 1\)"):
            await shop.app.start(shop.question(), key="second")
        assert (await shop.app.start(shop.question(), key="first")).id == first.id
        await shop.app.start(shop.question(), tenant="other")
        await shop.dana.cancel(first.id)
        assert (await shop.app.start(shop.question(), key="second")).status == "created"


async def test_setting_one_limit_keeps_the_other_and_is_audited(sqlite_db):
    async with App("a", db=sqlite_db) as app:
        acme = app.operator("dana", tenant="acme")
        await acme.set_limits(concurrency=2)
        limits = await acme.set_limits(queue=7)
        assert (limits.concurrency, limits.queue) == (2, 7)
        assert (await acme.set_limits(concurrency=None, queue=None)).queue == 100_000
        assert await app.operator().tenants() == []
        assert [(row.action, row.actor) for row in await acme.audit()] == [("tenant.limited", "dana")] * 3


def talker(db, *, priced=True):
    """Each call writes 32 tokens, which cost $0.10."""
    calls = []

    async def answer(prompt):
        calls.append(prompt)
        await asyncio.sleep(0.005)
        return "yes"

    price = Price(input=Decimal(0), output=Decimal(3125)) if priced else None
    app = App("talk", db=db, model=ScriptedModel(answer, usage=(0, 32), price=price))

    @app.flow
    async def talk(run: Run) -> str:
        return await run.ask("say", "Yes?", max_output_tokens=32)

    return app, talk, calls


async def test_twenty_runs_on_two_workers_share_a_tenants_allowance_for_five_calls(db):
    (app, talk, calls), (second, _, more_calls) = talker(db), talker(db)
    async with app, second:
        acme = app.operator("dana", tenant="acme")
        await acme.set_allowance(per="day", cost=Decimal("0.50"))
        for _ in range(20):
            await acme.start(talk())
        await asyncio.gather(*(one.work(until_idle=True, concurrency=10) for one in (app, second)))
        stopped = await acme.runs(status="budget_exceeded")
        assert (len(calls + more_calls), len(stopped), stopped[0].stop.reason) == (5, 15, "cost")
        assert "the daily allowance of the tenant acme" in stopped[0].stop.message
        ((allowance,),) = [tenant.allowances for tenant in await acme.tenants()]
        assert (allowance.spent_cost, allowance.spent_tokens) == (Decimal("0.50"), 160)
        assert (await app.run(talk(), tenant="other")).status == "completed"


async def test_a_users_allowance_binds_only_that_user_and_counts_towards_the_tenants(db):
    app, talk, _ = talker(db)
    async with app:
        await app.operator("dana").set_allowance(per="month", cost=Decimal("0.30"))
        await app.operator("dana").set_allowance(per="day", cost=Decimal("0.10"), user="Lee")
        stops = [(await app.run(talk(), user=user)).stop for user in ("lee", "LEE", "kim", "kim", "kim")]
        assert [stop is None for stop in stops] == [True, False, True, True, False]
        assert "the daily allowance of lee" in stops[1].message
        assert "the monthly allowance of the tenant default" in stops[4].message


async def test_an_allowance_of_tokens_is_never_passed(db):
    app, talk, calls = talker(db, priced=False)
    async with app:
        await app.operator("dana").set_allowance(per="day", tokens=320)
        ended = await asyncio.gather(*(app.run(talk()) for _ in range(12)))
        assert 1 <= len(calls) <= 10
        assert {info.stop and info.stop.reason for info in ended} == {None, "tokens"}


@pytest.mark.parametrize(("per", "days"), [("day", 1), ("month", 31)])
async def test_a_stopped_run_can_be_retried_in_the_next_period(db, per, days):
    app, talk, _ = talker(db)
    async with app:
        await app.operator("dana").set_allowance(per=per, cost=Decimal("0.10"))
        await app.run(talk())
        stopped = await app.run(talk())
        assert stopped.status == "budget_exceeded"
        skip_time(app, days * DAY)
        assert (await settled(app, await app.operator().retry(stopped.id))).status == "completed"


async def test_raising_an_allowance_keeps_what_was_spent_and_no_amount_removes_it(sqlite_db):
    app, talk, _ = talker(sqlite_db)
    async with app:
        dana = app.operator("dana")
        await dana.set_allowance(per="day", cost=Decimal("0.10"))
        await app.run(talk())
        await dana.set_allowance(per="day", cost=Decimal("0.20"))
        assert [(await app.run(talk())).status for _ in range(2)] == ["completed", "budget_exceeded"]
        assert (await dana.set_allowance(per="day")).allowances == ()
        assert (await app.run(talk())).status == "completed"


async def test_an_allowance_of_money_refuses_a_model_with_no_price(sqlite_db):
    app, talk, calls = talker(sqlite_db, priced=False)
    async with app:
        await app.operator("dana").set_allowance(per="day", cost=Decimal(5))
        info = await app.run(talk())
        assert (info.status, calls) == ("failed", [])
        assert "price" in info.stop.message


async def test_budget_rules_vary_by_tenant_user_environment_and_flow_and_the_strictest_wins(sqlite_db):
    app = App("a", db=sqlite_db, environment="staging")

    @app.budget
    def by_plan(tenant: str, flow: str) -> Budget | None:
        return Budget(model_calls=40, tool_calls=5) if (tenant, flow) == ("gold", "idle") else None

    @app.budget
    def by_person(user: str | None, environment: str) -> Budget | None:
        return Budget(model_calls=2) if (user, environment) == ("intern", "staging") else None

    @app.flow(budget=Budget(model_calls=10))
    async def idle(run: Run) -> None: ...

    async with app:
        who = [("free", "lee"), ("gold", "lee"), ("gold", "intern")]
        budgets = [(await app.start(idle(), tenant=tenant, user=user)).budget for tenant, user in who]
    assert [(budget.model_calls, budget.tool_calls) for budget in budgets] == [(10, 100), (40, 5), (2, 5)]


async def test_a_rule_on_risk_counts_only_tools_of_that_risk(db):
    app, done = App("a", db=db), []

    @app.budget
    def careful(risk: str) -> Budget | None:
        return Budget(tool_calls=2) if risk == "high" else None

    @app.read
    async def peek(number: int) -> None:
        done.append("peek")

    @app.command(risk="high")
    async def wipe(number: int) -> None:
        done.append("wipe")

    @app.flow
    async def clean(run: Run) -> None:
        for number in range(5):
            await peek(number)
            await wipe(number)

    async with app:
        info = await app.run(clean())
    assert (info.stop.reason, Counter(done)) == ("tool_calls", {"peek": 3, "wipe": 2})


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ("set_limits", {"concurrency": 0}, "concurrency"),
        ("set_limits", {"queue": -1}, "queue"),
        ("set_limits", {"queue": 2.5}, "queue"),
        ("set_limits", {"queue": 10**9 + 1}, "at most 1,000,000,000"),
        ("set_allowance", {"per": "week", "tokens": 1}, "per day or per month"),
        ("set_allowance", {"per": "day", "cost": Decimal("NaN")}, "cost"),
        ("set_allowance", {"per": "day", "cost": Decimal(9_000_001)}, r"at most \$9,000,000"),
        ("set_allowance", {"per": "day", "tokens": 10**18 + 1}, "at most"),
        ("set_allowance", {"per": "day", "tokens": 1, "mode": "test"}, "not a mode"),
    ],
)
async def test_a_wrong_limit_is_refused_in_words_and_changes_nothing(sqlite_db, change, options, words):
    async with App("a", db=sqlite_db) as app:
        with pytest.raises(HandrailError, match=words):
            await getattr(app.operator("dana"), change)(**options)
        assert await app.operator().tenants() == []


async def test_the_largest_limits_fit_the_database(db):
    app, talk, _ = talker(db)
    async with app:
        await app.operator("dana").set_limits(concurrency=10**9, queue=10**9)
        await app.operator("dana").set_allowance(per="month", cost=Decimal(9_000_000), tokens=10**18)
        assert (await settled(app, await app.start(talk()))).status == "completed"


@pytest.mark.parametrize("approved", [True, False])
async def test_one_tenants_slow_commands_do_not_delay_anothers(db, approved):
    app, slow, go = App("a", db=db), [], asyncio.Event()

    @app.command(timeout=timedelta(minutes=5))
    async def export() -> None:
        slow.append(1)
        await go.wait()

    @app.command(approval=Approval(role="finance") if approved else None)
    async def pay() -> None: ...

    @app.flow
    async def exporting(run: Run) -> None:
        await run.gather(*(export() for _ in range(40)))

    @app.flow
    async def paying(run: Run) -> None:
        await pay()

    async with app, working(app):
        dana = app.operator("dana", tenant="quiet")
        await dana.add_user("dana", roles=["finance"])
        await app.start(exporting(), tenant="noisy")
        await eventually(lambda: len(slow) >= 32)
        await app.start(paying(), tenant="quiet")
        if approved:
            await dana.approve((await eventually(dana.approvals))[0].id)
        await eventually(lambda: dana.runs(status="completed"), 30)
        assert len(slow) == 32
        go.set()
