"""The backup and restore of docs/retention.md, with the databases' own tools."""

import sqlite3
import subprocess
from contextlib import closing

import pytest

from handrail import Call
from tests.support.flows import settled
from tests.support.refunds import Refunds

pytestmark = pytest.mark.slow


@pytest.fixture
def copy(request, db, tmp_path):
    """Backs up the live database, and returns where the backup has been restored."""

    def sqlite():
        with closing(sqlite3.connect(db)) as connection:
            connection.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
        return str(tmp_path / "backup.db")

    def postgres():
        tools, dump = request.getfixturevalue("postgres_binaries"), tmp_path / "handrail.dump"
        restored = request.getfixturevalue("shared_postgres").create_database()
        subprocess.run([tools / "pg_dump", "--format=custom", f"--file={dump}", db], check=True)
        subprocess.run([tools / "pg_restore", f"--dbname={restored}", dump], check=True)
        return restored

    return postgres if db.startswith("postgresql") else sqlite


async def test_a_restore_verifies_shows_what_it_lost_and_resends_under_the_same_keys(db, tmp_path, copy):
    async with Refunds(db, tmp_path, honour_keys=True) as live:
        approved = await live.approved()
        await live.dana.switch_off("commands")
        await live.app.work(until_idle=True)
        await live.dana.switch_on("commands")
        restored = copy()
        await settled(live.app, approved)
        await live.request(5, "after the backup")
        await live.app.work(until_idle=True)
        (latest,) = await live.dana.verify_audit()
        payments = live.paid

    async with Refunds(restored, tmp_path, honour_keys=True) as shop:
        await shop.dana.switch_off("commands", reason="restored")
        assert [report.ok for report in await shop.dana.verify_audit()] == [True]
        assert [report.ok for report in await shop.dana.verify_audit(heads=[latest.head])] == [False]
        assert (await settled(shop.app, approved)).status == "held"
        await shop.dana.switch_on("commands")
        assert (await settled(shop.app, approved)).status == "completed"
        assert (await shop.request(5, "after the backup")).status == "completed"
        assert shop.paid == payments and len(payments) == 2


@pytest.mark.parametrize("cancelled", [True, False])
async def test_a_provider_that_ignores_keys_is_paid_again_unless_the_run_is_cancelled(db, tmp_path, copy, cancelled):
    async with Refunds(db, tmp_path) as live:
        approved = await live.approved()
        restored = copy()
        await settled(live.app, approved)

    async with Refunds(restored, tmp_path) as shop:
        await shop.dana.switch_off("commands", reason="restored")
        (held,) = (await settled(shop.app, approved)).unsettled
        assert shop.provider.find(held.key) is not None
        if cancelled:
            await shop.dana.cancel(approved.id, reason="paid before the restore")
        await shop.dana.switch_on("commands")
        await shop.app.work(until_idle=True)
        assert len(shop.paid) == (1 if cancelled else 2)


async def test_a_precondition_that_asks_the_provider_stops_whatever_was_sent_after_the_backup(db, tmp_path, copy):
    async with Refunds(db, tmp_path) as live:
        approved = await live.approved()
        restored = copy()
        await settled(live.app, approved)
        await live.request(5, "after the backup")

    shop = Refunds(restored, tmp_path)

    @shop.refund.precondition
    def not_paid_yet(call: Call) -> str | None:
        return "the provider already has it" if shop.provider.find(call.key) else None

    async with shop:
        for info in (await settled(shop.app, approved), await shop.request(5, "after the backup")):
            assert "the provider already has it" in info.stop.message
        assert (await shop.request(5, "new")).status == "completed"
        assert [payment for payment, _ in shop.paid] == ["p1", "after the backup", "new"]
