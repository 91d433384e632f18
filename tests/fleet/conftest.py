import pytest

from tests.fleet.processes import Processes


@pytest.fixture
def workers(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
