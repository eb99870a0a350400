"""Taking jobs from the store: queued, woken, delayed and signalled ones, and a dead node's.

Every claim is made by this one loop, so that no job is ever adopted twice.
"""

import asyncio
import logging
import math
from functools import partial

from arcp.clock import Timer
from arcp.errors import AgentNotAvailable
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import RUNTIME_LOST
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.rules import lifecycle
from arcp.runtime.rules.offers import Catalogue
from arcp.runtime.upkeep.membership import Membership
from arcp.runtime.upkeep.queue import Queue
from arcp.runtime.upkeep.signal_reader import SignalReader
from arcp.store import delays
from arcp.store.database import StoreError
from arcp.store.nodes import Replaced

logger = logging.getLogger("arcp.runtime")

_POLL = 0.5
_POLLED = {Chore.DUE, Chore.SIGNALLED, Chore.WOKEN, Chore.QUEUED, Chore.TRIALS}
_BATCH = 128
_LATE_COMMIT = 35.0  # By then the database has ended a transaction that lost its client.


class Scheduler:
    """It does the chores on the agenda. It also polls for queued, due and signalled jobs."""

    def __init__(
        self,
        basics: Basics,
        *,
        agenda: Agenda,
        jobs: JobTable,
        catalogue: Catalogue,
        membership: Membership,
        queue: Queue,
        signals: SignalReader,
    ) -> None:
        self._node_id = basics.node_id
        self._store = basics.store
        self._journal = basics.journal
        self._clock = basics.clock
        self._loop = basics.tasks.loop
        self._agenda = agenda
        self._jobs = jobs
        self._catalogue = catalogue
        self._membership = membership
        self._queue = queue
        self._signals = signals
        self._due_timer: Timer | None = None
        self._missed: set[str] = set()
        self._unknown_claims_until = 0.0  # A claim that got no answer may land until then.

    async def recover(self) -> None:
        """Call it at the start of a node that has its store to itself."""
        while await self._take_due():
            pass
        while await self._take_unoffered():
            pass
        await self._journal.confirm()
        self._agenda.add(Chore.STRANDED)
        await self._signals.take()
        await self._queue.take()

    async def run(self) -> None:
        try:
            await self._run()
        finally:
            self._queue.stop()
            self._look_again_at(None)

    async def _run(self) -> None:
        polled_at = 0.0
        while not self._membership.left:
            chores = self._agenda.take()
            polling = not chores or self._loop.time() - polled_at > _POLL
            if polling:
                chores |= _POLLED
                polled_at = self._loop.time()
            try:
                await self._pass(chores, polling=polling)
            except Replaced:
                if not self._membership.left:
                    raise
            except StoreError as error:
                logger.debug("cannot claim jobs: %s", error)
                self._unknown_claims_until = math.inf
            if self._agenda:  # Neither the wait nor SQLite would let anything else run.
                await asyncio.sleep(0)
            await self._agenda.wait(_POLL)

    async def _pass(self, chores: set[Chore], *, polling: bool) -> None:
        if self._journal.failure is not None:
            return
        if polling and (now := self._loop.time()) < self._unknown_claims_until:
            await self._return_unknown()
            await self._queue.free_unknown_places()
            self._unknown_claims_until = min(self._unknown_claims_until, now + _LATE_COMMIT)
        if Chore.DUE in chores and await self._take_due():
            self._agenda.add(Chore.DUE)
        if Chore.UNOFFERED in chores and await self._take_unoffered():
            self._agenda.add(Chore.UNOFFERED)
        if Chore.SIGNALLED in chores:
            await self._signals.take()
        if Chore.QUEUED in chores or Chore.WOKEN in chores:
            await self._queue.take()
        if Chore.TRIALS in chores:
            await self._queue.try_suspects()
        if Chore.STRANDED in chores and await self._tell_stranded():
            self._agenda.add(Chore.STRANDED)

    async def _return_unknown(self) -> None:
        """Give back the jobs that the store says are this node's, and that it does not have."""
        owned = await self._store.jobs.owned_by(self._node_id)
        unknown = {row.id for row in owned if row.id not in self._jobs}
        if not unknown:
            return
        # A job may have ended during the first read. Read again before calling it lost.
        owned = await self._store.jobs.owned_by(self._node_id)
        for job in await self._jobs.adopt([row for row in owned if row.id in unknown]):
            job.interrupt(RUNTIME_LOST, crashed=True)

    async def _take_unoffered(self) -> bool:
        """End the queued jobs whose agent no node has. Returns whether there may be more."""
        rows = await self._store.jobs.claim_unoffered(self._node_id, self._offered(), _BATCH)
        if rows and self._store.shared:  # A worker may have joined that we have not heard of.
            await self._membership.survey()
        offered = self._offered()
        for job in await self._jobs.adopt(rows):
            if job.row.agent in offered or (job.row.spec.durable and job.row.state.attempt):
                job.interrupt(RUNTIME_LOST, crashed=True)
            else:
                job.fail(AgentNotAvailable(f"the runtime no longer has {job.row.agent}"))
        return any(row.agent not in offered for row in rows)

    async def _tell_stranded(self) -> bool:
        """Have the waiting jobs whose agent no node has say so. Returns whether there are more."""
        rows = await self._store.jobs.claim_stranded(self._node_id, self._offered(), _BATCH)
        for job in await self._jobs.adopt(rows):
            job.note_stranded()
            job.put_back()
        for agent in {row.agent for row in rows} - self._missed:
            self._missed.add(agent)
            logger.warning("jobs of %s are waiting, and no node has that version", agent)
        return len(rows) == _BATCH

    def _offered(self) -> list[str]:
        return [offer.id for offer in self._catalogue.offers()]

    async def _take_due(self) -> bool:
        """See to the jobs whose `due_at` has come. Returns whether there may be more."""
        now = self._clock.now()
        any_due, next_due = await delays.glance(self._store.database, now)
        self._look_again_at(next_due)
        return any_due and (await self._queue_delayed(now) or await self._take_overdue(now))

    def _look_again_at(self, time: float | None) -> None:
        if self._due_timer is not None:
            self._due_timer.cancel()
            self._due_timer = None
        if time is not None:
            look = partial(self._agenda.add, Chore.DUE)
            self._due_timer = self._clock.call_later(max(0, time - self._clock.now()), look)

    async def _queue_delayed(self, now: float) -> bool:
        """From its start on, a delayed job is queued like any other, under every cap and rate."""
        agents = await delays.release(self._store.database, now, _BATCH, lifecycle.deadline_of)
        if agents:
            self._jobs.announce_queued()
            # Only the nodes of a cluster look for such jobs by themselves.
            if not self._store.shared and agents.difference(self._offered()):
                self._agenda.add(Chore.UNOFFERED)
        return bool(agents)

    async def _take_overdue(self, now: float) -> bool:
        """End or queue a dead node's jobs, and end those that are past a deadline in the queue."""
        rows = await self._store.jobs.claim_due(self._node_id, now, _BATCH)
        for job in await self._jobs.adopt(rows):
            job.expire_if_due()
            job.interrupt(RUNTIME_LOST, crashed=True)
        return len(rows) == _BATCH
