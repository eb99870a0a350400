"""Agents under test, in this process, on a manual clock and behind links that can be cut."""

import asyncio
import math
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
from arcp.runtime.rules.identity import Principal
from arcp.testing.clock import ManualClock
from arcp.testing.settling import Settler
from arcp.testing.stage import Stage
from arcp.transport import memory
from arcp.transport.link import Link
from arcp.units import Duration, seconds

E = TypeVar("E")
Subject = Runtime | Callable[..., Any]

_POLL = 0.001
_ROUNDING = 1e-4  # Three sleeps of 0.1 s may add up to a little more than an advance of 0.3 s.


class Harness:
    """`async with Harness() as harness`. Everything that it opens ends with the block."""

    def __init__(self) -> None:
        self.clock = ManualClock()
        self._hosts: dict[tuple[Subject, ...], tuple[Stage, dict[str, Any]]] = {}
        self._sessions: list[Session] = []
        self._restarting = asyncio.Lock()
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
        self._sessions.clear()

    async def connect(
        self, *subjects: Subject, principal: str | Principal = "local", **settings: Any
    ) -> Session:
        """A session with a `Runtime`, or with some agent functions.

        A runtime is copied, with a store in memory, so a test never touches its real store.
        `settings` override its arguments. The same subjects give the same copy again. To start at
        a date, give the first connect `clock=ManualClock(date)`, which `advance` then moves.

        `models={"openai": url}` points that API's routes at a mock, with their prices and without
        their keys, or makes one for every model. An API that it leaves out has no route.
        """
        host = await self._host(subjects, settings)
        trusted = principal if isinstance(principal, Principal) else Principal(principal)

        async def dial() -> Link:
            async with self._restarting:
                if self._down:
                    raise Unavailable("the test has cut the link")
            ours, theirs = memory.pair()
            self._links.append(ours)
            host.accept(theirs, trusted=trusted)
            return ours

        session = await self._opened.enter_async_context(await open_session(Options(dial=dial)))
        self._sessions.append(session)
        return session

    async def _host(self, subjects: tuple[Subject, ...], settings: dict[str, Any]) -> Stage:
        if subjects not in self._hosts:
            original = _runtime_of(subjects)._host
            self._adopt(settings.get("clock"))
            host = Stage(original, {"store": None, "clock": self.clock, **settings})
            await host.enter()
            self._opened.push_async_callback(host.leave)
            self._hosts[subjects] = host, settings
        host, first = self._hosts[subjects]
        if settings and settings != first:
            raise InvalidRequest("this runtime has started; give its settings to the first connect")
        return host

    def _adopt(self, clock: object) -> None:
        """A later runtime may have a clock of its own, which its test then moves itself."""
        if isinstance(clock, ManualClock) and not self._hosts:
            self.clock = clock

    async def advance(self, duration: Duration, *, patience: Duration = 5) -> None:
        """Move the clock of run limits, questions, durable sleeps, retention and resuming.

        It stops at each tick of a schedule, each delayed start and each moment that wakes a durable
        job, until that job has ended or only waits. A job that works for over `patience` in real
        time is not waited for until it has come to rest.
        """
        length = seconds(duration, "the duration", zero=True)
        limit, clock = seconds(patience, "patience", zero=True), self.clock
        end = clock.now() + length
        settlers = self._settlers()
        on_clock = [one for one in settlers if one.clock is clock]
        for settler in settlers:
            settler.look_afresh()

        async def move_to(moment: float) -> None:
            clock.advance(max(0, moment - clock.now()))
            for settler in settlers:
                await settler.settle(limit)

        async def next_wake() -> float:
            return min([await one.next_wake() for one in on_clock], default=math.inf)

        await move_to(clock.now())
        while True:
            unload = min((one.next_unload() for one in on_clock), default=math.inf)
            if clock.now() < unload < min(await next_wake(), end):
                await move_to(unload)
            if (wake := await next_wake()) > end + _ROUNDING:
                break
            await move_to(wake)
        await move_to(end)
        await move_to(end)  # This is for timers that were due when they were set.

    def _stages(self) -> list[Stage]:
        return list(dict.fromkeys(host for host, _ in self._hosts.values()))

    def _settlers(self) -> list[Settler]:
        return [host.settler for host in self._stages() if host.node is not None]

    async def restart(self, *subjects: Subject, crash: bool = False, grace: Duration = 5) -> None:
        """Stop each runtime and start it again on its store. Sessions and job handles carry on.

        It is a deploy, which gives the jobs that are at work `grace` in real time, or a `crash`.
        `subjects`, as for `connect`, are the code that comes up in place of the one runtime's.
        """
        limit, hosts = seconds(grace, "grace", zero=True), self._stages()
        code = _runtime_of(subjects)._host if subjects else None
        if not hosts:
            raise InvalidRequest("there is no runtime to restart; connect to one first")
        if subjects and len(hosts) > 1:
            raise InvalidRequest(f"new code can replace one runtime, but {len(hosts)} are running")
        if not crash:
            await asyncio.gather(*(one.drain(limit) for one in self._settlers()))
        for session in self._sessions:  # Restarts in a row are no link that keeps failing.
            session._channel._backoff.link_opened(-math.inf, replies_due_in=0)
        async with self._restarting:
            for host in hosts:
                await host.restart(code, crash=crash)
        if subjects:
            self._hosts[subjects] = next(iter(self._hosts.values()))
        while not self._down and any(map(_is_away, self._sessions)):
            await asyncio.sleep(_POLL)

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


def _is_away(session: Session) -> bool:
    """It is reconnecting, which ends by itself one way or the other."""
    exchange = session._exchange
    if exchange.table.drained:
        return False
    return not exchange.ready or exchange.link is None or exchange.link.closure is not None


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

    def advance(self, duration: Duration, *, patience: Duration = 5) -> None:
        """`arcp.testing.Harness.advance`, blocking."""
        self._portal.call(self._harness.advance, duration, patience=patience)

    def restart(self, *subjects: Subject, crash: bool = False, grace: Duration = 5) -> None:
        """`arcp.testing.Harness.restart`, blocking."""
        self._portal.call(self._harness.restart, *subjects, crash=crash, grace=grace)

    def cut(self, *, stay_down: bool = False) -> None:
        """`arcp.testing.Harness.cut`, blocking."""
        self._portal.run(self._harness.cut, stay_down=stay_down)

    def restore(self) -> None:
        """`arcp.testing.Harness.restore`, blocking."""
        self._portal.run(self._harness.restore)

    def wait_for(self, job: sync.Job, kind: type[E], *, timeout: Duration = 10) -> E:
        """`arcp.testing.Harness.wait_for`, blocking."""
        return self._portal.call(self._harness.wait_for, job._job, kind, timeout=timeout)
