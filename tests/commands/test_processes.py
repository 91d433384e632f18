"""Races and kills, with real processes."""

import os
import subprocess
import sys

import pytest

from tests.support.flows import settled, skip_time
from tests.support.refunds import Refunds
from tests.support.services import ROOT

# Opens the app, says so, and decides the moment that it is told to.
DECIDER = """
import asyncio, sys
from tests.support.refund_app import app

async def main(verb, approval, user):
    async with app:
        print("ready", flush=True)
        sys.stdin.readline()
        try:
            print((await getattr(app.operator(user), verb)(approval)).message)
        except Exception as error:
            print(error)
        await app.work(until_idle=True)

asyncio.run(main(*sys.argv[1:]))
"""


def spawn(db, folder, *arguments, **variables):
    environment = os.environ | {"HANDRAIL_DB": db, "FOLDER": str(folder)} | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment, text=True, **pipes)


@pytest.mark.parametrize("second", ["approve", "reject"])
async def test_of_two_processes_that_decide_at_once_one_wins_and_the_other_is_told(db, tmp_path, second):
    async with Refunds(db, tmp_path) as shop:
        info = await shop.request()
        approval = info.unsettled[0].id
        deciders = [
            spawn(db, tmp_path, "-c", DECIDER, *words)
            for words in (("approve", approval, "dana"), (second, approval, "omar"))
        ]
        assert [decider.stdout.readline() for decider in deciders] == ["ready\n"] * 2
        for decider in deciders:
            print(file=decider.stdin, flush=True)
        said = [decider.communicate()[0] for decider in deciders]
        command = await shop.dana.command(approval)
        assert sum(f"{command.decided_by} already {command.decision}" in words for words in said) == 1
        assert len(shop.paid) == (command.decision == "approved")
        assert (await shop.app.get(info.id)).ended_at is not None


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
