import asyncio
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

import arcp
from arcp.testing import Proxy
from tests.interop.peers.clients import GoClient, TypeScriptClient
from tests.interop.peers.runtimes import GoRuntime, TypeScriptRuntime
from tests.support.talkers import redrafting
from tests.support.waiting import soon

PEERS = Path(__file__).parent / "peers"


@pytest.fixture
async def ours(serve):
    """Our runtime, with the samples and the agents that wait at a gate."""
    gates = defaultdict(asyncio.Event)

    async def gated(gate, ctx):
        await ctx.log("before")
        await gates[gate].wait()
        await ctx.log("after")
        return "through"

    async def doomed(gate):
        await gates[gate].wait()
        raise arcp.PermissionDenied("doomed")

    async def halves(gate, ctx):
        await ctx.write("a")
        await gates[gate].wait()
        await ctx.write("b")

    async def release(gate):
        gates[gate].set()

    async def large(size, ctx):
        for _ in range(40):
            await ctx.log("before")
        return ["é" * (size // 2)]

    agents = gated, doomed, halves, release, large, redrafting
    return await serve(*agents, tokens={"secret": "alice"})


@pytest.fixture(params=[TypeScriptClient, GoClient], ids=["typescript", "go"])
def model(request):
    return request.param


@pytest.fixture
async def connect(model, ours, stack):
    """Connects a modelled client, which no frame may upset."""
    clients = []

    async def connect(url=ours.url, kind=model, **hello):
        client = kind()
        await client.open(url)
        clients.append(client)
        stack.push_async_callback(client.drop)
        client.last_seq = hello.get("resume", {}).get("last_event_seq", 0)
        await client.hello(**hello)
        return client

    yield connect
    assert [fault for client in clients for fault in client.faults] == []


@pytest.fixture
async def client(connect):
    return await connect()


@pytest.fixture(scope="session")
def official(official_python):
    """Starts a script of `peers` with the official SDK, until the tests end."""
    started = []

    def start(script):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        isolated = [official_python, "-I", PEERS / script]  # or it might import our `arcp`
        started.append(subprocess.Popen(isolated, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def official_url(official):
    url = official("official_host.py").stdout.readline().strip()
    assert url.startswith("ws://")
    return url


class Theirs:
    """Another implementation's runtime. `model` is `None` for the live one."""

    def __init__(self, name, url, model, stack):
        self.name, self.url, self.model, self._stack = name, url, model, stack

    async def connect(self, url=None, **options):
        connecting = arcp.connect(url or self.url, **{"token": "secret"} | options)
        return await self._stack.enter_async_context(connecting)

    async def behind_proxy(self, **options):
        proxy = await self._stack.enter_async_context(Proxy(self.url))
        return await self.connect(proxy.url, **options), proxy

    async def release(self, gate):
        async with arcp.connect(self.url, token="secret") as session:
            await soon(session.invoke("release", gate))


@pytest.fixture(params=["python", "typescript", "go"])
async def theirs(request, stack):
    if request.param == "python":
        yield Theirs("python", request.getfixturevalue("official_url"), None, stack)
        return
    model = {"typescript": TypeScriptRuntime, "go": GoRuntime}[request.param]()
    await stack.enter_async_context(model.serve())
    yield Theirs(request.param, model.url, model, stack)
    assert not model.dropped


@pytest.fixture
def gate():
    return arcp.ids.new_id("gate")
