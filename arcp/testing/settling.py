"""Waiting until a node has done all that it can do before its clock moves."""

import asyncio
import math
from collections.abc import Callable

from arcp.runtime.assembly import Parts
from arcp.runtime.calls.attempt import Attempt
from arcp.runtime.core.agenda import Chore
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import lifecycle, schedules
from arcp.store import delays
from arcp.store.rows import JobRow

_TURNS = 20  # of the event loop, for work that is ready to set its timers
_POLL = 0.001
# A job that is not waited for may commit without end. The others have then had this many rounds.
_BUSY_ROUNDS = 10


class Settler:
    """It waits for ticks, and for the jobs that `_follows_the_clock`. The rest get a few turns."""

    def __init__(self, parts: Parts, is_lost: Callable[[], bool]) -> None:
        self.clock = parts.basics.clock
        self._parts = parts
        self._is_lost = is_lost
        self._tireless: set[str] = set()  # These have used up its patience once.
        self._waits_for_hooks = True  # It gives up on them in the same way.

    def look_afresh(self) -> None:
        """Wait again for the jobs that it had given up on, if they have come to rest since."""
        self._tireless &= {job.id for job in self._parts.jobs.all() if _works(job)}
        self._waits_for_hooks |= not self._parts.hook_runner.is_busy

    async def settle(self, patience: float) -> None:
        await self._settle(patience, self._holds_the_clock)

    async def drain(self, grace: float) -> None:
        """A job that only waits cannot end in a test's drain, so it is not waited for."""
        self._parts.slots.drain()
        await self._settle(grace, lambda job: job.row.status != "pending")

    def _holds_the_clock(self, job: Job) -> bool:
        given_up = job.id in self._tireless or job.row.spec.parent_id in self._tireless
        return _follows_the_clock(job.row) and not given_up

    async def _settle(self, patience: float, matters: Callable[[Job], bool]) -> None:
        loop, journal = asyncio.get_running_loop(), self._parts.basics.journal
        give_up_at, rounds = loop.time() + patience, 0
        while rounds < _BUSY_ROUNDS and not self._is_lost():
            commits = journal.commits
            await self._ticks(give_up_at)
            await self._round()
            if self._waits_for_hooks:
                self._waits_for_hooks = await self._parts.hook_runner.catch_up(give_up_at)
            if working := [job for job in self._parts.jobs.all() if matters(job) and _works(job)]:
                if loop.time() >= give_up_at:
                    for job in working:
                        self._tireless |= {job.id, job.row.spec.parent_id or job.id}
                    return
                rounds = 0
                await asyncio.sleep(_POLL)
            elif journal.commits == commits:
                return
            else:
                rounds += 1

    async def _ticks(self, give_up_at: float) -> None:
        loop, ticker = asyncio.get_running_loop(), self._parts.service.ticker
        turns = 0
        while ticker.next_due() <= self.clock.now() and not self._is_lost():
            if (turns := turns + 1) > _TURNS and loop.time() >= give_up_at:
                return
            await asyncio.sleep(0 if turns <= _TURNS else _POLL)

    async def _round(self) -> None:
        """Let the node unload what is idle, and take from the store what is due."""
        parts, journal = self._parts, self._parts.basics.journal
        for _ in range(_TURNS):
            await asyncio.sleep(0)
        while parts.executor._census._asked:
            await asyncio.sleep(_POLL)
        await journal.confirm()
        # The scheduler takes a second chore only once it has done the first ones.
        for chores in (Chore.DUE, Chore.SIGNALLED, Chore.WOKEN, Chore.QUEUED), (Chore.DUE,):
            for chore in chores:
                parts.agenda.add(chore)
            await asyncio.sleep(0)
            while Chore.DUE in parts.agenda._chores and not self._is_lost():
                await asyncio.sleep(_POLL if parts.basics.store.shared else 0)
        await journal.confirm()

    async def next_wake(self) -> float:
        """When the clock next brings a tick, a start or a hook's retry, or ends a wait or a job."""
        basics, now = self._parts.basics, self.clock.now()
        wakes = await basics.store.jobs.next_wakes(list(self._parts.registry.local))
        moments: list[float | None] = [*wakes.values(), self._parts.service.ticker.next_due()]
        moments.append(self._parts.hook_runner.next_due)
        moments.append((await delays.glance(basics.store.database, now))[1])
        for job in self._parts.jobs.all():
            if _follows_the_clock(job.row) and isinstance(job.attempt, Attempt):
                moments.append(lifecycle.deadline_of(job.row.spec))
                moments += [wait.deadline for wait in job.attempt.calls.waits.open]
        return min((one for one in moments if one is not None and one > now), default=math.inf)

    def next_unload(self) -> float:
        """By then each durable job that rests now has left memory, if it can."""
        basics = self._parts.basics
        rests = any(job.row.spec.durable and not _works(job) for job in self._parts.jobs.all())
        return basics.clock.now() + basics.settings.unload_after if rests else math.inf


def _follows_the_clock(job: JobRow) -> bool:
    """It is durable or the child of such a job, or the clock has started it."""
    spec = job.spec
    return spec.durable or spec.wakes_parent or bool(spec.start_at) or schedules.is_of_a_tick(job)


def _works(job: Job) -> bool:
    state, attempt = job.row.state, job.attempt
    if not isinstance(attempt, Attempt) or not state.waiting or state.resuming:
        return True
    return attempt.calls.wake_at() is None  # A child has ended, and its parent is about to hear.
