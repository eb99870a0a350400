"""Runtimes with schedules, one after another or side by side, on one store and one manual clock."""

from contextlib import AsyncExitStack
from datetime import datetime

import pytest

import arcp
from arcp.testing import ManualClock
from tests.durable.deployment import declare_dead
from tests.support.probe import probe
from tests.support.waiting import collect, until


def at(text):
    return datetime.fromisoformat(text).timestamp()


async def report(input):
    return input


class Member:
    def __init__(self, runtime, session, opened):
        self.runtime, self.session, self.stop = runtime, session, opened.aclose
        self.node = probe(runtime)

    async def rested(self):
        """Wait until it has done what the clock asks of it, and its jobs have ended."""
        node = self.node
        await until(lambda: node.service.ticker.next_due() > node.clock.now() and not node.jobs)

    async def ticks(self):
        jobs = await collect(self.session.jobs())
        return sorted(job.labels["tick"][5:16] for job in jobs)

    async def schedule(self):
        (info,) = await self.session.schedules()
        return info


class Site:
    def __init__(self, store, stack):
        self.store = store
        self.clock = ManualClock(at("2030-01-01T08:30Z"))
        self._stack = stack

    def runtime(self, agent=report, **settings):
        usual = {"store": self.store, "clock": self.clock, "ttl": 1e9}
        runtime = arcp.Runtime(**usual | settings)
        if agent is not None:
            runtime.agent(name="report")(agent)
        return runtime

    async def start(self, cron="0 * * * *", *, agent=report, settings=None, **options):
        runtime = self.runtime(agent, **settings or {})
        if cron is not None:
            runtime.schedule("hourly", "report", **{"cron": cron, "principal": "ann"} | options)
        return await self.join(runtime)

    async def join(self, runtime, principal="ann"):
        opened = await self._stack.enter_async_context(AsyncExitStack())
        session = await opened.enter_async_context(runtime.connect(principal))
        return Member(runtime, session, opened)

    async def move_to(self, time, *members):
        self.clock.advance(at(f"2030-{time}Z") - self.clock.now())
        for member in members:
            await member.rested()

    async def crash(self, member):
        await member.node.crash()
        await member.stop()

    async def declare_dead(self, member):
        if self.store.startswith("postgres"):
            await declare_dead(self.store, member.node.id)


@pytest.fixture
def site(store, stack):
    return Site(store, stack)


@pytest.fixture
def lasting(durable_store, stack):
    return Site(durable_store, stack)


@pytest.fixture
def cluster(postgres_store, stack):
    return Site(postgres_store, stack)


@pytest.fixture
def alone(stack):
    return Site(None, stack)
