import pytest

from tests.cluster.fleet import Fleet


@pytest.fixture
def fleet(serve, stack, postgres_store):
    return Fleet(serve, stack, postgres_store)
