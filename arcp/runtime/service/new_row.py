"""A new job's first row, on its way into the store."""

from arcp.runtime.core.journal import Journal, Participant, Stage
from arcp.runtime.jobs.job import Job
from arcp.store.batch import Batch, NewJob
from arcp.store.database import InDoubt, StoreError
from arcp.store.rows import JobRow
from arcp.store.store import LeftOut
from arcp.store.writes import AddMemo, Write


class NewRow(Participant):
    """The row is encoded when its commit begins, so a job that ends before that is written once."""

    __slots__ = ("_batch", "_extra", "_size", "in_doubt", "job", "key_was_taken", "refusal", "row")

    stage = Stage.NEW_JOBS

    def __init__(self, row: JobRow, job: Job | None, extra: list[Write], size: int) -> None:
        self.row = row
        self.job = job  # A job that goes to the queue has none.
        self.key_was_taken = False
        self.refusal: StoreError | None = None  # The store can never take the row.
        self.in_doubt = False  # A commit that held it got no answer, so it may be stored.
        self._extra = extra
        self._size = size
        self._batch: Batch | None = None

    def write_to(self, batch: Batch) -> None:
        if self.job is not None:
            self.job.note_stored()
        if self._size and self.row.ended and not self.row.spec.ttl:  # Nobody can read its input.
            self._extra, self._size = [one for one in self._extra if type(one) is not AddMemo], 0
        batch.new_jobs[self.row.id] = NewJob(self.row, self._extra, self._size)
        self._batch = batch

    def left_out(self, left_out: LeftOut) -> None:
        self.key_was_taken = self.row.id in left_out.duplicate_jobs
        if self._batch is not None and self.row.id not in self._batch.new_jobs:
            self.refusal = left_out.refused.get(self.row.id)

    def commit_failed(self, error: StoreError) -> None:
        if self._batch is not None and isinstance(error, InDoubt):
            self.in_doubt = True

    def withdraw(self, journal: Journal) -> None:
        """Keep the row out of the next try. Call it only from a reply that hears of a failure."""
        if self._batch is None:
            journal.exclude(self)
        else:
            self._batch.new_jobs.pop(self.row.id, None)
