"""The jobs that this node owns."""

from arcp.lease import Budget
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.runtime.core.logs import Log, Logs
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs import family
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.mailbox import Mailbox
from arcp.runtime.jobs.orphans import Orphans
from arcp.runtime.jobs.outbox import Outbox
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import lifecycle
from arcp.store.rows import ChildEnded, JobRow


class JobTable:
    """It makes each `Job`, holds it until its last write has committed, and acts for it."""

    def __init__(
        self,
        basics: Basics,
        *,
        logs: Logs,
        stats: Stats,
        agenda: Agenda,
        hints: Hints,
        mailbox: Mailbox,
        vault: Vault,
        outbox: Outbox,
    ) -> None:
        self._basics = basics
        self._logs = logs
        self._stats = stats
        self._agenda = agenda
        self._hints = hints
        self._mailbox = mailbox
        self._vault = vault
        self._outbox = outbox
        self._jobs: dict[str, Job] = {}
        self._orphans = Orphans(mailbox)

    def __len__(self) -> int:
        return len(self._jobs)

    def __contains__(self, id: str) -> bool:
        return id in self._jobs

    def get(self, id: str) -> Job | None:
        return self._jobs.get(id)

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def of_row(self, row: JobRow) -> Job | None:
        """The job that has this very row, and not a later stay of the same job."""
        job = self._jobs.get(row.id)
        return job if job is not None and job.row is row else None

    def add(self, row: JobRow) -> Job:
        log = self._logs.own(row.id, row.log_length)
        job = self._jobs[row.id] = Job(row, log, self._basics, self)
        return job

    async def adopt(self, rows: list[JobRow]) -> list[Job]:
        """Take in the rows that this node has just claimed in the store."""
        stored = self._basics.store.jobs
        children = {row.id: await stored.children(row) for row in rows if row.state.child_pages}
        if any(row.id in self._jobs for row in rows):  # Its last stay here is not yet committed.
            await self._basics.journal.committed()
        jobs = [self.add(row) for row in rows]
        for job in jobs:
            job.note_stored()
            job.children = children.get(job.id, job.children)
        return jobs

    def announce_queued(self) -> None:
        """A job has just been committed to the queue."""
        self._agenda.add(Chore.QUEUED)
        self._hints.chore(Chore.QUEUED)

    def announce_unowned(self, row: JobRow) -> None:
        """A live job has just been committed with no owner."""
        if row.wake_at is None:
            self.announce_queued()
        elif lifecycle.is_delayed(row):
            self._agenda.add(Chore.DUE)
        elif row.wake_at != lifecycle.NEVER:
            self._agenda.add(Chore.WOKEN)
            self._hints.chore(Chore.WOKEN)

    def disavow(self, row: JobRow) -> None:
        """The job's submit is refused after all, so no hook is to hear of it."""
        self._outbox.job_withdrawn(row)

    # What a job asks of its owner

    def cancel_children(self, ids: list[str]) -> list[Budget]:
        return self._orphans.cancel(ids, self._jobs)

    def question_asked(self, row: JobRow, question: bytes) -> None:
        self._outbox.question_asked(row, question, self._all_children(row))

    def job_ended(self, row: JobRow) -> None:
        if row.state.credentials:
            self._vault.retire_all(row.id)
        if row.spec.wakes_parent:
            self._tell_parent(row)
        elif row.spec.parent_id and (parent := self._jobs.get(row.spec.parent_id)):
            parent.expect_work()
        self._stats.job_ended(row)
        self._outbox.job_ended(row, self._all_children(row) if row.state.child_pages else None)

    def end_changed(self, row: JobRow) -> None:
        self._outbox.end_changed(row)

    def _all_children(self, row: JobRow) -> dict[str, bool] | None:
        return None if (job := self.of_row(row)) is None else job.children

    def _tell_parent(self, child: JobRow) -> None:
        """This commits with the child's end, so no crash can leave the parent waiting."""
        parent_id, unspent = child.spec.parent_id or "", child.state.budget
        parent = self._jobs.get(parent_id)
        if parent is not None and not parent.over:
            family.child_ended(parent, child.id, unspent)
        elif parent is None or not parent.row.ended:
            self._mailbox.notify(parent_id, ChildEnded(child.id, unspent))

    def log_grew(self, log: Log, count: int) -> None:
        self._stats.records += count
        self._hints.log_grew(log.id, log.length)

    def read_signals_again(self) -> None:
        self._agenda.add(Chore.SIGNALLED)

    def remove(self, job: Job, *, stays_live: bool) -> None:
        if self._jobs.get(job.id) is job:
            del self._jobs[job.id]
            self._logs.disown(job.log)
        if stays_live:
            self.announce_unowned(job.row)
