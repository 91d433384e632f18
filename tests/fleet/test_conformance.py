"""One app behaves alike on SQLite, on PostgreSQL, and on Temporal with PostgreSQL."""

import asyncio
from dataclasses import replace

import pytest

from handrail import Run
from handrail.testing import ScriptedModel
from tests.fleet.shop import Shop
from tests.support.flows import eventually
from tests.support.temporal import temporal_address  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres", pytest.param("temporal", marks=pytest.mark.slow)])
def backend(request):
    """The database, and Temporal's address if it is used."""
    db = request.getfixturevalue("sqlite_db" if request.param == "sqlite" else "postgres_db")
    return db, request.getfixturevalue("temporal_address") if request.param == "temporal" else None


@pytest.fixture
async def shop(backend, tmp_path):
    """The test's own app. A second one, with connections of its own, is the worker."""
    db, address = backend
    async with Shop(db, tmp_path) as shop, Shop(db, tmp_path, model=ScriptedModel(lambda prompt: "yes")) as serving:
        serving.app._runtime.config = replace(serving.app._runtime.config, longest_pause=0.1)
        stop = asyncio.Event()
        worker = asyncio.create_task(work(serving.app, address, stop))
        yield shop
        shop.open_gate("go")
        stop.set()
        await worker


async def work(app, address, stop):
    if address is None:
        return await app.work(concurrency=8, stop=stop)
    from temporalio.client import Client

    from handrail import temporal

    return await temporal.work(app, await Client.connect(address), concurrency=8, stop=stop)


async def test_each_step_of_many_runs_is_executed_once_and_a_key_gives_one_run(shop):
    started = await asyncio.gather(*(shop.app.start(shop.tour(f"t{n % 12}"), key=f"k{n % 12}") for n in range(24)))
    await shop.all_complete(12)
    assert len({info.id for info in started}) == 12
    assert sorted(name for name, _ in shop.notes()) == sorted(f"t{n}-{step}" for n in range(12) for step in (1, 2, 3))


async def test_an_approved_command_is_sent_once_and_a_rejected_or_expired_one_never(shop):
    jobs = [shop.payment("yes"), shop.payment("no"), shop.payment("late", soon=True)]
    yes, no, late = [await shop.app.start(job, user="lee") for job in jobs]
    await shop.dana.approve((await shop.reaches(yes, "approval_required")).unsettled[0].id)
    await shop.dana.reject((await shop.reaches(no, "approval_required")).unsettled[0].id)
    assert (await shop.reaches(yes, "completed")).result == "receipt"
    assert [(await shop.reaches(info, "failed")).stop.reason for info in (no, late)] == ["rejected", "expired"]
    assert [name for name, _ in shop.notes()] == ["paid-yes"]


async def test_an_answer_a_timer_and_children_wake_their_runs(shop):
    asking, napping, parent = [
        await shop.app.start(job) for job in (shop.question(), shop.nap(0.7), shop.family(["a", "b"]))
    ]
    await shop.reaches(asking, "input_required")
    await shop.dana.answer(asking.id, "blue")
    assert (await shop.reaches(asking, "completed")).result == "blue"
    assert (await shop.reaches(napping, "completed")).result >= 0.69
    assert (await shop.reaches(parent, "completed")).result == 2


async def test_a_brake_keeps_the_partial_result_and_a_retry_goes_on_from_there(shop):
    braked = await shop.reaches(await shop.app.start(shop.chatter()), "budget_exceeded")
    assert (braked.stop.reason, braked.partial) == ("model_calls", {"turn": 2})
    assert (await shop.reaches(await shop.dana.retry(braked.id), "completed")).usage.model_calls == 1


async def test_a_cancelled_run_takes_no_further_step(shop):
    info = await shop.app.start(shop.tour("t", "go"))
    await eventually(lambda: shop.who_did("t-2"))
    await shop.dana.cancel(info.id)
    shop.open_gate("go")
    await shop.reaches(await shop.app.start(shop.nap(0.2)), "completed")
    assert ((await shop.app.get(info.id)).status, shop.who_did("t-3")) == ("cancelled", [])


async def test_a_switch_holds_a_run_until_it_is_on_again(shop):
    await shop.dana.switch_off("tool:visit")
    info = await shop.app.start(shop.tour("t"))
    await shop.reaches(info, "held")
    assert shop.notes() == []
    await shop.dana.switch_on("tool:visit")
    await shop.reaches(info, "completed")


async def test_a_capped_tenant_has_no_more_runs_at_work_and_others_pass_it(shop):
    await shop.app.operator("dana", tenant="small").set_limits(concurrency=2)
    for _ in range(6):
        await shop.app.start(shop.block("small", "go"), tenant="small")
    await eventually(lambda: len(shop.who_did("small")) >= 2)
    await shop.reaches(await shop.app.start(shop.nap(0.3)), "completed")
    assert len(shop.who_did("small")) == 2
    shop.open_gate("go")
    await shop.all_complete(7)


async def test_a_worker_leaves_alone_a_flow_that_it_does_not_know(shop):
    @shop.app.flow
    async def newer(run: Run) -> None: ...

    unknown = await shop.app.start(newer())
    await shop.reaches(await shop.app.start(shop.tour("t")), "completed")
    assert (await shop.app.get(unknown.id)).status == "created"
