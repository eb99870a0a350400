"""A fresh store of each kind, as a URL."""

import pytest


@pytest.fixture
def sqlite_store(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture(params=["memory", "sqlite"])
def store(request):
    return None if request.param == "memory" else request.getfixturevalue(f"{request.param}_store")


@pytest.fixture(params=["sqlite"])
def durable_store(request):
    return request.getfixturevalue(f"{request.param}_store")
