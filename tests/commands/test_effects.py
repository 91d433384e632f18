"""A command has one effect, and one that may have left is never called failed."""

import asyncio
import threading
from datetime import timedelta
from decimal import Decimal

import pytest
from sqlalchemy import text

from handrail import App, Approval, Budget, Call, Declined, Denied, HandrailError, Run
from tests.support.flows import eventually, everything_stored, settled, skip_time, sql
from tests.support.refunds import Refunds


def raising(error):
    async def hook(call):
        raise error

    return hook


async def test_a_dropped_reply_is_reconciled_to_one_effect_though_the_provider_ignores_keys(db, tmp_path):
    async with Refunds(db, tmp_path, drop_replies=True) as shop:
        info = await shop.request(50)
        assert (info.status, info.unsettled[0].status) == ("reconciliation_required", "unknown")
        skip_time(shop.app, 10)
        done = await settled(shop.app, info)
        assert (done.status, shop.paid) == ("completed", [("p1", 50)])
        assert (await shop.dana.command(info.unsettled[0].id)).provider_id == done.result


async def test_not_found_counts_only_after_the_window_for_the_reconciler_and_for_people(db, tmp_path):
    async with Refunds(db, tmp_path) as shop:
        shop.before_paying = raising(TimeoutError())
        info = await shop.request(50)
        command = info.unsettled[0].id
        skip_time(shop.app, 620)  # past settles_within, but not past send_by + settles_within
        assert (await settled(shop.app, info)).status == "reconciliation_required"
        with pytest.raises(HandrailError, match="may still show up"):
            await shop.dana.settle(command, done=False, evidence="looked")
        skip_time(shop.app, 30)
        with pytest.raises(HandrailError, match="attempt 7"):
            await shop.dana.settle(command, done=False, evidence="looked", attempt=7)
        assert [entry.actor for entry in await shop.dana.audit(action="command.settle_refused")] == ["dana", "dana"]
        assert (await settled(shop.app, info)).stop.reason == "declined"
        shop.before_paying = shop.after_paying
        assert (await settled(shop.app, await shop.dana.retry(info.id))).status == "completed"
        with pytest.raises(HandrailError, match="under another budget"):
            await shop.dana.retry(info.id, budget=Budget(tool_calls=500))
        assert shop.paid == [("p1", 50)]


@pytest.mark.parametrize("declared", [{}, {"return": None}])
@pytest.mark.parametrize(
    ("answer", "status"),
    [(True, "succeeded"), (False, "declined"), (None, "declined"), ([], "unknown"), (0, "unknown")],
)
async def test_an_empty_lookup_never_passes_for_a_success(sqlite_db, declared, answer, status):
    app = App("t", db=sqlite_db)

    async def mail():
        raise TimeoutError

    mail.__annotations__ = declared
    mail = app.command(mail)
    mail.reconcile(lambda: answer)

    @app.flow
    async def job(run: Run) -> None:
        await mail()

    async with app:
        (command,) = (await app.run(job())).unsettled
        skip_time(app, 700)
        assert (await app.operator().reconcile(command.id)).status == status


@pytest.mark.parametrize(
    ("answer", "status", "result"), [("m1", "succeeded", "m1"), (True, "succeeded", None), (False, "declined", None)]
)
async def test_a_command_that_may_return_nothing_can_be_found_without_a_result(sqlite_db, answer, status, result):
    app = App("t", db=sqlite_db)

    @app.command
    async def mail() -> str | None:
        raise TimeoutError

    mail.reconcile(lambda: answer)

    @app.flow
    async def job(run: Run) -> None:
        await mail()

    async with app:
        (command,) = (await app.run(job())).unsettled
        skip_time(app, 700)
        command = await app.operator().reconcile(command.id)
    assert (command.status, command.result) == (status, result)


async def test_the_operator_sees_what_the_last_lookup_said_and_the_audit_has_each_answer_once(shop):
    shop.before_paying = raising(TimeoutError())
    (command,) = (await shop.request(50)).unsettled
    for _ in range(3):
        asked = await shop.dana.reconcile(command.id)
    assert asked.reason == "TimeoutError; since then, the last lookup did not find it"
    shop.refund.reconcile(raising(KeyError("token")))
    await shop.dana.reconcile(command.id)
    (item,) = await shop.dana.status()
    assert "(TimeoutError; since then, the last lookup failed: KeyError: 'token')" in item.message
    assert len(await shop.dana.audit(action="command.looked_up")) == 2


