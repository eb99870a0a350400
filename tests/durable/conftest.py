import pytest

from tests.durable.deployment import deployment, on_each_database, on_each_store

__all__ = ["deployment", "on_each_database", "on_each_store"]


@pytest.fixture(params=[{"durable": True}, {"retries": 1}], ids=["durable", "retries"])
def mode(request):
    return request.param
