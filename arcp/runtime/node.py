"""A running runtime, from the opening of its store to the closing. Nothing below imports this."""

import asyncio
import logging
import math
from collections.abc import Callable, Container, Coroutine, Iterator
from contextlib import suppress
from typing import Any, Self, cast

from arcp.errors import ARCPError
from arcp.runtime.assembly import Parts, gather_basics
from arcp.runtime.calls import census
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.jobs.job import SHUT_DOWN, Job
from arcp.runtime.registered import Registered
from arcp.runtime.rules import lifecycle
from arcp.runtime.upkeep.culprits import Culprits
from arcp.runtime.upkeep.watchdog import Watchdog
from arcp.store.database import SharedDatabase, StoreError
from arcp.store.nodes import Replaced
from arcp.store.store import Store
from arcp.transport.link import RESTART

logger = logging.getLogger("arcp.runtime")

_LAST_WRITES = 5.0  # A stopping node waits this long for its store.
_DRAIN_POLL = 0.02
_SHUTTING_DOWN = "the runtime is shutting down"


class Node:
    """It runs the loops of its parts. If one of them fails, it is `lost` and calls `on_lost`."""

    def __init__(self, parts: Parts, on_lost: Callable[[], object]) -> None:
        self.parts = parts
        self.id = parts.basics.node_id
        self.lost = False  # It can write nothing more.
        self._on_lost = on_lost
        self._store = parts.basics.store
        self._journal = parts.basics.journal
        self._tasks = parts.basics.tasks
        self._loops: list[asyncio.Task[None]] = []

    @classmethod
    async def start(
        cls,
        settings: Settings,
        store: Store,
        registered: Registered,
        on_lost: Callable[[], object],
    ) -> Self:
        """The node closes `store`, also if it cannot start."""
        try:
            node = cls(Parts(await gather_basics(settings, store), registered), on_lost)
        except BaseException:
            await store.close()
            raise
        try:
            await node._begin()
        except BaseException:
            await node.halt()
            raise
        return node

    @property
    def cut_off(self) -> bool:
        """Its heartbeat does not reach the database."""
        return self.parts.membership.cut_off

    @property
    def ready(self) -> bool:
        return not (self.parts.slots.draining or self.cut_off) and self._journal.failure is None

    async def _begin(self) -> None:
        parts = self.parts
        await parts.vault.check_service()
        await parts.hook_runner.roll.enrol()
        await parts.membership.join()
        if self._store.shared:
            cast(SharedDatabase, self._store.database).listen(parts.hint_listener.heard)
            await parts.membership.announce()
        await parts.hook_runner.roll.read()
        await parts.service.ticker.prepare()
        self._keep(self._journal.run(Culprits(parts.basics, parts.jobs)))
        self._keep(Watchdog(parts.jobs, self._journal.note_stall, parts.models.relieve).run())
        if self._store.shared:
            deputy = parts.membership.deputy()
            self._keep(deputy.run())
            self._keep(parts.membership.keep_alive(deputy.heartbeat_tried))
            self._keep(parts.membership.watch_peers())
            self._keep(parts.remote_logs.run())
        elif self._store.durable:
            with suppress(StoreError):  # On a full disk it must start, so that it can delete.
                await parts.scheduler.recover()
        self._scheduling = self._keep(parts.scheduler.run())
        self._keep(parts.sweeper.run())
        self._keep(parts.vault.run())
        self._keep(parts.basics.spending.run())
        self._keep(parts.hook_runner.run())
        self._keep(parts.hook_runner.roll.run())
        if self._store.shared:
            await parts.membership.introduce_hooks()
            if self.lost:  # Nobody has the node yet, and so nobody would replace it.
                raise Replaced
        self._keep(parts.service.ticker.run())

    def _keep(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a loop that the node cannot do without."""
        self._loops.append(ProtectedTask(work, loop=self._tasks.loop))
        self._loops[-1].add_done_callback(self._loop_ended)
        return self._loops[-1]

    def _loop_ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or (error := task.exception()) is None or self.lost:
            return
        cause = None if isinstance(error, Replaced) else error
        logger.error("node %s stops its jobs and starts over: %s", self.id, error, exc_info=cause)
        self._give_up()
        self._on_lost()

    # Stopping

    def take_no_new_work(self) -> None:
        self.parts.slots.drain()

    async def drain(self, grace: float, hurried: Callable[[], bool]) -> None:
        """Take no new work, and wait up to `grace` for jobs to end and their callers to hear."""
        self.take_no_new_work()
        loop = self._tasks.loop
        deadline, hooks_deadline = loop.time() + grace, math.inf
        hooks = self.parts.hook_runner
        while loop.time() < deadline and not (self.lost or hurried()):
            if not any(self.jobs_to_wait_for()) and self.parts.roster.caught_up:
                hooks_deadline = min(hooks_deadline, loop.time() + hooks.grace)
                if not hooks.is_busy or loop.time() >= hooks_deadline:
                    return
            await asyncio.sleep(_DRAIN_POLL)

    def jobs_to_wait_for(self) -> Iterator[Job]:
        durable = self._store.durable
        for job in self.parts.jobs.all():
            if job.over or not (durable and lifecycle.outlasts_a_stop(job.row)):
                yield job

    async def stop(self, close_code: int) -> None:
        """Close the sessions first: they resume with the next start, which tells them the rest."""
        self.take_no_new_work()
        try:
            # A parent keeps its link, or it would take the stop for its child's failure.
            self.parts.roster.send_clients_away(_SHUTTING_DOWN, close_code)
            with suppress(TimeoutError, ARCPError):
                async with asyncio.timeout(_LAST_WRITES + self.parts.hook_runner.grace):
                    await self._hand_over()
        finally:
            await self.halt()

    async def _hand_over(self) -> None:
        # An event loop that is closing has cancelled the journal too.
        if self.lost or any(task.cancelling() for task in self._loops):
            return
        # It would adopt jobs behind this node's back. Leaving frees any that it has just claimed.
        self._scheduling.cancel()
        # This comes before any wait, in which a job that the drain saw waiting could go on.
        await self._interrupt_all_after_their_programs()
        await asyncio.wait([self._scheduling])
        await self._journal.confirm()
        while self.parts.jobs and not self.lost:
            self._interrupt_all()
            await self._journal.confirm()
        if not self.lost:  # The stop has ended jobs too. Hooks can still use their sessions.
            await self.parts.hook_runner.finish()
        self.parts.roster.close_all(RESTART, _SHUTTING_DOWN)
        await self._journal.confirm()  # Once it has left, the node can commit nothing.
        await self.parts.membership.leave()
        await self.parts.vault.revoke_due()

    async def _interrupt_all_after_their_programs(self) -> None:
        """Another node takes an interrupted job at once, while a program here has its grace."""
        endings = {
            job: job.end_programs()
            for job in self.parts.jobs.all()
            if job.end_programs and job.row.spec.recorded and not job.over
        }
        self._interrupt_all(sparing=endings)
        if endings:
            await asyncio.gather(*endings.values())
            self._interrupt_all()

    def _interrupt_all(self, sparing: Container[Job] = ()) -> None:
        found = census.by_attempt(self._tasks)
        jobs = [job for job in self.parts.jobs.all() if job.stored and job not in sparing]
        for job in jobs:
            if job.attempt is not None:
                job.attempt.unload_if_idle(found)
            job.interrupt(SHUT_DOWN)

    def _give_up(self) -> None:
        self.lost = True
        self.take_no_new_work()
        for task in self._loops:
            task.cancel()
        self.parts.roster.close_all(RESTART, _SHUTTING_DOWN)
        for job in self.parts.jobs.all():
            job.abandon()

    async def halt(self) -> None:
        """Stop everything and write nothing more, as a crash would."""
        self._give_up()
        try:
            await self._tasks.stop_agents(self.parts.basics.settings.limits.cancel_grace)
            self.parts.roster.close_all(RESTART, _SHUTTING_DOWN)  # Some may have come since.
            await self.parts.roster.wait_closed()
            await self._tasks.stop(*self._loops)
            await self.parts.models.close()
        finally:
            await self._store.close()
