"""The A2A examples run, and come through crashes unharmed."""

import asyncio
import runpy
import sys

import pytest

from handrail.a2a import http_app
from handrail.testing import crashtest
from tests.support.hosting import hosted, token_for, worker
from tests.support.services import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(ROOT / "examples/a2a_desk.py")


async def test_the_shop_delegates_to_the_desk(desk, monkeypatch):
    async with desk["app"] as app, worker(app), hosted(lambda url: http_app(app, url=url)) as url:
        monkeypatch.setenv("DESK_URL", url)
        monkeypatch.setenv("DESK_TOKEN", await token_for(app, "shop", "starter"))
        script = ROOT / "examples/a2a_partner.py"
        shop = await asyncio.create_subprocess_exec(sys.executable, script, stdout=asyncio.subprocess.PIPE)
        assert (await shop.communicate())[0] == b"Acme is accepted\n"


async def test_both_sides_survive_crashes(desk):
    assert (await crashtest(desk["app"], desk["screen"]("Acme"))).passed
    shop = runpy.run_path(ROOT / "examples/a2a_partner.py")
    given = {"desk_send": {"id": "t", "state": "working"}, "desk_check": {"id": "t", "state": "completed"}}
    report = await crashtest(shop["app"], shop["onboard"]("Acme"), given=given)
    assert report.passed and report.commands == ("desk_send",), report
