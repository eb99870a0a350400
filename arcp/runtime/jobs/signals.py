"""What a cancel or an answer does to a job."""

from arcp.errors import Cancelled, InvalidRequest
from arcp.runtime.jobs.job import Job
from arcp.store.jobs import Jobs
from arcp.store.rows import AnswerSignal, CancelSignal, JobRow, Signal


def apply(job: Job, signal: Signal) -> bool:
    """Act on a job that is owned here. False if it is too early to; raises if it is refused."""
    if job.over or not job.stored:
        return False
    if isinstance(signal, CancelSignal):
        job.fail(Cancelled(signal.reason or "the job was cancelled"))
        return True
    if job.attempt is not None and job.attempt.answer(signal):
        return True
    if can_take(job.row, signal):  # A lost attempt asked the question, and the next will again.
        return False
    raise _refusal(job.row)


def can_take(job: JobRow, signal: Signal) -> bool:
    """Whether the job, as it is stored, has any use for the signal."""
    if job.ended:
        return False
    return isinstance(signal, CancelSignal) or signal.question_id in (job.state.questions or ())


async def refuse_unless_repeat(stored: Jobs, job: JobRow, signal: Signal) -> None:
    """For a job that cannot take the signal. An answer that it has taken already is in order."""
    if not isinstance(signal, AnswerSignal) or not signal.question_id.startswith("ask_"):
        raise _refusal(job)
    if await stored.memo(job.id, signal.question_id) != signal.value:
        raise _refusal(job)


def _refusal(job: JobRow) -> InvalidRequest:
    problem = f"has ended as {job.status}" if job.ended else "has no open question of that id"
    return InvalidRequest(f"job {job.id} {problem}", details={"status": job.status})
