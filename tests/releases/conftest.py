import pytest

from tests.releases.shop import Shop


@pytest.fixture
async def shop(sqlite_db, tmp_path):
    async with Shop(sqlite_db, tmp_path) as opened:
        yield opened


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request):
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
async def any_shop(database, tmp_path):
    """On each database."""
    async with Shop(database, tmp_path) as opened:
        yield opened
