"""What becomes of a write that the store can never take: its owner fails, and nobody else.

The batch is mended so that the store stays consistent even if the node dies right after it:

- A new job goes with all its writes, and its submit is refused.
- A job that loses any write fails. Its new calls go too, so that its log of calls has no hole.
- Records have been numbered, so others take their positions. A session that has numbered them
  loses its link before it sends them, and reads the log when it resumes. A parent's session
  keeps its link, and reads the log at once.
- A cost was really spent, so it stays, and a bare copy of its event takes that position.
- A session that loses its writes cannot be resumed.
"""

import logging
from collections.abc import Callable

import msgspec

from arcp.runtime.core.basics import Basics
from arcp.runtime.core.journal import Mending, Participant
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.rules import costs
from arcp.runtime.rules.lifecycle import unstorable
from arcp.store import isolation, rows, writes
from arcp.store.batch import Batch
from arcp.store.database import Unstorable
from arcp.store.isolation import Culprit, NewJobPart, SessionPart
from arcp.store.spending import Cost
from arcp.store.writes import Write
from arcp.wire import failures, records

logger = logging.getLogger("arcp.runtime")

_LOST_EVENT = msgspec.json.encode({"level": "error", "message": "this event could not be stored"})


class Culprits:
    def __init__(self, basics: Basics, jobs: JobTable) -> None:
        self._timestamps = basics.timestamps
        self._jobs = jobs

    def settle(self, mending: Mending, culprits: list[Culprit]) -> None:
        for part, _ in culprits:
            isolation.remove(mending.batch, part)
        for part, error in culprits:
            if isinstance(part, NewJobPart):
                self._refuse_job(mending, part, error)
            elif isinstance(part, SessionPart):
                self._end_session(mending, part, error)
            elif isinstance(part, writes.OpenSession):
                mending.refused[part.session_id] = error
            elif isinstance(part, writes.AddPart):
                mending.refused[part.name] = error
            elif isinstance(part, writes.PostSignal):
                self._refuse_signal(mending, part, error)
            elif isinstance(part, Write | Cost):
                self._fail_job(mending, part, error)

    def cannot_write(self, participant: Participant, batch: Batch, error: Exception) -> bool:
        """A job whose state has no JSON form fails. False for any other participant."""
        if not isinstance(participant, Job):
            return False
        _make_state_plain(participant)
        participant.fail(unstorable(f"the store cannot hold its state: {error!s:.200}"))
        batch.update_job(participant.row)
        participant.write_to(batch)
        return True

    def _refuse_job(self, mending: Mending, part: NewJobPart, error: Unstorable) -> None:
        logger.error("a submit is refused: %s", error)
        mending.refused[part.id] = error
        if (job := self._jobs.get(part.id)) is not None:
            if job.log.committing:
                mending.unsendable.add(job.id)
            job.log.committing = []
            self._discard(mending, job, lambda _: True)
            mending.batch.costs = [one for one in mending.batch.costs if one.job_id != job.id]
            job.abandon()

    def _end_session(self, mending: Mending, part: SessionPart, error: Unstorable) -> None:
        id = part.session[0]
        logger.error("session %s ends: %s", id, error)
        if id not in mending.unsendable:
            mending.unsendable.add(id)
            mending.batch.session_writes[part.session] = [writes.DetachSession(0.0, id)]

    def _refuse_signal(self, mending: Mending, post: writes.PostSignal, error: Unstorable) -> None:
        """The sender finds its refusal where it looks for the reply."""
        if mending.first_time(post.signal_id):
            mending.batch.add(writes.PostSignal(post.job_id, post.signal_id, b"{}"))
            reply = rows.encode(failures.to_failure(error))
            mending.batch.add(writes.ReplyToSignal(reply, post.job_id, post.signal_id))

    def _fail_job(self, mending: Mending, write: Write | Cost, error: Unstorable) -> None:
        id = getattr(write, "job_id", "")
        job = self._jobs.get(id)
        logger.error("%s of job %s is left out: %s", type(write).__name__, id or "-", error)
        if job is None or isinstance(write, writes.PostToLiveJob):
            return
        mending.refused[id] = error
        _uncharge(mending.batch, job, write)
        self._discard(mending, job, lambda other: isinstance(other, writes.AddCall))
        if isinstance(write, writes.AppendLog):
            self._replace_records(mending, job, write, error)
            return
        if isinstance(write, writes.UpdateJob) and mending.first_time(id):
            _make_state_plain(job)
            mending.batch.add(msgspec.structs.replace(write, state=rows.encode(job.row.state)))
        job.fail(unstorable(error.message))

    def _replace_records(
        self, mending: Mending, job: Job, lost: writes.AppendLog, error: Unstorable
    ) -> None:
        batch = mending.batch
        mending.unsendable.add(job.id)
        if mending.first_time((job.id, lost.last_position)):
            note = records.event(records.EVENT, b"log", self._timestamps.now(), _LOST_EVENT)
            notes = b"\n".join(costs.bare(one) or note for one in lost.records.split(b"\n"))
            batch.add(writes.AppendLog(job.id, lost.last_position, notes))
            batch.usage[job.row.principal] += len(notes)
        if (end := job.overrule(unstorable(error.message))) is None:
            return
        # The job's end is in this very batch.
        last = job.log.length + len(job.log.committing)
        for segment in batch.writes[writes.AppendLog]:
            assert isinstance(segment, writes.AppendLog)
            if (segment.job_id, segment.last_position) == (job.id, last):
                ended = segment.records[: segment.records.rfind(b"\n") + 1] + end
                batch.usage[job.row.principal] += len(ended) - len(segment.records)
                segment.records = ended
        if mending.first_time((job.id, "end")):
            batch.update_job(job.row)

    def _discard(self, mending: Mending, job: Job, unwanted: Callable[[Write], bool]) -> None:
        for batch in (mending.batch, mending.next_batch):
            for kind, found in batch.writes.items():
                kept = []
                for write in found:
                    if getattr(write, "job_id", None) == job.id and unwanted(write):
                        _uncharge(batch, job, write)
                    else:
                        kept.append(write)
                batch.writes[kind] = kept


def _uncharge(batch: Batch, job: Job, write: Write | Cost) -> None:
    charged = writes.AppendLog | writes.AddMemo | writes.AddCall
    if isinstance(write, charged) and job.row.principal in batch.usage:
        batch.usage[job.row.principal] -= len(msgspec.structs.astuple(write)[-1])


def _make_state_plain(job: Job) -> None:
    """Take out what its agent chose. The job has ended, or is about to."""
    state = job.row.state
    state.questions = state.artifact_ttls = state.message_schema = state.content_type = None
    if state.error is not None:
        state.error = msgspec.structs.replace(state.error, message="", details=None)
