"""A job's states, its deadlines, and what becomes of it when an attempt is lost."""

from enum import Enum, auto

from arcp.errors import ARCPError, Cancelled, JobExpired, LeaseExpired, Timeout
from arcp.store.rows import JobRow, JobSpec, Tombstone
from arcp.units import timestamp
from arcp.values import TERMINAL, Status

# A job goes back to `pending` when its attempt is lost. A status without a row is terminal.
NEXT: dict[Status, frozenset[Status]] = {
    "pending": frozenset({"running", "error", "cancelled", "timed_out"}),
    "running": frozenset({"input_required", "pending", *TERMINAL}),
    "input_required": frozenset({"running", "pending", *TERMINAL}),
}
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


def deadline_error(spec: JobSpec) -> ARCPError:
    if deadline_of(spec) == spec.lease_deadline:
        return LeaseExpired(f"the lease expired at {spec.expires_at}")
    return Timeout(f"the job ran past its max_runtime of {spec.max_runtime:g} s")


# Retries


class AfterLoss(Enum):
    STAY_QUEUED = auto()  # No attempt had begun.
    UNDO_ATTEMPT = auto()  # Its agent never started, so the attempt does not count.
    RETRY = auto()
    FAIL = auto()


def after_loss(job: JobRow, *, launched: bool) -> AfterLoss:
    """What becomes of a live job that its node cannot keep.

    `launched` is false only where it is certain that the attempt's agent never started.
    """
    if job.status == "pending":
        return AfterLoss.STAY_QUEUED
    if not launched:
        return AfterLoss.UNDO_ATTEMPT
    # A caller may have read part of a streamed result, which no later attempt can take back.
    if job.state.attempt > job.spec.retries or job.state.streamed:
        return AfterLoss.FAIL
    return AfterLoss.RETRY


# Retention


def has_expired(job: JobRow, now: float) -> bool:
    """It goes by the deadline, so that the answer does not depend on when the sweeper ran."""
    return job.retain_until is not None and job.retain_until <= now


def expired(job: JobRow | Tombstone) -> JobExpired:
    finished_at, expired_at = timestamp(job.finished_at or 0), timestamp(job.retain_until or 0)
    return JobExpired(
        f"job {job.id} finished at {finished_at}, and its ttl ran out at {expired_at}",
        details={"job_id": job.id, "finished_at": finished_at, "expired_at": expired_at},
    )
