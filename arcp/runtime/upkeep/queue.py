"""Starting jobs from the store: queued ones, and durable ones whose wait is over."""

import math

from msgspec import json

from arcp.clock import Timer
from arcp.errors import Cancelled
from arcp.runtime.agents.execution import Executor, Launch
from arcp.runtime.agents.registry import Registry
from arcp.runtime.calls import past
from arcp.runtime.calls.past import Past
from arcp.runtime.core import holdings
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import family, memos, rotation
from arcp.runtime.jobs.job import RUNTIME_LOST, Job
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import lifecycle, placement
from arcp.runtime.rules.offers import Offer
from arcp.runtime.upkeep.trials import Trials
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.store.writes import UpdateSpec

_BATCH = 128
_SOON = 1.0  # A later wake-up needs no timer yet, since a poll comes first.


class Queue:
    """The queue is the store's pending rows that no node owns. Only the scheduler calls this."""

    def __init__(
        self,
        basics: Basics,
        *,
        agenda: Agenda,
        jobs: JobTable,
        slots: Slots,
        registry: Registry,
        executor: Executor,
        vault: Vault,
    ) -> None:
        self._node_id = basics.node_id
        self._store = basics.store
        self._journal = basics.journal
        self._tasks = basics.tasks
        self._clock = basics.clock
        self._agenda = agenda
        self._jobs = jobs
        self._slots = slots
        self._registry = registry
        self._executor = executor
        self._vault = vault
        self._trials = Trials(agenda)
        self._wakes_need_room = False
        self._wake_timer: Timer | None = None

    def can_run(self, row: JobRow) -> bool:
        return not self._slots.draining and row.agent in self._registry.local

    async def take(self) -> None:
        await self.try_suspects()  # A job that has begun goes ahead of one that has not.
        if self._wakes_need_room:
            await self.take_woken()
        if self._slots.draining or not self._registry.local:
            return
        limit = min(self._room(), _BATCH)
        if not limit or self._wakes_need_room:
            self._slots.expect_queued(True)
            return
        rows = await self._store.jobs.claim_queued(self._node_id, list(self._registry.local), limit)
        self._slots.expect_queued(len(rows) == limit)
        if rows:
            await self._start_all(rows)
            if self._slots.jobs_queued:
                self._agenda.add(Chore.QUEUED)

    async def take_woken(self) -> None:
        """Start the jobs that were set aside until now, and be back when the next one is due."""
        self._wakes_need_room = False
        if self._slots.draining or not self._registry.local:
            return
        wakes = await self._store.jobs.next_wakes(list(self._registry.local))
        agent = min(wakes, key=wakes.__getitem__, default="")
        now = self._clock.now()
        if (left := wakes.get(agent, math.inf) - now) > 0:
            self._wake_in(left)
        elif limit := min(self._room(), _BATCH):
            if rows := await self._store.jobs.claim_woken(self._node_id, agent, now, limit):
                await self._start_all(rows)
                self._agenda.add(Chore.WOKEN)
        else:
            self._wakes_need_room = True
            self._slots.expect_queued(True)

    def _wake_in(self, delay: float) -> None:
        if self._wake_timer is not None:
            self._wake_timer.cancel()
            self._wake_timer = None
        if delay < _SOON:
            self._wake_timer = self._clock.call_later(delay, lambda: self._agenda.add(Chore.WOKEN))

    async def wake(self, ids: list[str]) -> None:
        """Start these jobs with or without a slot, since a caller waits for their reply."""
        await self._start_all(await self._store.jobs.claim(self._node_id, ids), needs_room=False)

    async def try_suspects(self) -> None:
        if self._slots.draining or not (jobs := self._trials.next_up()) or not self._room():
            return
        await self._journal.confirm()  # A message may have come for one of them.
        pasts = await past.load(self._store.jobs, [job.row for job in jobs])
        for job in jobs[: self._room()]:
            self._trials.begun(job)
            self._start(job, pasts[job.id], needs_room=True)

    def stop(self) -> None:
        self._wake_in(math.inf)
        self._trials.stop()

    def _room(self) -> int:
        return placement.room_for_queued(free_slots=self._slots.free, draining=self._slots.draining)

    async def _start_all(self, rows: list[JobRow], *, needs_room: bool = True) -> None:
        # Every read comes before the adoption, so that a failed one leaves no job half started.
        ready = [row for row in rows if not lifecycle.is_suspect(row)]
        pasts = await past.load(self._store.jobs, ready)
        sealed = {row.id: await self._vault.sealed(row.id) for row in rows if row.state.credentials}
        parents = await self._parents_of(rows)
        for job in await self._jobs.adopt(rows):
            # The signal from a parent's end may come after its child is taken from the queue.
            parent_id = job.row.spec.parent_id
            if parent_id is not None and (parent_id not in parents or parents[parent_id].ended):
                job.fail(Cancelled(family.ORPHANED))
                continue
            try:
                if job.id in sealed:
                    job.hold(self._vault.unseal(sealed[job.id]))
            except Exception as error:
                job.fail(as_refusal(error))
            if job.id in pasts:
                self._start(job, pasts[job.id], needs_room=needs_room)
            else:
                self._trials.hold(job)

    async def _parents_of(self, children: list[JobRow]) -> dict[str, JobRow]:
        """A parent on this node is given as its own row, which stays current."""
        ids = {row.spec.parent_id for row in children if row.spec.parent_id}
        parents = {id: job.row for id in ids if (job := self._jobs.get(id)) is not None}
        for id in ids - parents.keys():
            if isinstance(stored := await self._store.jobs.get(id), JobRow):
                parents[id] = stored
        return parents

    def _start(self, job: Job, before: Past, *, needs_room: bool) -> None:
        job.expire_if_due()
        if job.over:
            return
        if needs_room and not self._room():  # The room has gone since the claim began.
            job.interrupt(RUNTIME_LOST)
            return
        agent, state = self._registry.local[job.row.agent], job.row.state
        try:
            job.keep(holdings.weight(before.memos[memos.INPUT]))
            input = agent.read_input(before.memos.pop(memos.INPUT))
        except Exception as error:
            job.fail(as_refusal(error))
            return
        self._make_durable(job, agent.offer, before)
        launch = self._executor.begin(job, agent, input, before)
        if state.questions:  # An answer may have come while it was away.
            self._agenda.add(Chore.SIGNALLED)
        lost_before = state.attempt > 1 and not state.resuming
        if rotation.held_by(job) and lost_before and self._store.shared:
            self._tasks.spawn(self._launch_with_new_credentials(job, launch))
        else:
            self._journal.after(launch)

    def _make_durable(self, job: Job, offer: Offer, before: Past) -> None:
        """Its agent has become durable. A log of calls under `retries` would not replay as that."""
        spec = job.row.spec
        has_calls = before.recording.length or (spec.ordered and job.children)
        if offer.durable and not spec.durable and not has_calls:
            spec.durable, spec.retries = True, max(spec.retries, offer.retries)
            spec.ordered = spec.ordered or not job.row.state.attempt
            self._journal.write(UpdateSpec(json.encode(spec), job.id))

    async def _launch_with_new_credentials(self, job: Job, launch: Launch) -> None:
        """The node of the lost attempt may be only cut off, with its agent still spending."""
        try:
            for credential in list(rotation.held_by(job).values()):
                await rotation.rotate(job, credential.id, self._vault, self._journal)
        except StoreError:
            job.interrupt(RUNTIME_LOST)
        except Exception as error:
            job.fail(as_refusal(error))
        launch()
