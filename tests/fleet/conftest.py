import pytest

from tests.fleet.processes import Processes


@pytest.fixture
def workers(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    """`make test` meets PostgreSQL in the conformance suite, and leaves the rest of it to CI."""
    return request.getfixturevalue(f"{request.param}_db")
