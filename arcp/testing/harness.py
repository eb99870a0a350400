"""Agents under test, in this process, on a manual clock and behind links that can be cut."""

import asyncio
import dataclasses
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

from arcp import sync
from arcp.blocking.background import background
from arcp.client.connect import Options, open_session
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.errors import InvalidRequest, Unavailable
from arcp.runtime.app import Runtime
from arcp.runtime.host import Host
from arcp.runtime.rules.identity import Principal
from arcp.testing.clock import ManualClock
from arcp.transport import memory
from arcp.transport.link import Link
from arcp.units import Duration, seconds

E = TypeVar("E")
Subject = Runtime | Callable[..., Any]

_TURNS = 20  # of the event loop, for work that is ready to set its timers


class Harness:
    """`async with Harness() as harness`. Everything that it opens ends with the block."""

    def __init__(self) -> None:
        self.clock = ManualClock()
        self._hosts: dict[tuple[Subject, ...], tuple[Host, dict[str, Any]]] = {}
        self._links: list[Link] = []
        self._down = False
        self._opened = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close every session and stop every runtime that it has opened."""
        await self._opened.aclose()
        self._hosts.clear()

    async def connect(
        self, *subjects: Subject, principal: str | Principal = "local", **settings: Any
    ) -> Session:
        """A session with a `Runtime`, or with some agent functions.

        A runtime is copied, with a store in memory, so a test never touches its real store.
        `settings` override its arguments. The same subjects give the same copy again.
        """
        host = await self._host(subjects, settings)
        trusted = principal if isinstance(principal, Principal) else Principal(principal)

        async def dial() -> Link:
            if self._down:
                raise Unavailable("the test has cut the link")
            ours, theirs = memory.pair()
            self._links.append(ours)
            host.accept(theirs, trusted=trusted)
            return ours

        return await self._opened.enter_async_context(await open_session(Options(dial=dial)))

    async def _host(self, subjects: tuple[Subject, ...], settings: dict[str, Any]) -> Host:
        if subjects not in self._hosts:
            original = _runtime_of(subjects)._host
            changes = {"store": None, "clock": self.clock, **settings}
            host = Host(dataclasses.replace(original.settings, **changes))
            host.agents, host.tools = original.agents, original.tools
            await self._opened.enter_async_context(host.entered())
            self._hosts[subjects] = host, settings
        host, first = self._hosts[subjects]
        if settings and settings != first:
            raise InvalidRequest("this runtime has started; give its settings to the first connect")
        return host

    async def advance(self, duration: Duration) -> None:
        """Move the clock of run limits, questions, retention and the resume window."""
        for step in (duration, 0):  # the second is for timers that were due when they were set
            await self._settle()
            self.clock.advance(step)

    async def _settle(self) -> None:
        for host, _ in self._hosts.values():
            for _turn in range(_TURNS):
                await asyncio.sleep(0)
            await host.committed()

    def cut(self, *, stay_down: bool = False) -> None:
        """Drop every session's link. They resume at once, or with `stay_down`, after `restore`."""
        self._down = stay_down
        links, self._links = self._links, []
        for link in links:
            link.abort("the test cut the link")

    def restore(self) -> None:
        """Let the sessions reconnect after `cut(stay_down=True)`."""
        self._down = False

    async def wait_for(self, job: Job, kind: type[E], *, timeout: Duration = 10) -> E:
        """The job's first event of the class `kind`. Fails the test if none comes."""
        limit = seconds(timeout, "timeout")
        try:
            async with asyncio.timeout(limit):
                async for event in job.events():
                    if isinstance(event, kind):
                        return event
        except TimeoutError:
            raise AssertionError(f"no {kind.__name__} came within {limit:g} s") from None
        await job.result()  # its failure says more
        raise AssertionError(f"the job ended without a {kind.__name__}")


def _runtime_of(subjects: tuple[Subject, ...]) -> Runtime:
    if len(subjects) == 1 and isinstance(subjects[0], Runtime):
        return subjects[0]
    runtime = Runtime()
    for subject in subjects:
        if isinstance(subject, Runtime):
            raise InvalidRequest("connect to one Runtime, or to agent functions")
        runtime.agent(subject)
    return runtime


class SyncHarness:
    """`Harness`, blocking: `with SyncHarness() as harness`, or the fixture `arcp_harness`."""

    def __init__(self) -> None:
        self._portal = background.portal
        self._harness = Harness()
        self._sessions: list[sync.Session] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """`arcp.testing.Harness.close`, blocking."""
        while self._sessions:
            self._sessions.pop().close()
        self._portal.call(self._harness.close)

    def connect(
        self, *subjects: Subject, principal: str | Principal = "local", **settings: Any
    ) -> sync.Session:
        """`arcp.testing.Harness.connect`, blocking."""
        connect = self._harness.connect
        session = self._portal.call(connect, *subjects, principal=principal, **settings)
        self._sessions.append(sync.Session(self._portal, session))
        return self._sessions[-1]

    def advance(self, duration: Duration) -> None:
        """`arcp.testing.Harness.advance`, blocking."""
        self._portal.call(self._harness.advance, duration)

    def cut(self, *, stay_down: bool = False) -> None:
        """`arcp.testing.Harness.cut`, blocking."""
        self._portal.run(self._harness.cut, stay_down=stay_down)

    def restore(self) -> None:
        """`arcp.testing.Harness.restore`, blocking."""
        self._portal.run(self._harness.restore)

    def wait_for(self, job: sync.Job, kind: type[E], *, timeout: Duration = 10) -> E:
        """`arcp.testing.Harness.wait_for`, blocking."""
        return self._portal.call(self._harness.wait_for, job._job, kind, timeout=timeout)
