"""Finding the job that a request names, if its caller may see it."""

import re
from typing import TYPE_CHECKING

from arcp.errors import InvalidRequest, JobExpired, JobNotFound, PermissionDenied
from arcp.store.rows import JobRow, Tombstone
from arcp.units import timestamp

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_JOB_ID = re.compile(r"job_[0-9A-Z]{26}")


async def find(connection: "Connection", job_id: str | None, *, following: bool = False) -> JobRow:
    """`following` is for a caller that followed the job before it expired, and so keeps it."""
    if job_id is None:
        raise InvalidRequest("the request names no job_id")
    node = connection.node
    job = await node.store.jobs.get(job_id) if _JOB_ID.fullmatch(job_id) else None
    if job is not None:
        own = job.principal == connection.principal.name
        if isinstance(job, JobRow) and (following or not has_expired(job, node.clock.now())):
            if own or connection.permissions.may_watch(job.principal):
                return job
            raise PermissionDenied(f"job {job_id} belongs to another principal")
        if own:
            raise expired(job)
    raise JobNotFound(f"there is no job {job_id[:80]!r}")


def has_expired(job: JobRow, now: float) -> bool:
    """By the deadline itself, so that the answer does not depend on when the sweeper ran."""
    return job.retain_until is not None and job.retain_until <= now


def expired(job: JobRow | Tombstone) -> JobExpired:
    finished_at, expired_at = timestamp(job.finished_at or 0), timestamp(job.retain_until or 0)
    return JobExpired(
        f"job {job.id} finished at {finished_at}, and its ttl ran out at {expired_at}",
        details={"job_id": job.id, "finished_at": finished_at, "expired_at": expired_at},
    )
