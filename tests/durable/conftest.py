import pytest

from tests.durable.deployment import deployment, on_each_database, on_each_store
from tests.durable.guarding import desk, till

__all__ = ["deployment", "desk", "on_each_database", "on_each_store", "till"]


@pytest.fixture(params=[{"durable": True}, {"retries": 1}], ids=["durable", "retries"])
def mode(request):
    return request.param
