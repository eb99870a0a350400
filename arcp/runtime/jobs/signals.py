"""What a cancel, an answer, a message or a child's end does to a job."""

import logging

from arcp.errors import Cancelled, InvalidRequest
from arcp.runtime.jobs import family, memos
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import approvers
from arcp.store import parts
from arcp.store.jobs import Jobs
from arcp.store.rows import AnswerSignal, CancelSignal, ChildEnded, JobRow, MessageSignal, Signal
from arcp.values import NO_REASON
from arcp.wire import records

audit = logging.getLogger("arcp.audit")


def apply(job: Job, signal: Signal) -> bool:
    """Act on a job that is owned here. False if it is too early to; raises if it is refused."""
    if job.over or not job.stored:
        return False
    if isinstance(signal, CancelSignal):
        _cancel(job, signal)
        return True
    if isinstance(signal, ChildEnded):
        family.child_ended(job, signal.child_id, signal.unspent)
        return True
    if job.attempt is None:  # Only the store can tell whether the signal is a repeat.
        return False
    if isinstance(signal, MessageSignal):
        return job.attempt.take_message(signal)
    if job.attempt.answer(signal):
        return True
    if can_take(job.row, signal):  # A lost attempt asked the question, and the next will again.
        return False
    raise _refusal(job.row)


def _cancel(job: Job, signal: CancelSignal) -> None:
    reason, by = signal.reason or "the job was cancelled", signal.by
    if by is not None:
        words = (by, job.id, job.row.agent, job.row.principal, reason)
        audit.info("%s cancels %s (%s) of %s: %r", *words, extra={"job_id": job.id})
    if by is not None and by != job.row.principal:
        reason = f"cancelled by {by}" + ("" if reason == NO_REASON else f": {reason}")
        job.report(records.CANCELLED, reason, by=by)
    job.fail(Cancelled(reason, details=None if by is None else {"by": by}))


def can_take(job: JobRow, signal: Signal) -> bool:
    """Whether the job, as it is stored, has any use for the signal."""
    if job.ended:
        return False
    return not isinstance(signal, AnswerSignal) or signal.question_id in (job.state.questions or ())


async def is_repeat(stored: Jobs, job_id: str, signal: Signal) -> bool:
    """Whether the job has taken this very answer or message already, from the same caller."""
    if isinstance(signal, MessageSignal):
        return await stored.memo(job_id, memos.MESSAGE + signal.message_id) is not None
    if not isinstance(signal, AnswerSignal) or not signal.question_id.startswith("ask_"):
        return False
    id = signal.question_id  # Release 0.1.0 stored an answer under the bare id.
    taken = await stored.memo(job_id, memos.ANSWER + id) or await stored.memo(job_id, id)
    if taken is not None and parts.is_reference(taken):
        taken = await stored.whole(job_id, taken)
    if taken != signal.value:
        return False
    return approvers.is_from(signal, await stored.memo(job_id, approvers.ANSWERED_BY + id))


async def refuse_unless_repeat(stored: Jobs, job: JobRow, signal: Signal) -> None:
    """For a job that cannot take the signal."""
    if not await is_repeat(stored, job.id, signal):
        raise _refusal(job)


def _refusal(job: JobRow) -> InvalidRequest:
    problem = f"has ended as {job.status}" if job.ended else "has no open question of that id"
    return InvalidRequest(f"job {job.id} {problem}", details={"status": job.status})
