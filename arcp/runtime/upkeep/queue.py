"""Starting jobs from the store: queued ones, and durable ones whose wait is over."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import json

from arcp.clock import Timer
from arcp.errors import Cancelled
from arcp.runtime.agents import kept_results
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
from arcp.runtime.rules import kept, lifecycle
from arcp.runtime.rules.offers import Offer
from arcp.runtime.upkeep.claims.claimer import Claimer
from arcp.runtime.upkeep.claims.deal import MOST_BYTES, Pick, Start
from arcp.runtime.upkeep.trials import Trials
from arcp.store import lanes
from arcp.store.database import Row, StoreError
from arcp.store.rows import JobRow
from arcp.store.writes import DateStart, UpdateSpec

_BATCH = 32  # All that one claim takes start in one turn of the loop.
_SOON = 1.0  # A later wake-up needs no timer yet, since a poll comes first.
_CONTENDED = 0.01  # Another node's claim takes about this long.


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
        self._claimer = Claimer(basics, slots, jobs, registry)
        self._trials = Trials(agenda)
        self._next_suspects: set[Job] = set()
        self._timer: Timer | None = None

    def can_run(self, row: JobRow) -> bool:
        return not self._slots.draining and row.agent in self._registry.local

    async def take(self) -> None:
        """Give free slots to the jobs whose turn it is, and be back when there may be more."""
        await self.try_suspects()  # A job that has begun goes ahead of one that has not.
        slots = self._slots
        if not self._registry.local:
            return
        if slots.free <= 0:
            slots.expect_queued(True)
            return
        claim = await self._claimer.claim(min(slots.free, _BATCH))
        slots.expect_queued(claim.is_full)
        if claim.contended:
            self._tasks.loop.call_later(_CONTENDED, self._agenda.add, Chore.QUEUED)
        self._look_again_in(claim.again_at - self._clock.now())
        picks = {}
        for pick in claim.picks:
            if pick.job is None:
                picks[pick.id] = pick
            else:
                slots.grant(pick.job, pick.place_number)
        if picks:
            rows = {row.id: row for row in claim.rows}
            await self._start_all([rows[id] for id in picks], picks)
        if claim.picks and claim.leaves_jobs:
            self._jobs.announce_queued()
        elif claim.picks or claim.is_full:
            self._agenda.add(Chore.QUEUED)

    def _look_again_in(self, delay: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if delay < _SOON:
            look = partial(self._agenda.add, Chore.QUEUED)
            self._timer = self._clock.call_later(max(0, delay), look)

    async def wake(self, ids: list[str]) -> None:
        """Start these jobs with or without a slot, since a caller waits for their reply."""
        for start in range(0, len(ids), _BATCH):
            sizes = await lanes.sizes(self._store.database, ids[start : start + _BATCH])
            for piece in _pieces(sizes):
                await self._start_all(await self._store.jobs.claim(self._node_id, piece), {})
                await asyncio.sleep(0)

    async def try_suspects(self) -> None:
        slots = self._slots
        jobs = [] if slots.draining else self._trials.next_up()
        for job in self._next_suspects.difference(jobs):  # It would sit on the others' slot.
            self._withdraw(job)
        self._next_suspects = set(jobs)
        again = partial(self._agenda.add, Chore.TRIALS)
        if not (jobs := [job for job in jobs if slots.request(job, again)]):
            return
        await self._journal.confirm()  # A message may have come for one of them.
        pasts = await past.load(self._store.jobs, [job.row for job in jobs])
        for job in jobs:
            self._trials.begun(job)
            self._start(job, pasts[job.id], None)

    async def free_unknown_places(self) -> None:
        await self._slots.places.free_unknown()

    def stop(self) -> None:
        self._look_again_in(math.inf)
        self._trials.stop()

    async def _start_all(self, rows: list[JobRow], picks: dict[str, Pick]) -> None:
        """It takes from `picks` the slot of each job that has one, and releases the rest."""
        try:
            # Every read comes before the adoption, so that a failed one leaves no job half started.
            ready = [row for row in rows if not lifecycle.is_suspect(row)]
            pasts = await past.load(self._store.jobs, ready)
            locked = [row.id for row in rows if row.state.credentials]
            sealed = {id: await self._vault.sealed(id) for id in locked}
            parents = await self._parents_of(rows)
            for job in await self._jobs.adopt(rows):
                self._prepare(job, parents, sealed.get(job.id))
                if job.id not in pasts:
                    job.on_stop(partial(self._withdraw, job))
                    self._trials.hold(job)
                    continue
                if (pick := picks.pop(job.id, None)) is not None:
                    self._slots.assign(job, pick.place_number)
                self._start(job, pasts.pop(job.id), pick and pick.start)
        finally:
            for pick in picks.values():
                self._slots.release(pick.place_number)

    def _withdraw(self, job: Job) -> None:
        """A suspect may have a slot, or a request for one, and no attempt to give that back."""
        if self._trials.is_held(job):
            self._slots.give_back(job)

    def _prepare(self, job: Job, parents: dict[str, JobRow], sealed: Sequence[Row] | None) -> None:
        spec = job.row.spec
        if spec.max_running or self._registry.local[job.row.agent].offer.concurrency:
            self._slots.note_capped(job)
        # The signal from a parent's end may come after its child is taken from the queue.
        if spec.parent_id and (spec.parent_id not in parents or parents[spec.parent_id].ended):
            job.fail(Cancelled(family.ORPHANED))
        elif sealed is not None:
            try:
                job.hold(self._vault.unseal(sealed))
            except Exception as error:
                job.fail(as_refusal(error))

    async def _parents_of(self, children: list[JobRow]) -> dict[str, JobRow]:
        """A parent on this node is given as its own row, which stays current."""
        ids = {row.spec.parent_id for row in children if row.spec.parent_id}
        parents = {id: job.row for id in ids if (job := self._jobs.get(id)) is not None}
        for id in ids - parents.keys():
            if isinstance(stored := await self._store.jobs.get(id), JobRow):
                parents[id] = stored
        return parents

    def _start(self, job: Job, before: Past, start: Start | None) -> None:
        self._begin(job, before, start)
        if job.attempt is None:
            self._slots.give_back(job)

    def _begin(self, job: Job, before: Past, start: Start | None) -> None:
        job.expire_if_due()
        if job.over:
            return
        # A drain may have begun during the claim. It starts only children that nobody else can.
        needed = (job.row.spec.parent_id or "") in self._jobs and not self._store.shared
        if self._slots.draining and job.row.status == "pending" and not needed:
            job.interrupt(RUNTIME_LOST)
            return
        agent, state = self._registry.local[job.row.agent], job.row.state
        if (result := before.memos.pop(kept.RESULT, None)) is not None:
            agent = kept_results.in_place_of(agent, job, result)
        try:
            data = bytes(job.row.spec.input) or before.memos.pop(memos.INPUT)
            job.keep(holdings.weight(data))
            input = agent.read_input(data)
        except Exception as error:
            job.fail(as_refusal(error))
            return
        self._make_durable(job, agent.offer, before)
        launch = self._executor.begin(job, agent, input, before)
        if start is not None:
            launch = partial(self._launch_and_date, launch, start)
        if state.questions:  # An answer may have come while it was away.
            self._agenda.add(Chore.SIGNALLED)
        lost_before = state.attempt > 1 and not state.resuming
        if rotation.held_by(job) and lost_before and self._store.shared:
            self._tasks.spawn(self._launch_with_new_credentials(job, launch))
        else:
            self._journal.after(launch)

    def _launch_and_date(self, launch: Launch, start: Start) -> None:
        """A rate's period runs from when the agent really began, and not from the claim."""
        launch()
        self._tasks.loop.call_soon(
            lambda: self._journal.write(DateStart(self._clock.now(), *start))
        )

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


def _pieces(sizes: dict[str, int]) -> Iterator[list[str]]:
    piece, total = [], 0
    for id, size in sizes.items():
        piece.append(id)
        if (total := total + size) >= MOST_BYTES:
            yield piece
            piece, total = [], 0
    if piece:
        yield piece
