"""A job's states, its deadlines, and what becomes of it when an attempt is lost."""

from enum import Enum, auto

from arcp.errors import (
    ARCPError,
    Cancelled,
    InternalError,
    InvalidRequest,
    JobExpired,
    LeaseExpired,
    Timeout,
)
from arcp.store.rows import JobRow, JobSpec, Tombstone
from arcp.units import timestamp
from arcp.values import TERMINAL, Status

# A job goes back to `pending` when its attempt is lost. A status without a row is terminal.
NEXT: dict[Status, frozenset[Status]] = {
    "pending": frozenset({"running", "error", "cancelled", "timed_out"}),
    "running": frozenset({"input_required", "pending", *TERMINAL}),
    "input_required": frozenset({"running", "pending", *TERMINAL}),
}
NEVER = 1e18  # This is the `wake_at` of a job that only a signal can wake.
DELAYED = 2e18  # And this is that of one whose start has yet to come. Its `due_at` says when.
_STATUS_OF_CODE: dict[str, Status] = {Cancelled.code: "cancelled", Timeout.code: "timed_out"}


def status_after(error_code: str) -> Status:
    return _STATUS_OF_CODE.get(error_code, "error")


# Run limits


def deadline_of(spec: JobSpec) -> float | None:
    """When the first of its run limits ends the job."""
    lease, runtime = spec.lease_deadline, spec.runtime_deadline
    if lease is None or runtime is None:
        return runtime if lease is None else lease
    return min(lease, runtime)


def is_delayed(job: JobRow) -> bool:
    return job.wake_at == DELAYED


def due_at(job: JobRow) -> float | None:
    """When some node must look at the job, if none has it until then."""
    deadline = deadline_of(job.spec)
    if job.wake_at != DELAYED:
        return deadline
    return min(filter(None, (job.spec.start_at, deadline)))


def latest_end(spec: JobSpec) -> float | None:
    """When its own run limits, or an ancestor's, will have ended the job."""
    return min(filter(None, (deadline_of(spec), spec.ancestors_deadline)), default=None)


def unstorable(problem: str) -> InternalError:
    return InternalError(problem, retryable=False, details={"cause": "unstorable"})


def deadline_error(spec: JobSpec) -> ARCPError:
    if deadline_of(spec) == spec.lease_deadline:
        return LeaseExpired(f"the lease expired at {spec.expires_at}")
    return Timeout(f"the job ran past its max_runtime of {spec.max_runtime:g} s")


# Retries


class AfterLoss(Enum):
    PUT_BACK = auto()  # No attempt had begun.
    UNDO_ATTEMPT = auto()  # Its agent never started, so the attempt does not count.
    WAIT_ON = auto()  # It is woken again at once, and nobody need hear of that.
    FREE_RETRY = auto()
    RETRY = auto()
    FAIL = auto()


def after_loss(job: JobRow, *, launched: bool, crashed: bool) -> AfterLoss:
    """What becomes of a live job that its node cannot keep.

    `launched` is false only where it is certain that the attempt's agent never started.
    """
    spec, state = job.spec, job.state
    if job.status == "pending" or job.wake_at is not None:
        return AfterLoss.PUT_BACK
    if not launched:
        return AfterLoss.WAIT_ON if state.resuming else AfterLoss.UNDO_ATTEMPT
    if not spec.recorded:
        return AfterLoss.FAIL
    if state.waiting and not (crashed and (state.resuming or state.beside)):
        return AfterLoss.WAIT_ON if spec.durable else AfterLoss.FREE_RETRY
    if is_bound_by_its_stream(job):
        return AfterLoss.FAIL
    if state.bystander if crashed else spec.durable:
        return AfterLoss.FREE_RETRY
    return AfterLoss.RETRY if retries_left(job) > 0 else AfterLoss.FAIL


def is_bound_by_its_stream(job: JobRow) -> bool:
    """An agent with `retries` is promised that it does not run again if it was lost mid-stream."""
    return job.state.streamed and job.spec.retries > 0 and not job.spec.durable


def retries_left(job: JobRow) -> int:
    return job.spec.retries - (job.state.attempt - 1 - job.state.free)


def is_unloaded(job: JobRow) -> bool:
    """It was waiting when it left memory, and its replay will end in the same waits."""
    return job.wake_at is not None and job.status != "pending"


def outlasts_a_stop(job: JobRow) -> bool:
    """Whether a stop now would cost it nothing, so that a drain need not wait for it."""
    only_waits = bool(job.state.waiting) and not job.state.resuming
    return job.status == "pending" or (job.spec.recorded and only_waits)


def is_suspect(job: JobRow) -> bool:
    """It was running at two crashes in a row, so it may be their cause."""
    return job.state.crashes >= 2 and job.status == "pending"


def stranded_message(job: JobRow) -> str:
    if is_delayed(job):
        return f"no node has {job.agent}; the job fails unless one does by its start"
    return f"no node has {job.agent}; the job waits until one does, or until it is cancelled"


# Retention


def require_purged_in_time(ttl: float, longest: float) -> None:
    if ttl > longest:
        raise InvalidRequest(
            f"a strict runtime keeps a finished job for at most its resume_window of {longest:g} "
            f"s, not for {ttl:g} s; lower the ttl, or raise the window"
        )


def has_expired(job: JobRow, now: float) -> bool:
    """It goes by the deadline, so that the answer does not depend on when the sweeper ran."""
    return job.retain_until is not None and job.retain_until <= now


def expired(job: JobRow | Tombstone) -> JobExpired:
    finished_at, expired_at = timestamp(job.finished_at or 0), timestamp(job.retain_until or 0)
    return JobExpired(
        f"job {job.id} finished at {finished_at}, and it was deleted or "
        f"its ttl ran out at {expired_at}",
        details={"job_id": job.id, "finished_at": finished_at, "expired_at": expired_at},
    )
