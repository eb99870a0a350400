"""All that a running runtime holds, from the opening of its store to the closing."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar, cast

from arcp.clock import Clock, SharedClock, SystemClock
from arcp.errors import ARCPError
from arcp.ids import new_id
from arcp.runtime.agents.registry import Registry
from arcp.runtime.agents.tools import Toolbox
from arcp.runtime.core.artifacts import Artifacts
from arcp.runtime.core.journal import Journal
from arcp.runtime.core.logs import Logs
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.core.settings import DATABASE_TTL, MEMORY_TTL, Settings
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.signals import Signals
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.service.intake import Keys
from arcp.runtime.sessions.connection import Connection
from arcp.runtime.sessions.roster import Roster
from arcp.runtime.upkeep.cluster import Cluster
from arcp.runtime.upkeep.scheduler import Dispatcher
from arcp.runtime.upkeep.sweeper import Sweeper
from arcp.store.database import SharedDatabase
from arcp.store.nodes import Replaced
from arcp.store.store import Store, open_store
from arcp.transport.link import RESTART
from arcp.units import timestamp
from arcp.wire import features

logger = logging.getLogger("arcp.runtime")

T = TypeVar("T")

_LAST_WRITES = 5.0  # how long a stopping node waits for its store
_DRAIN_POLL = 0.02


class Node:
    def __init__(
        self, settings: Settings, agents: Registry, tools: Toolbox, store: Store, clock: Clock
    ) -> None:
        self.id = cast(SharedDatabase, store.database).name if store.shared else new_id("node")
        self.settings = settings
        self.agents = agents
        self.tools = tools
        self.store = store
        self.clock = clock
        self.loop = asyncio.get_running_loop()
        default_ttl = DATABASE_TTL if store.durable else MEMORY_TTL
        self.ttl = default_ttl if settings.ttl is None else settings.ttl
        self.draining = False
        self.lost = False  # it can write nothing more
        self.on_lost: Callable[[], object] = lambda: None
        self.jobs: dict[str, Job] = {}
        self.connections: set[Connection] = set()
        self.sessions = Roster(settings.limits.sessions)
        self.logs = Logs()
        self.keys = Keys()
        self.stats = Stats()
        self.journal = Journal(store, self.id)
        self.dispatcher = Dispatcher(self)
        self.slots = Slots(settings.max_running, lambda: self.dispatcher.look_at("queue"))
        self.signals = Signals(self)
        self.quotas = Quotas(self)
        self.artifacts = Artifacts(self)
        self.vault = Vault(self)
        self.sweeper = Sweeper(self)
        self.cluster = Cluster(self)
        self.features = [
            name for name in features.ALL if name != features.CREDENTIALS or self.vault.enabled
        ]
        # Tasks start from here, so that no agent inherits another caller's context variables.
        self._context = contextvars.copy_context()
        self._loops: list[asyncio.Task[None]] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._agents: set[asyncio.Task[None]] = set()
        self._creation_microsecond = 0
        self._stamped_at = 0.0
        self._stamp = b""

    @classmethod
    async def start(cls, settings: Settings, agents: Registry, tools: Toolbox) -> Self:
        store = await open_store(settings.store)
        try:
            clock: Clock = settings.clock or SystemClock()
            if store.shared and settings.clock is None:
                clock = SharedClock(await cast(SharedDatabase, store.database).time())
            node = cls(settings, agents, tools, store, clock)
        except BaseException:
            await store.close()
            raise
        try:
            await node._begin()
        except BaseException:
            await node.halt()
            raise
        return node

    async def _begin(self) -> None:
        await self.cluster.join()
        self._keep(self.journal.run())
        if self.store.shared:
            self._keep(self.cluster.membership.keep_alive())
            self._keep(self.cluster.membership.watch_peers())
            self._keep(self.cluster.follow_logs())
        elif self.store.durable:
            await self.dispatcher.recover()
        for work in (self.dispatcher.run(), self.sweeper.run(), self.vault.run()):
            self._keep(work)

    # Time

    def stamp(self) -> bytes:
        """The time for an event, formatted at most once a millisecond."""
        now = self.clock.now()
        if not 0 <= now - self._stamped_at < 0.001:
            self._stamped_at, self._stamp = now, timestamp(now).encode()
        return self._stamp

    def next_creation_time(self) -> float:
        """Strictly rising, so that the queue and the listing keep the order of submits.

        It is a whole microsecond, as on the wire, so that it comes back in a filter unchanged.
        """
        now = round(self.clock.now() * 1e6)
        self._creation_microsecond = max(now, self._creation_microsecond + 1)
        return self._creation_microsecond / 1e6

    # Tasks

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.loop.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            logger.error("a task of the runtime failed", exc_info=error)

    def start_agent(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        task = self.loop.create_task(work, name=name, context=self._context.copy())
        self._agents.add(task)
        return task

    def forget_agent(self, task: asyncio.Task[None] | None) -> None:
        self._agents.discard(task)

    def _keep(self, work: Coroutine[Any, Any, None]) -> None:
        """Run a loop that the node cannot do without."""
        self._loops.append(self.loop.create_task(work))
        self._loops[-1].add_done_callback(self._loop_ended)

    def _loop_ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or (error := task.exception()) is None or self.lost:
            return
        cause = None if isinstance(error, Replaced) else error
        logger.error("node %s stops its jobs and starts over: %s", self.id, error, exc_info=cause)
        self._give_up()
        self.on_lost()

    # Stopping

    async def drain(self, grace: float) -> None:
        """Take no new work, and wait up to `grace` for jobs to end and their callers to hear."""
        self.draining = True
        deadline = self.loop.time() + grace
        while self.loop.time() < deadline and not self.lost:
            behind = (one.attached and not one.delivery.caught_up for one in self.connections)
            if not self.jobs and not any(behind):
                return
            await asyncio.sleep(_DRAIN_POLL)

    async def stop(self, close_code: int) -> None:
        """Close the sessions first: they resume with the next start, which tells them the rest."""
        self.draining = True
        try:
            self._close_connections(close_code)
            with suppress(TimeoutError, ARCPError):
                async with asyncio.timeout(_LAST_WRITES):
                    await self._hand_over()
        finally:
            await self.halt()

    async def _hand_over(self) -> None:
        # An event loop that is closing has cancelled the journal too.
        if self.lost or any(task.cancelling() for task in self._loops):
            return
        await self.journal.confirm()
        while self.jobs and not self.lost:
            for job in list(self.jobs.values()):
                if job.stored:
                    job.interrupt("the runtime shut down while the job ran")
            await self.journal.confirm()
        await self.cluster.leave()
        await self.vault.revoke_due()

    def _close_connections(self, code: int) -> None:
        for connection in list(self.connections):
            connection.close(code, "the runtime is shutting down")

    def _give_up(self) -> None:
        self.lost = self.draining = True
        for task in self._loops:
            task.cancel()
        self._close_connections(RESTART)
        for job in list(self.jobs.values()):
            job.abandon()

    async def halt(self) -> None:
        """Stop everything and write nothing more, as a crash would."""
        self._give_up()
        try:
            if agents := {task for task in self._agents if not task.done()}:
                await asyncio.wait(agents, timeout=self.settings.limits.cancel_grace)
            for task in self._agents:
                task.cancel()
            for connection in list(self.connections):
                await connection.link.wait_closed()
            while tasks := [task for task in (*self._loops, *self._tasks) if not task.done()]:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
        finally:
            await self.store.close()
