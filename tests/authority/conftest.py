import asyncio
import threading
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

import arcp
from arcp.store.nodes import Nodes
from arcp.testing import sample_runtime
from tests.authority.upstreams import HttpServer
from tests.support.waiting import collect, soon


@dataclass
class Held:
    """A running job, whose context the test drives."""

    ctx: arcp.Context
    job: arcp.Job | None = None
    _outcome: asyncio.Future | None = None

    def end(self, value=None):
        self._outcome.set_result(value)

    async def events(self, kind=object):
        """End the job, and return its events."""
        self.end()
        return [event for event in await collect(self.job.events()) if isinstance(event, kind)]


class Stage:
    """Gives a runtime the agent `held`, which hands its context over and waits."""

    def __init__(self):
        self.runtime = self.served = self.session = None
        self.started = asyncio.Queue()

        async def held(input, ctx):
            outcome = asyncio.get_running_loop().create_future()
            self.started.put_nowait(Held(ctx, None, outcome))
            if isinstance(value := await outcome, Exception):
                raise value
            return value

        self.agent = held

    async def next(self, job=None):
        held = await soon(self.started.get())
        held.job = job
        return held

    async def start(self, **options):
        return await self.next(await self.session.submit("held", **options))

    async def child(self, parent, input=None, **options):
        return await self.next(await soon(parent.ctx.delegate("held", input, **options)))


@pytest.fixture
def stage(serve):
    async def build(*agents, retries=0, token=None, **settings):
        built, runtime = Stage(), sample_runtime(**settings)
        runtime.agent(retries=retries)(built.agent)
        for agent in agents:
            runtime.agent(agent)
        built.served = await serve(runtime)
        built.runtime = runtime
        built.session = await built.served.connect(token=token, reconnect=False)
        return built

    return build


@pytest.fixture
def hold(stage):
    """`await hold(lease=...)` is a running job on a runtime of its own."""

    async def start(**options):
        return await (await stage()).start(**options)

    return start


@pytest.fixture
def crash(stage, durable_store):
    """`await crash()` starts a runtime; `await crash(it)` loses that one and starts the next."""

    async def restart(lost=None, **settings):
        if lost is not None:
            await lost.served.node.committed()
            await lost.served.node.crash()
        started = await stage(store=durable_store, **settings)
        node = started.served.node
        if lost is not None and node.store.shared:  # without the wait for node_timeout
            await Nodes(node.store.database).remove(
                lost.served.node.id, seen_by=node.clock.now() + 60, sessions_until=0
            )
            node.look_for_freed_jobs()
        return started

    return restart


@pytest.fixture
def http_server(monkeypatch):
    """`http_server(handler)` serves on loopback; see `HttpServer`."""
    monkeypatch.setenv("no_proxy", "*")
    with ExitStack() as opened:

        def start(handler, tls=None):
            server = opened.enter_context(HttpServer(handler, tls))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            opened.callback(server.shutdown)
            return server

        yield start
