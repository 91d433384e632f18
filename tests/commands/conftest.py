import pytest

from tests.support.refunds import Refunds


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    """As everywhere, but `make test` leaves PostgreSQL to the full suite."""
    return request.getfixturevalue(f"{request.param}_db")


@pytest.fixture
async def shop(db, tmp_path):
    async with Refunds(db, tmp_path) as refunds:
        yield refunds
