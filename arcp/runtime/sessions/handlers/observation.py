"""Following every job of a principal that matches a filter, as it appears on any node."""

import asyncio
from contextlib import suppress

from arcp.clock import Clock
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.service.directory import Directory
from arcp.runtime.sessions.session import Session
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.values import LIVE
from arcp.wire import messages as m
from arcp.wire.codec import Observe, Route

_POLL = 0.1
_OVERLAP = 5.0  # A job may be committed this many seconds after its creation time.


class Observations:
    """Only the older dialect has such standing requests."""

    def __init__(self, directory: Directory, clock: Clock, tasks: Tasks) -> None:
        self._directory = directory
        self._clock = clock
        self._tasks = tasks

    async def observe(self, session: Session, frame: m.Frame, scope: Observe) -> None:
        directory, caller = self._directory, session.caller
        since = self._clock.now() - _OVERLAP
        if scope.job_ids:
            jobs = [await directory.find(caller, id) for id in scope.job_ids]
        else:
            jobs = await directory.own_jobs(caller, created_after=since)
            jobs += await directory.own_jobs(caller, statuses=list(LIVE))
        session.peer.send(m.Done(frame.id))
        for job in jobs:
            if not job.ended:
                _take(session, scope, job, job.log_length)
        if not scope.job_ids:
            self._tasks.spawn(self._take_new(session, scope, since, {job.id for job in jobs}))

    async def _take_new(
        self, session: Session, scope: Observe, since: float, seen: set[str]
    ) -> None:
        while not session.delivery.detached and not scope.ended:
            with suppress(StoreError):  # The next round looks as far back.
                now = self._clock.now()
                jobs = await self._directory.own_jobs(session.caller, created_after=since)
                for job in reversed(jobs):
                    # The session's own are followed already, and taken at their acceptance.
                    if job.id not in seen and job.session_id != session.id:
                        _take(session, scope, job, 0)
                since, seen = max(since, now - _OVERLAP), {job.id for job in jobs}
            await asyncio.sleep(_POLL)


def _take(session: Session, scope: Observe, job: JobRow, cursor: int) -> None:
    delivery = session.delivery
    if scope.take(job.id, job.session_id, job.spec.trace_id) and job.id not in delivery.follows:
        delivery.follow(Route(job.id), cursor, job.log_length)
