"""Starting queued jobs, as far as this node has slots for them."""

from arcp.errors import Cancelled
from arcp.runtime.agents.execution import Executor, Launch
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.jobs import family, replay, rotation
from arcp.runtime.jobs.job import RUNTIME_LOST, Job
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import placement
from arcp.store.database import StoreError
from arcp.store.rows import JobRow

_BATCH = 128


class Queue:
    """The queue is the store's pending rows that no node owns. Only the scheduler calls `take`."""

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
        self._agenda = agenda
        self._jobs = jobs
        self._slots = slots
        self._registry = registry
        self._executor = executor
        self._vault = vault

    async def take(self) -> None:
        if self._slots.draining or not self._registry.local:
            return
        limit = min(self._room(), _BATCH)
        if not limit:
            self._slots.expect_queued(True)
            return
        rows = await self._store.jobs.claim_queued(self._node_id, list(self._registry.local), limit)
        self._slots.expect_queued(len(rows) == limit)
        if rows:
            await self._start_all(rows)
            if self._slots.jobs_queued:
                self._agenda.add(Chore.QUEUED)

    def _room(self) -> int:
        return placement.room_for_queued(free_slots=self._slots.free, draining=self._slots.draining)

    async def _start_all(self, rows: list[JobRow]) -> None:
        # Every read comes before the adoption, so that a failed one leaves no job half started.
        memos = await self._store.jobs.memos([row.id for row in rows])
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
                self._start(job, memos[job.id])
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

    def _start(self, job: Job, memos: dict[str, bytes]) -> None:
        job.expire_if_due()
        if job.over:
            return
        if not self._room():  # The room has gone since the claim began.
            job.interrupt(RUNTIME_LOST)
            return
        agent = self._registry.local[job.row.agent]
        launch = self._executor.begin(job, agent, agent.read_input(memos.pop(replay.INPUT)), memos)
        if rotation.held_by(job) and job.row.state.attempt > 1 and self._store.shared:
            self._tasks.spawn(self._launch_with_new_credentials(job, launch))
        else:
            self._journal.after(launch)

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