async def test_without_a_reconciler_a_person_settles_with_evidence(db, tmp_path):
    async with Refunds(db, tmp_path, drop_replies=True, reconciler=False) as shop:
        info = await shop.request(50)
        skip_time(shop.app, 86_400)
        assert (await settled(shop.app, info)).status == "reconciliation_required"
        (command,) = await shop.dana.unknown()
        for evidence, complaint in [(" ", "evidence"), ("statement line 7", "--result")]:
            with pytest.raises(HandrailError, match=complaint):
                await shop.dana.settle(command.id, done=True, evidence=evidence)
        await shop.dana.settle(command.id, done=True, evidence="statement line 7", result="re_7")
        assert ((await settled(shop.app, info)).result, len(shop.paid)) == ("re_7", 1)


@pytest.mark.parametrize("once", [["payment"], []])
async def test_a_retry_after_a_timeout_and_a_cancel_has_one_effect(db, tmp_path, once):
    async with Refunds(db, tmp_path, timeout=timedelta(seconds=1), once=once) as shop:
        shop.after_paying = lambda call: asyncio.Event().wait()
        info = await shop.request(50)
        cancelled = await shop.dana.cancel(info.id)
        assert [command.status for command in cancelled.unsettled] == ["unknown"]
        retried = await shop.dana.retry(info.id)
        await shop.app.work(until_idle=True)
        skip_time(shop.app, 10)
        assert ((await settled(shop.app, retried)).status, shop.paid) == ("completed", [("p1", 50)])


async def test_runs_that_share_a_business_key_share_one_effect(db, tmp_path):
    async with Refunds(db, tmp_path) as shop, Refunds(db, tmp_path) as elsewhere:
        amounts = [(shop, "50"), (elsewhere, "50.00"), (shop, "5E+1"), (elsewhere, "50")]
        infos = await asyncio.gather(*(place.request(amount) for place, amount in amounts))
        assert len({(await settled(shop.app, info)).result for info in infos}) == 1
        assert (await shop.request(60)).stop.reason == "key_conflict"
        await shop.app.run(shop.job("p1", Decimal(70)), tenant="other")
        assert shop.paid == [("p1", 50), ("p1", 70)]


async def test_a_command_in_flight_outlives_its_cancelled_run(db, tmp_path):
    async with Refunds(db, tmp_path, drop_replies=True) as shop:
        shop.before_paying = lambda call: shop.dana.cancel(call.run_id)
        info = await shop.request(50)
        await eventually(shop.dana.unknown)
        assert [(item.kind, item.run_id) for item in await shop.dana.status()] == [("unknown", info.id)]
        skip_time(shop.app, 10)
        assert (await settled(shop.app, info)).status == "cancelled"
        assert [command.status for command in (await shop.dana.show(info.id)).commands] == ["succeeded"]


async def test_declined_frees_the_key(db, tmp_path):
    async with Refunds(db, tmp_path) as shop:
        shop.before_paying = raising(Declined("card closed"))
        assert "card closed" in (await shop.request(50)).stop.message
        shop.before_paying = shop.after_paying
        assert ((await shop.request(40)).status, shop.paid) == ("completed", [("p1", 40)])


async def test_an_idempotent_command_is_resent_under_its_key_and_a_later_refusal_proves_nothing(db, tmp_path):
    async with Refunds(db, tmp_path, honour_keys=True, drop_replies=True, reconciler=False, idempotent=True) as shop:
        info = await shop.request(50)
        shop.before_paying = raising(Declined("duplicate"))
        skip_time(shop.app, 10)
        info = await settled(shop.app, info)
        assert (info.status, info.unsettled[0].attempt) == ("reconciliation_required", 2)
        shop.before_paying = shop.after_paying
        skip_time(shop.app, 30)
        assert ((await settled(shop.app, info)).status, shop.paid) == ("completed", [("p1", 50)])


