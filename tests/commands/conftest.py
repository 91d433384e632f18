import pytest

from tests.support.refunds import Refunds


@pytest.fixture
async def shop(db, tmp_path):
    async with Refunds(db, tmp_path) as refunds:
        yield refunds
