"""The refund job that the comparison shows: how short it is, what it guarantees, and that its types check."""

import re
import runpy
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest

from handrail import HandrailError, Price
from handrail.testing import ScriptedModel, Simulation
from tests.support.services import ROOT, tool

EXAMPLE = ROOT / "examples" / "refund.py"


@pytest.fixture
def job():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture
async def shop(job):
    async with Simulation(job.app, real=["refund"]) as simulation:
        for manager in ("dana", "lee"):
            await simulation.operator().add_user(manager, roles=["manager"])
        await simulation.operator().add_user("sam", roles=["support"])
        yield simulation


def amounts_paid(job):
    return [amount for _, amount in job.PAYOUTS]


def test_it_takes_at_most_45_lines_beside_its_business_functions():
    _, _, code = EXAMPLE.read_text().split('"""', 2)
    rest = re.sub(r"# The business functions begin.*# The business functions end\.", "", code, flags=re.DOTALL)
    assert len([line for line in rest.splitlines() if line.strip()]) < 45


async def test_a_small_refund_needs_no_approval(job, shop):
    info = await shop.run(job.claim("A-1", "Broken."), user="lee")
    assert (info.result, amounts_paid(job)) == ("payout-1", [40])


async def test_a_large_refund_needs_a_manager_who_did_not_ask_for_it_and_the_audit_tells(job, shop):
    info = await shop.run(job.claim("A-2", "Broken."), user="lee")
    (proposal,) = info.unsettled
    for user, why in [("lee", "request"), ("sam", "manager")]:
        with pytest.raises(HandrailError, match=why):
            await shop.operator(user).approve(proposal.id)
    assert ((await shop.finish(info.id)).status, amounts_paid(job)) == ("approval_required", [])

    await shop.operator("dana").approve(proposal.id)
    assert ((await shop.finish(info.id)).result, amounts_paid(job)) == ("payout-1", [250])

    entries = await shop.operator().audit(command_id=proposal.id)
    assert [(entry.actor, entry.action) for entry in entries if not entry.action.endswith("refused")] == [
        ("lee", "command.proposed"),
        ("dana", "approval.approved"),
        ("handrail", "command.sending"),
        ("handrail", "command.succeeded"),
    ]
    assert [report.ok for report in await shop.operator().verify_audit()] == [True]


async def test_a_proposal_expires_after_a_day(job, shop):
    info = await shop.run(job.claim("A-2", "Broken."), user="lee")
    await shop.skip(timedelta(hours=23))
    assert (await shop.finish(info.id)).status == "approval_required"
    await shop.skip(timedelta(hours=2))
    assert ((await shop.finish(info.id)).stop.reason, amounts_paid(job)) == ("expired", [])


async def test_a_second_claim_on_an_order_pays_nothing(job, shop):
    results = [(await shop.run(job.claim("A-1", text), user="lee")).result for text in ("Broken.", "Still broken.")]
    assert (results, amounts_paid(job)) == (["payout-1", "payout-1"], [40])


async def test_a_payout_whose_reply_is_lost_is_looked_up_and_not_paid_again(job, shop, monkeypatch):
    def pay_and_hang_up(reference, amount):
        job.pay(reference, amount)
        raise ConnectionError

    monkeypatch.setitem(job.main.__globals__, "pay", pay_and_hang_up)
    info = await shop.run(job.claim("A-1", "Broken."), user="lee")
    await shop.skip(timedelta(minutes=1))
    assert ((await shop.finish(info.id)).result, amounts_paid(job)) == ("payout-1", [40])
    assert len(await shop.operator().audit(action="command.unknown")) == 1


async def test_the_four_checks_share_fifty_cents_and_those_that_finished_are_kept(job):
    fifteen_cents = ScriptedModel(lambda prompt: True, usage=(1, 30), price=Price(Decimal(0), Decimal(5000)))
    async with Simulation(job.app, model=fifteen_cents, real=["refund"]) as shop:
        info = await shop.run(job.claim("A-1", "Broken."), user="lee")
    assert (info.status, info.stop.reason, info.usage.cost) == ("budget_exceeded", "cost", Decimal("0.45"))
    assert (list(info.partial.values()), amounts_paid(job)) == ([True] * 3, [])


async def test_the_switch_holds_the_payment_until_it_is_on_again(job, shop):
    await shop.operator("dana").switch_off("commands", reason="Suspected fraud")
    info = await shop.run(job.claim("A-1", "Broken."), user="lee")
    assert (info.status, amounts_paid(job)) == ("held", [])
    await shop.operator("dana").switch_on("commands")
    assert ((await shop.finish(info.id)).result, amounts_paid(job)) == ("payout-1", [40])


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_its_types_check_and_a_wrong_argument_is_caught(checker, tmp_path):
    source = EXAMPLE.read_text()
    (tmp_path / "right.py").write_text(source)
    (tmp_path / "wrong.py").write_text(source.replace("refund(order, await order_total(order))", "refund(order, 1.5)"))
    if checker == "mypy":
        command = [sys.executable, "-m", "mypy", "--strict"]
    else:
        command = [tool("pyright", "pyright"), "--pythonpath", sys.executable]
    checked = subprocess.run([*command, "right.py", "wrong.py"], cwd=tmp_path, capture_output=True, text=True)
    assert re.findall(r"(\w+\.py):[\d: -]+error:", checked.stdout) == ["wrong.py"], checked.stdout + checked.stderr
