"""Following every job of a principal that matches a filter, as it appears on any node."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from arcp.runtime.service import lookup
from arcp.store.database import StoreError
from arcp.store.jobs import Listing
from arcp.store.rows import JobRow
from arcp.values import LIVE
from arcp.wire import messages as m
from arcp.wire.codec import Observe, Route

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_POLL = 0.1
_OVERLAP = 5.0  # seconds by which a job may be committed after its creation time
_PAGE = 500


async def observe(connection: "Connection", frame: m.Frame) -> None:
    assert isinstance(frame.message, Observe)
    scope = frame.message
    since = connection.node.clock.now() - _OVERLAP
    if scope.job_ids:
        jobs = [await lookup.find(connection, id) for id in scope.job_ids]
    else:
        jobs = await _list(connection, created_after=since)
        jobs += await _list(connection, statuses=list(LIVE))
    connection.send(m.Done(frame.id))
    for job in jobs:
        if not job.ended:
            _take(connection, scope, job, job.log_length)
    if not scope.job_ids:
        connection.node.spawn(_take_new(connection, scope, since, {job.id for job in jobs}))


async def _take_new(connection: "Connection", scope: Observe, since: float, seen: set[str]) -> None:
    while connection.attached and not scope.ended:
        with suppress(StoreError):  # the next round looks as far back
            now = connection.node.clock.now()
            jobs = await _list(connection, created_after=since)
            for job in reversed(jobs):
                # The session's own are followed already, and taken at their acceptance.
                if job.id not in seen and job.session_id != connection.delivery.session_id:
                    _take(connection, scope, job, 0)
            since, seen = max(since, now - _OVERLAP), {job.id for job in jobs}
        await asyncio.sleep(_POLL)


def _take(connection: "Connection", scope: Observe, job: JobRow, cursor: int) -> None:
    delivery = connection.delivery
    if scope.take(job.id, job.session_id, job.spec.trace_id) and job.id not in delivery.follows:
        delivery.follow(Route(job.id), cursor, job.log_length)


async def _list(
    connection: "Connection", statuses: list[str] | None = None, created_after: float | None = None
) -> list[JobRow]:
    node, jobs = connection.node, list[JobRow]()
    query = Listing(
        now=node.clock.now(), limit=_PAGE, statuses=statuses, created_after=created_after
    )
    while True:
        page = await node.store.jobs.page(connection.principal.name, query)
        jobs += page
        if len(page) < _PAGE:
            return jobs
        query.before = page[-1].created_at, page[-1].id