async def test_a_cancelled_runs_idempotent_command_is_resent_only_once_a_retry_waits_for_it(db, tmp_path):
    async with Refunds(db, tmp_path, honour_keys=True, reconciler=False, idempotent=True) as shop:
        shop.before_paying = raising(TimeoutError())
        info = await shop.request(50)
        await shop.dana.cancel(info.id)
        shop.before_paying = shop.after_paying
        skip_time(shop.app, 10)
        (command,) = (await settled(shop.app, info)).unsettled
        assert (command.status, command.attempt, shop.paid) == ("unknown", 1, [])
        assert "it cannot be sent again: its run has stopped" in (await shop.dana.status())[0].message
        retried = await settled(shop.app, await shop.dana.retry(info.id))
        assert (retried.status, shop.paid) == ("completed", [("p1", 50)])


async def test_a_late_success_from_a_timed_out_thread_contradicts_not_done(db):
    app, release = App("t", db=db), threading.Event()

    @app.command(timeout=timedelta(seconds=0.5), once=["payment"])
    def pay(payment: str) -> str:
        release.wait(120)
        return "re_1"

    @app.flow
    async def job(run: Run) -> str:
        return await pay("p1")

    async with app:
        info, dana = await app.run(job()), app.operator("dana")
        skip_time(app, 700)
        await dana.settle(info.unsettled[0].id, done=False, evidence="not in the portal")
        assert (await settled(app, info)).stop.reason == "declined"
        release.set()
        assert [item.kind for item in await eventually(dana.status)] == ["contradiction"]
        assert (await app.run(job())).usage.tool_calls == 0  # the key is taken again, so nothing is sent
        await dana.settle(info.unsettled[0].id, done=True, evidence="seen")
        assert await dana.status() == []


@pytest.mark.parametrize("ending", ["return", "raise", "commit", "bad sql"])
async def test_a_local_command_commits_with_its_record_or_not_at_all(db, ending):
    app = App("t", db=db)

    @app.command(local=True)
    def book(call: Call, amount: int) -> None:
        call.connection.execute(text("INSERT INTO ledger VALUES (:amount)"), {"amount": amount})
        if ending == "raise":
            raise ValueError("overdrawn")
        if ending == "commit":
            call.connection.commit()
        if ending == "bad sql":
            call.connection.execute(text("SELECT * FROM missing"))

    @app.flow
    async def job(run: Run) -> None:
        await book(5)

    async with app:
        await sql(app, "CREATE TABLE ledger (amount integer)")
        info = await app.run(job())
        rows = await app._runtime.db.read(lambda tx: tx.sql("SELECT amount FROM ledger").fetchall())
        emitted = "command.committed" in await everything_stored(app)
    expected = ("completed", [(5,)], True) if ending == "return" else ("failed", [], False)
    assert (info.status, rows, emitted) == expected
    assert ending == "return" or info.stop.reason == "declined"


@pytest.mark.parametrize("once", [["seat"], []])
async def test_a_compensation_is_a_command_of_its_own_linked_to_what_it_undoes(db, once):
    app = App("t", db=db)

    @app.command(once=once)
    async def book(seat: str) -> None: ...

    @app.command(compensates=book)
    async def unbook(seat: str) -> None: ...

    @app.flow
    async def job(run: Run) -> None:
        await run.gather(book("1a"), book("1b"))
        await unbook("1a")
        with pytest.raises(Denied, match="nothing to undo"):
            await unbook("9z")

    async with app:
        info = await app.run(job())
        commands = {(c.command, c.arguments["seat"]): c for c in (await app.operator().show(info.id)).commands}
    assert (info.status, len(commands)) == ("completed", 3)
    assert commands["unbook", "1a"].compensates == commands["book", "1a"].id


async def test_an_edit_cannot_turn_a_compensation_on_something_else(db):
    app = App("t", db=db)

    @app.command(once=["seat"])
    async def book(seat: str) -> None: ...

    @app.command(compensates=book, approval=Approval())
    async def unbook(seat: str, fee: int) -> None: ...

    @app.flow
    async def job(run: Run) -> None:
        await book("1a")
        await unbook("1a", 10)

    async with app:
        (proposal,), dana = (await app.run(job())).unsettled, app.operator("dana")
        await dana.add_user("dana", roles=["approver"])
        with pytest.raises(HandrailError, match="cannot change seat"):
            await dana.approve(proposal.id, edit={"seat": "9z"})
        assert (await dana.approve(proposal.id, edit={"fee": 0})).approval.compensates == proposal.compensates
