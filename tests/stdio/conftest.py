import pytest


@pytest.fixture(autouse=True)
def _children_buffer_their_prints(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
