"""A fresh store of each kind, as a URL."""

import pytest

from tests.support.daemon import require
from tests.support.postgres import Postgres


@pytest.fixture
def sqlite_store(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture(scope="session")
def postgres():
    """One server for all the tests of this process. To stop a server, start another."""
    require("initdb")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_store(postgres):
    return postgres.new_store()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request):
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_store")


@pytest.fixture(params=["sqlite", "postgres"])
def durable_store(request):
    return request.getfixturevalue(f"{request.param}_store")
