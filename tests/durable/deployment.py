"""One runtime after another on the same store, behind one address."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest

import arcp
from arcp import events
from arcp.testing import ManualClock, Proxy
from tests.support.probe import probe
from tests.support.waiting import TIMEOUT, collect, soon, until

DELEGATES = {"agent.delegate": ["*"]}


async def declare_dead(url, node_id):
    """It spares the wait for `node_timeout`."""
    from arcp.store.store import open_store

    store = await open_store(url)
    await store.nodes.remove(node_id, seen_by=float("inf"), sessions_until=1e12)
    await store.close()


class Deployment:
    def __init__(self, store, stack):
        self.store = store
        self.clock = ManualClock()
        self.runtime = self.session = None
        self.routes = []  # Each has the arguments of `runtime.models`.
        self.doors = []
        self._stack = stack
        self._serving = self._proxy = None
        self._agents, self._tools, self._settings = [], [], {}
        stack.push_async_callback(self._leave)

    async def start(self, *agents, tools=(), settings=None, **options):
        """Each agent is a function, or a function with options of its own."""
        pairs = [one if isinstance(one, tuple) else (one, options) for one in agents]
        self._agents, self._tools = pairs, tools
        self._settings = self._settings if settings is None else settings
        await self.resume()

    async def resume(self):
        self.runtime = arcp.Runtime(**{"store": self.store, "clock": self.clock} | self._settings)
        for agent, options in self._agents:
            self.runtime.agent(**options)(agent)
        for tool in self._tools:
            self.runtime.tool(tool)
        for route in self.routes:
            self.runtime.models(**route)
        self._serving = AsyncExitStack()
        server = await self._serving.enter_async_context(
            self.runtime.serve("127.0.0.1", 0, doors=self.doors)
        )
        if self._proxy is None:
            self._proxy = await self._stack.enter_async_context(Proxy(server.url))
            self.session = await self.connect()
        self._proxy.target = server.url

    async def connect(self):
        return await self._stack.enter_async_context(arcp.connect(self._proxy.url))

    async def stop(self, *, crash=False, grace=0):
        node = self.node
        await node.committed()
        if crash:
            await node.crash()
            if self.store.startswith("postgres"):  # Spare the wait for `node_timeout`.
                await self.declare_dead(node.id)
        else:
            await self.runtime.drain(grace)
        await self._leave()

    async def declare_dead(self, node_id):
        await declare_dead(self.store, node_id)

    async def _leave(self):
        serving, self._serving = self._serving, None
        if serving is not None:
            await serving.aclose()

    async def restart(self, *, crash=False, grace=0):
        await self.stop(crash=crash, grace=grace)
        await self.resume()

    async def deploy(self, *agents, **options):
        await self.stop()
        await self.start(*agents, **options)

    @property
    def root(self):
        """The HTTP address, with its slash. It stays the same across restarts."""
        return self._proxy.url.replace("ws", "http", 1).removesuffix("arcp")

    @property
    def node(self):
        return probe(self.runtime)

    async def submit(self, agent, input=None, **options):
        return await self.session.submit(getattr(agent, "__name__", agent), input, **options)

    async def unloaded(self, job):
        async def is_set_aside():
            row = await self.node.store.jobs.get(job.id)
            assert not row.ended, row.state.error
            return row.wake_at and job.id not in self.node.jobs

        await until(is_set_aside)


@pytest.fixture
def deployment(sqlite_store, stack):
    return Deployment(sqlite_store, stack)


@pytest.fixture
def on_each_database(durable_store, stack):
    return Deployment(durable_store, stack)


@pytest.fixture
def on_each_store(store, stack):
    return Deployment(store, stack)


class Effects(Counter):
    """Counts how often each thing really happened."""

    async def do(self, what):
        self[what] += 1
        return what

    def blocking(self, what):
        self[what] += 1
        return what


async def question(job, prompt):
    async with asyncio.timeout(TIMEOUT):
        async for event in job.events():
            if isinstance(event, events.InputRequired) and event.prompt == prompt:
                return event
    raise AssertionError(f"{prompt!r} was never asked; the job gave {await job!r}")


async def answer(job, prompt, value):
    await soon(job.answer((await question(job, prompt)).request_id, value))


async def waiting_for(job, what):
    async def waits():
        info = await job.info()
        assert info.finished_at is None, info
        return info.waiting_for == what

    await until(waits)


async def events_of(job, kind):
    return [event for event in await collect(job.events()) if isinstance(event, kind)]


async def warnings(job):
    return [log.message for log in await events_of(job, events.Log) if log.level == "warn"]


async def text_of(job):
    text = ""
    for event in await events_of(job, events.Text | events.Rewind):
        text = text + event.text if isinstance(event, events.Text) else text[: event.keep]
    return text


async def failure(job):
    with pytest.raises(arcp.ARCPError) as raised:
        await soon(job.result())
    return raised.value


async def forever():
    await asyncio.Event().wait()
