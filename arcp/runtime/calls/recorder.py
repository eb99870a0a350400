"""Adding to a job's log of calls, and what happens when a replay cannot follow it."""

import logging
from collections.abc import Callable
from functools import partial

from arcp.errors import ARCPError, InternalError
from arcp.runtime.calls.call import Call
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import recording
from arcp.runtime.rules.recording import Entry, Recording
from arcp.store.writes import AddCall, AddMemo

logger = logging.getLogger("arcp.runtime")

_SMALL = 16 * 1024  # An outcome of this size never waits for room in a commit.
_PIECE = 1024 * 1024

_REMEDIES = (
    "Give a call whose arguments vary a key=, put the clock or a random value in a step, guard an "
    "edit with ctx.changed, or give the new code a new version"
)


class Recorder:
    """For a job that cannot run again it stores nothing, and every entry counts as committed."""

    def __init__(self, job: Job, past: Recording, basics: Basics) -> None:
        self.job = job
        self.past = past
        self.enabled = job.row.spec.recorded
        self.durable = job.row.spec.durable
        self.committed = self._written = past.length
        self._journal = basics.journal
        self._limits = basics.settings.limits
        self._size = 0
        self._must_commit = False
        self._warned: set[str] = set()

    def write(self, entry: Entry, then: Callable[[], object] | None = None) -> None:
        """It gives the entry its number, and calls `then` after the commit."""
        job = self.job
        if job.over or not self.enabled:
            return
        data = job.redact_json(recording.encode(entry))
        if self._admit(entry, len(data)):
            self._add(entry, data, then)
            job.note_progress()

    async def prepare(self, call: Call, outcome: bytes) -> bool:
        """Wait until a commit has room for it. Returns whether it has been stored in pieces.

        Everybody on the node waits for the same commit, so none takes a large outcome whole.
        """
        job = self.job
        if len(outcome) <= _SMALL or job.over or not self.enabled:
            return False
        if len(outcome) <= _PIECE:
            await self._journal.make_room(job.row.principal, len(outcome))
            return False
        if self._admit(Entry(recording.VALUE, call.id, name=call.name, data=outcome), len(outcome)):
            outcome = job.redact_json(outcome)
            for nth, start in enumerate(range(0, len(outcome), _PIECE)):
                await self._journal.make_room(job.row.principal, _PIECE)
                job.require_live()
                piece = Entry(recording.PIECE, call.id, nth=nth)
                piece.data = outcome[start : start + _PIECE]
                self._add(piece, recording.encode(piece), None)
        return True

    def _admit(self, entry: Entry, size: int) -> bool:
        """Count `size` more bytes for the entry, or else fail the job."""
        self._size += size
        if len(entry.data) > self._limits.step_size or self._size > self._limits.stored_bytes:
            self._refuse(entry)
        else:
            self.job.expect_to_store(size)
        return not self.job.over

    def _add(self, entry: Entry, data: bytes, then: Callable[[], object] | None) -> None:
        self._written += 1
        entry.number = self._written
        self._journal.write(AddCall(self.job.id, entry.number, data))
        self._journal.charge(self.job.row.principal, len(data))
        self._journal.after(partial(self._landed, entry.number, then))

    def _landed(self, number: int, then: Callable[[], object] | None) -> None:
        self.committed = number
        if then is not None:
            then()

    def _refuse(self, entry: Entry) -> None:
        size, limits = len(entry.data), self._limits
        limit = "step_size" if size > limits.step_size else "stored_bytes"
        problem = (
            f"the value of {recording.describe(entry.kind, entry.name)} takes {size} bytes, which "
            f"passes the {limit} limit of {getattr(limits, limit)}; store it as an artifact"
        )
        self.job.fail(InternalError(problem, retryable=False))

    def add_memo(self, name: str, data: bytes) -> None:
        """It is stored before the next effect."""
        if not self.job.over:
            self._journal.write(AddMemo(self.job.id, name, data))
            self._journal.charge(self.job.row.principal, len(data))
            self._must_commit = True

    def commit_before_next_effect(self) -> None:
        self._must_commit = True

    async def flush(self) -> None:
        """An effect may follow only from what a later attempt would find."""
        if self.committed < self._written or self._must_commit:
            self._must_commit = False
            await self._journal.committed()

    def forget(self, call: str) -> None:
        known = self.past.ends.get(call) or self.past.starts.get(call) or Entry("", call)
        self.past.forget(call)
        # A reader of the job's steps needs the scope and the name.
        self.write(Entry(recording.FORGET, call, known.scope, known.name))

    def diverged(self, how: str) -> None:
        problem = f"the replay has diverged: {how}. {_REMEDIES}"
        error = InternalError(problem, retryable=False, details={"cause": "diverged"})
        self.object(error, "From here on, steps are matched by name and count")

    def object(self, error: ARCPError, otherwise: str) -> None:
        """It fails a durable job. An agent with `retries` promised less, and gets a warning."""
        if not self.durable:
            self.warn(f"{error.message}. {otherwise}")
        elif not self.job.over:
            self.log(error.message)
            self.job.fail(error)

    def warn(self, problem: str) -> None:
        """Tell the job's readers and the runtime's log, once in an attempt."""
        if not self.job.over and problem not in self._warned:
            self._warned.add(problem)
            self.job.warn(problem)
            self.log(problem)

    def log(self, problem: str) -> None:
        job = self.job
        text = job.redact(problem.encode()).decode()
        logger.warning("job %s: %s", job.id, text, extra={"job_id": job.id})
