import pytest


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def db(request):
    """The patterns hold no SQL, so the quick suite leaves their PostgreSQL half to CI."""
    return request.getfixturevalue(f"{request.param}_db")
