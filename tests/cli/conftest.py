import asyncio
import json
import logging
import sys
from dataclasses import dataclass

import pytest

from arcp.cli.program import execute
from tests.support.waiting import soon


@dataclass
class Outcome:
    status: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.data)

    def refused(self, *words, status=2):
        """One line that has all of `words`, and no result."""
        assert (self.status, self.data) == (status, b""), self.err
        assert self.err.startswith("arcp: ") and self.err.count("\n") == 1, self.err
        assert all(word in self.err for word in words), self.err


@pytest.fixture(autouse=True)
def _own_place(_own_environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    # This scheme is refused, so a test that starts no runtime dials no socket.
    monkeypatch.setenv("ARCP_URL", "unset://127.0.0.1")
    for name in ("FORCE_COLOR", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    root = logging.getLogger()
    monkeypatch.setattr(root, "handlers", list(root.handlers))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def cli(capfdbinary):
    """Run a command in a thread of this process."""

    async def run(*arguments):
        capfdbinary.readouterr()
        status = await soon(asyncio.to_thread(execute, [str(one) for one in arguments]), 60)
        out, err = capfdbinary.readouterr()
        return Outcome(status, out, err.decode())

    return run


@pytest.fixture
def start(serve, monkeypatch):
    """Like `serve`, and commands then find that runtime."""

    async def started(*agents, **settings):
        served = await serve(*agents, **settings)
        monkeypatch.setenv("ARCP_URL", served.url)
        return served

    return started
