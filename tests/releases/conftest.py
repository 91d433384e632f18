import pytest

from tests.releases.shop import Shop


@pytest.fixture
async def shop(sqlite_db, tmp_path):
    async with Shop(sqlite_db, tmp_path) as opened:
        yield opened


@pytest.fixture
async def any_shop(db, tmp_path):
    """On each database."""
    async with Shop(db, tmp_path) as opened:
        yield opened
