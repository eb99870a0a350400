"""Finding and listing the jobs that a caller may see (§6.6)."""

import logging
import math
import re

from arcp.clock import Clock
from arcp.errors import InvalidRequest, PermissionDenied
from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.store.jobs import Jobs, Listing
from arcp.store.rows import JobRow
from arcp.units import parse_time
from arcp.values import LIVE, TERMINAL
from arcp.wire import features
from arcp.wire import messages as m

audit = logging.getLogger("arcp.audit")

_JOB_ID = re.compile(r"job_[0-9A-Z]{26}")
_OWN_PAGE = 500


class Directory:
    """It reads the store, so it knows the jobs of every node."""

    def __init__(self, stored: Jobs, clock: Clock) -> None:
        self._stored = stored
        self._clock = clock

    async def find(self, caller: Caller, job_id: str | None, *, followed: bool = False) -> JobRow:
        """`followed` is for a caller that followed the job before it expired, and so keeps it."""
        if job_id is None:
            raise InvalidRequest("the request names no job_id")
        job = await self._stored.get(job_id) if _JOB_ID.fullmatch(job_id) else None
        return access.visible_job(caller, job_id, job, self._clock.now(), followed=followed)

    async def find_to_follow(
        self, caller: Caller, job_id: str | None, *, followed: bool = False
    ) -> JobRow:
        """Like `find`, and it writes the decision to the audit log."""
        name, extra = caller.principal.name, {"job_id": job_id}
        try:
            job = await self.find(caller, job_id, followed=followed)
        except PermissionDenied:
            audit.warning("%s may not subscribe to %s", name, job_id, extra=extra)
            raise
        audit.debug("%s subscribes to %s of %s", name, job.id, job.principal, extra=extra)
        return job

    async def search(
        self, caller: Caller, wanted: m.JobFilter, *, limit: int, cursor: str | None = None
    ) -> list[JobRow]:
        """The newest `limit` jobs that match. `cursor_after` one of them gives the next page."""
        if wanted.job_id is not None:
            return [await self.find(caller, wanted.job_id)]
        query = Listing(now=self._clock.now(), limit=limit, agent=wanted.agent)
        if wanted.status:
            query.statuses = _statuses(caller, wanted.status)
        if wanted.created_after is not None:
            query.created_after = parse_time(wanted.created_after, "created_after").timestamp()
        if cursor:
            query.before = _place(cursor)
        everyone = await self._stored.principals() if caller.permissions.watch else ()
        found: list[JobRow] = []
        for principal in access.listed_principals(caller, everyone):
            found += await self._stored.page(principal, query)
        return sorted(found, key=lambda job: (job.created_at, job.id), reverse=True)[:limit]

    async def own_jobs(
        self,
        caller: Caller,
        *,
        statuses: list[str] | None = None,
        created_after: float | None = None,
    ) -> list[JobRow]:
        """All of the caller's own that match, newest first."""
        query = Listing(
            now=self._clock.now(), limit=_OWN_PAGE, statuses=statuses, created_after=created_after
        )
        jobs: list[JobRow] = []
        while True:
            page = await self._stored.page(caller.principal.name, query)
            jobs += page
            if len(page) < _OWN_PAGE:
                return jobs
            query.before = page[-1].created_at, page[-1].id


def cursor_after(job: JobRow) -> str:
    return f"{job.created_at!r}:{job.id}"


def _place(cursor: str) -> tuple[float, str]:
    created_at, _, job_id = cursor.partition(":")
    try:
        if _JOB_ID.fullmatch(job_id) and math.isfinite(float(created_at)):
            return float(created_at), job_id
    except ValueError:
        pass
    raise InvalidRequest(f"{cursor[:80]!r} is not a cursor that this runtime gave out")


def _statuses(caller: Caller, asked: list[str]) -> list[str]:
    if unknown := set(asked).difference(LIVE, TERMINAL):
        known = ", ".join(LIVE + TERMINAL)
        raise InvalidRequest(f"unknown status {min(unknown)[:80]!r}; use one of {known}")
    # A caller that cannot answer questions sees a job that asks one as running.
    if "running" in asked and features.INPUT not in caller.features:
        return [*asked, "input_required"]
    return list(asked)
