"""Races and kills, with real processes."""

import os
import subprocess
import sys

import pytest

from handrail import HandrailError
from tests.support.flows import settled, skip_time
from tests.support.refunds import Refunds
from tests.support.services import ROOT

pytestmark = pytest.mark.slow

# Opens the app, says so, and decides the moment that it is told to.
DECIDER = """
import asyncio, sys
from tests.support.refund_app import app

async def main(verb, approval, user):
    async with app:
        print("ready", flush=True)
        sys.stdin.readline()
        try:
            print((await getattr(app.operator(user), verb)(approval)).message, flush=True)
        except Exception as error:
            print(error)
        await app.work(until_idle=True)

asyncio.run(main(*sys.argv[1:]))
"""

# Opens the app, says so, and asks for the same refund as its twin the moment that it is told to.
REQUESTER = """
import asyncio, sys
from tests.support.refund_app import app, refunds

async def main():
    async with app:
        print("ready", flush=True)
        sys.stdin.readline()
        print((await refunds.request(50)).id)

asyncio.run(main())
"""

# Sends what is approved. Once the provider has paid it says so, and loses the reply when it is told to.
SENDER = """
import asyncio, sys
from tests.support.refund_app import app, refunds

async def lose_reply(call):
    print("paid", flush=True)
    await asyncio.to_thread(sys.stdin.readline)
    raise ConnectionError

async def main():
    refunds.after_paying = lose_reply
    async with app:
        await app.work(until_idle=True)

asyncio.run(main())
"""


def spawn(db, folder, *arguments, **variables):
    environment = os.environ | {"HANDRAIL_DB": db, "FOLDER": str(folder)} | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment, text=True, **pipes)


def release_together(processes):
    """What each prints, once all were ready and have been let go at the same moment."""
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * len(processes)
    for process in processes:
        print(file=process.stdin, flush=True)
    return [process.communicate()[0] for process in processes]


@pytest.mark.parametrize("second", ["approve", "reject"])
async def test_of_two_processes_that_decide_at_once_one_wins_and_the_other_is_told(db, tmp_path, second):
    async with Refunds(db, tmp_path) as shop:
        info = await shop.request()
        approval = info.unsettled[0].id
        deciders = [
            spawn(db, tmp_path, "-c", DECIDER, *words)
            for words in (("approve", approval, "dana"), (second, approval, "omar"))
        ]
        said = release_together(deciders)
        command = await shop.dana.command(approval)
        assert sum(f"{command.decided_by} already {command.decision}" in words for words in said) == 1
        assert len(shop.paid) == (command.decision == "approved")
        assert (await shop.app.get(info.id)).ended_at is not None


async def test_a_rejection_on_the_heels_of_another_processs_approval_is_told_and_changes_nothing(db, tmp_path):
    async with Refunds(db, tmp_path) as shop:
        info = await shop.request()
        approver = spawn(db, tmp_path, "-c", DECIDER, "approve", info.unsettled[0].id, "dana")
        print(file=approver.stdin, flush=True)
        assert [approver.stdout.readline()[:5] for _ in range(2)] == ["ready", "Appro"]
        with pytest.raises(HandrailError, match="dana already approved"):
            await shop.omar.reject(info.unsettled[0].id)
        approver.communicate()
        assert ((await settled(shop.app, info)).status, shop.paid) == ("completed", [("p1", 250)])


async def test_two_processes_that_use_one_business_key_at_once_share_one_effect(db, tmp_path):
    async with Refunds(db, tmp_path) as shop:
        run_ids = release_together([spawn(db, tmp_path, "-c", REQUESTER) for _ in range(2)])
        await shop.app.work(until_idle=True)
        first, second = [await shop.app.get(run_id.strip()) for run_id in run_ids]
        assert (first.status, first.result, shop.paid) == ("completed", second.result, [("p1", 50)])
        assert first.id != second.id


async def test_a_run_is_cancelled_while_another_process_is_sending_and_its_command_is_still_reconciled(db, tmp_path):
    async with Refunds(db, tmp_path) as shop:
        info, sender = await shop.approved(), spawn(db, tmp_path, "-c", SENDER)
        assert sender.stdout.readline() == "paid\n"
        assert [command.status for command in (await shop.omar.cancel(info.id)).unsettled] == ["sending"]
        sender.communicate("\n")
        skip_time(shop.app, 10)
        assert ((await settled(shop.app, info)).status, shop.paid) == ("cancelled", [("p1", 250)])
        assert [command.status for command in (await shop.dana.show(info.id)).commands] == ["succeeded"]


@pytest.mark.parametrize(
    ("moment", "status", "payments"), [("after_paying", "completed", 1), ("before_paying", "failed", 0)]
)
async def test_a_process_killed_around_the_call_leaves_an_unknown_that_is_reconciled(
    db, tmp_path, moment, status, payments
):
    async with Refunds(db, tmp_path) as shop:
        info = await shop.approved()
        worker = spawn(db, tmp_path, "-m", "handrail", "worker", "--app", "tests.support.refund_app", DIE=moment)
        worker.communicate()
        assert worker.returncode == -9
        skip_time(shop.app, 20)
        assert [item.kind for item in await shop.dana.status()] == ["unknown"]
        expected = "completed" if payments else "reconciliation_required"
        assert (await settled(shop.app, info)).status == expected
        skip_time(shop.app, 700)
        assert ((await settled(shop.app, info)).status, len(shop.paid)) == (status, payments)
