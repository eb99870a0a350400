"""Following every job of a principal that matches a filter, as it appears on any node."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from arcp.clock import Clock
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory, take_turn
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
        """Each job is taken as it is read. The codec drops its frames until the reply."""
        since = self._clock.now() - _OVERLAP
        seen: dict[str, float] = {}  # Each job that is newer than `since` has its creation time.
        async for job in self._present(session.caller, scope, since):
            if session.delivery.detached:
                return
            if job.created_at > since:
                seen[job.id] = job.created_at
            if not job.ended:
                _take(session, scope, job, job.log_length)
        session.peer.send(m.Done(frame.id))
        if not scope.job_ids:
            self._tasks.spawn(self._take_new(session, scope, since, seen))

    async def _present(self, caller: Caller, scope: Observe, since: float) -> AsyncIterator[JobRow]:
        own_jobs = self._directory.own_jobs
        if scope.job_ids:
            for id in scope.job_ids:
                await take_turn(caller)
                yield await self._directory.find_to_follow(caller, id)
            return
        for pages in (own_jobs(caller, created_after=since), own_jobs(caller, statuses=list(LIVE))):
            async for page in pages:
                for job in page:
                    yield job

    async def _take_new(
        self, session: Session, scope: Observe, since: float, seen: dict[str, float]
    ) -> None:
        own_jobs = self._directory.own_jobs
        while not session.delivery.detached and not scope.ended:
            with suppress(StoreError):  # The next round looks as far back.
                now = self._clock.now()
                async for page in own_jobs(session.caller, created_after=since, known=seen):
                    for job in reversed(page):
                        seen[job.id] = job.created_at
                        # The session's own are followed already, and taken at their acceptance.
                        if job.session_id != session.id:
                            _take(session, scope, job, 0)
                since = max(since, now - _OVERLAP)
                seen = {id: created_at for id, created_at in seen.items() if created_at > since}
            await asyncio.sleep(_POLL)


def _take(session: Session, scope: Observe, job: JobRow, cursor: int) -> None:
    delivery = session.delivery
    if scope.take(job.id, job.session_id, job.spec.trace_id) and job.id not in delivery.follows:
        route = Route(job.id, sight=access.require_sight(session.caller, job))
        delivery.follow(route, cursor, job.log_length)
