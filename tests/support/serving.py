"""Runtimes on real sockets, in this process or in their own."""

import asyncio
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import pytest

import arcp
from arcp.testing import Proxy, sample_runtime
from tests.support.probe import probe
from tests.support.raw import Raw
from tests.support.waiting import soon

ROOT = Path(__file__).parents[2]


class Served:
    """A runtime that listens. What it opens is closed when the test ends."""

    def __init__(self, runtime, url, stack):
        self.runtime = runtime
        self.url = url
        self.root = url.replace("ws", "http", 1).removesuffix("arcp")
        self._stack = stack

    @property
    def node(self):
        return probe(self.runtime)

    async def connect(self, url=None, **options):
        return await self._stack.enter_async_context(arcp.connect(url or self.url, **options))

    async def raw(self, url=None, *, hello=True, **hello_options):
        raw = await Raw.open(url or self.url)
        self._stack.push_async_callback(raw.close)
        if hello:
            assert (await raw.hello(**hello_options))["type"] == "session.welcome"
        return raw

    async def proxy(self):
        return await self._stack.enter_async_context(Proxy(self.url))


@pytest.fixture
async def stack():
    async with AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def serve(stack):
    """`await serve(runtime)`, or `await serve(*agents, **settings)` for those and the samples."""

    async def start(*agents, doors=(), **settings):
        if agents and isinstance(agents[0], arcp.Runtime):
            (runtime,) = agents
        else:
            runtime = sample_runtime(**settings)
            for agent in agents:
                runtime.agent(agent)
        server = await stack.enter_async_context(runtime.serve("127.0.0.1", 0, doors=doors))
        return Served(runtime, server.url, stack)

    return start


@asynccontextmanager
async def serve_process(app="arcp.testing:runtime", *arguments, port=0, **options):
    """`arcp serve` as a child, with `url` set on it. It is killed at the exit."""
    command = [sys.executable, "-m", "arcp", "serve", app, "--port", str(port), *arguments]
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, **{"cwd": ROOT} | options
    )
    try:
        line = (await soon(process.stdout.readline(), 60)).decode()
        assert "://" in line, f"the runtime did not start: {line!r}"
        process.url = line.split()[-1]
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await soon(process.communicate())
