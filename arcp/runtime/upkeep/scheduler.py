"""Taking jobs from the store: queued ones, those of a dead node, and those that were signalled.

Every claim is made by this one loop, so that no job is ever adopted twice.
"""

import logging
import math
from typing import TYPE_CHECKING

from arcp.errors import AgentNotAvailable
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import family as inheritance
from arcp.runtime.jobs import signals
from arcp.runtime.jobs.job import INPUT, Job, deadline_of
from arcp.store.database import StoreError
from arcp.store.nodes import Replaced
from arcp.store.rows import JobRow, Signal

if TYPE_CHECKING:
    from arcp.runtime.node import Node

logger = logging.getLogger("arcp.runtime")

_POLL = 0.5
_BATCH = 128
_DOUBT = 35.0  # by when the database has ended a transaction that lost its client
_LOST = "the runtime was lost while the job ran"


class Dispatcher:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._jobs = node.store.jobs
        self._alarm = Alarm(node.clock)
        self._wanted: set[str] = set()
        self._in_doubt_until = 0.0  # a claim may land, unknown to us

    def job_queued(self) -> None:
        self.look_at("queue")
        self._node.cluster.hint("queue")

    def signal_sent(self) -> None:
        self.look_at("signal")

    def look_at(self, what: str) -> None:
        self._wanted.add(what)
        self._alarm.ring()

    async def recover(self) -> None:
        """At the start of a node that has its store to itself."""
        while await self._take_due():
            pass
        while await self._take_stranded():
            pass
        await self._node.journal.confirm()
        await self._take_queued()

    async def run(self) -> None:
        node, polled_at = self._node, 0.0
        while not node.cluster.membership.left:
            wanted, self._wanted = self._wanted, set()
            if not wanted or node.loop.time() - polled_at > _POLL:
                wanted |= {"doubt", "due", "signal", "queue"}
                polled_at = node.loop.time()
            try:
                await self._pass(wanted)
            except Replaced:
                if not node.cluster.membership.left:
                    raise
            except StoreError as error:
                logger.debug("cannot claim jobs: %s", error)
                self._in_doubt_until = math.inf
            await self._alarm.wait(_POLL)

    async def _pass(self, wanted: set[str]) -> None:
        if self._node.journal.failure is not None:
            return
        if "doubt" in wanted and (now := self._node.loop.time()) < self._in_doubt_until:
            await self._return_unknown()
            self._in_doubt_until = min(self._in_doubt_until, now + _DOUBT)
        if "due" in wanted and await self._take_due():
            self.look_at("due")
        if "stranded" in wanted and await self._take_stranded():
            self.look_at("stranded")
        if "signal" in wanted:
            await self._take_signals()
        if "queue" in wanted:
            await self._take_queued()

    async def _adopt(self, rows: list[JobRow]) -> list[Job]:
        node = self._node
        if any(row.id in node.jobs for row in rows):  # its last attempt here is still leaving
            await node.journal.committed()
        jobs = [Job(node, row) for row in rows]
        for job in jobs:
            job.inserted()
        return jobs

    async def _return_unknown(self) -> None:
        """Give back the jobs that the store says are this node's, and that it does not have."""
        node = self._node
        unknown = {row.id for row in await self._jobs.owned_by(node.id)} - node.jobs.keys()
        if unknown:  # or they ended during that read: a second one tells
            rows = [row for row in await self._jobs.owned_by(node.id) if row.id in unknown]
            for job in await self._adopt(rows):
                job.interrupt(_LOST)

    async def _take_stranded(self) -> bool:
        """End the queued jobs whose agent no node has."""
        node = self._node
        rows = await self._jobs.claim_stranded(node.id, self._offered(), _BATCH)
        if rows and node.store.shared:  # a worker may have joined that we have not heard of
            await node.cluster.membership.survey()
        offered = self._offered()
        for job in await self._adopt(rows):
            if job.row.agent in offered:
                job.interrupt(_LOST)
            else:
                job.fail(AgentNotAvailable(f"the runtime no longer has {job.row.agent}"))
        return len(rows) == _BATCH

    def _offered(self) -> list[str]:
        return [offer.id for offer in self._node.agents.offers()]

    async def _take_due(self) -> bool:
        node = self._node
        rows = await self._jobs.claim_due(node.id, node.clock.now(), _BATCH)
        for job in await self._adopt(rows):
            if not self._expire_if_due(job):
                job.interrupt(_LOST)
        return len(rows) == _BATCH

    def _expire_if_due(self, job: Job) -> bool:
        deadline = deadline_of(job.row)
        if deadline is not None and deadline <= self._node.clock.now():
            job.expire()
        return job.over

    async def _take_queued(self) -> None:
        node, slots = self._node, self._node.slots
        if node.draining or not node.agents.local:
            return
        if slots.free <= 0:
            slots.backlog = True  # so that the next free slot brings us back
            return
        limit = min(slots.free, _BATCH)
        rows = await self._jobs.claim_queued(node.id, list(node.agents.local), limit)
        slots.backlog = len(rows) == limit
        if not rows:
            return
        memos = await self._jobs.memos([row.id for row in rows])
        held = {row.id: await node.vault.sealed(row.id) for row in rows if row.state.credentials}
        parents = await inheritance.parents_of(node, rows)
        for job in await self._adopt(rows):
            job.memos = memos[job.id]
            inheritance.end_if_orphaned(job, parents)
            if job.over:
                continue
            try:
                if job.id in held:
                    job.hold_credentials(node.vault.unseal(held[job.id]))
                self._start(job)
            except Exception as error:
                job.fail(as_refusal(error))
        if slots.backlog:
            self.look_at("queue")

    def _start(self, job: Job) -> None:
        node = self._node
        if self._expire_if_due(job):
            return
        if node.slots.free <= 0 or node.draining:  # since the claim began
            job.interrupt(_LOST)
            return
        agent = node.agents.local[job.row.agent]
        job.begin(agent, agent.read_input(job.memos.pop(INPUT)))
        if job.credentials and job.row.state.attempt > 1 and node.store.shared:
            node.spawn(self._launch_with_new_credentials(job))
        else:
            node.journal.after(job.launch)

    async def _launch_with_new_credentials(self, job: Job) -> None:
        """The node of the lost attempt may be only cut off, with its agent still spending."""
        try:
            for credential in list((job.credentials or {}).values()):
                await self._node.vault.rotate(job, credential.id)
        except StoreError:
            job.interrupt(_LOST)
        except Exception as error:
            job.fail(as_refusal(error))
        job.launch()

    async def _take_signals(self) -> None:
        node = self._node
        found = await self._jobs.open_signals(node.id)
        # A cancel takes a job out of the queue; an answer waits for it to run.
        queued = [
            job_id
            for job_id, _, signal, owner, ended in found
            if owner is None and not ended and signal.question_id is None
        ]
        if queued:
            await self._adopt(await self._jobs.claim(node.id, queued))
        handled = False
        # Those that need no read go first, so that a failed read leaves no claimed job behind.
        for job_id, id, signal, _, ended in sorted(found, key=lambda one: one[0] not in node.jobs):
            if job_id not in node.jobs and not ended and signal.question_id is None:
                continue  # another node took the job first
            try:
                if not await self._act(job_id, signal):
                    continue
                node.signals.reply(job_id, id, None)
            except StoreError:
                raise
            except Exception as error:  # checking an answer runs the user's validators
                node.signals.reply(job_id, id, as_refusal(error))
            handled = True
        if handled:  # or the next pass would find them again
            await node.journal.committed()

    async def _act(self, job_id: str, signal: Signal) -> bool:
        job = self._node.jobs.get(job_id)
        if job is not None:
            if job.over:
                self._node.journal.after(self.signal_sent)
            return signals.apply(job, signal)
        row = await self._jobs.get(job_id)
        if not isinstance(row, JobRow):
            return False
        if not row.ended and signal.question_id in (None, *(row.state.questions or ())):
            return False
        await signals.refuse_unless_repeat(self._node, row, signal)
        return True
