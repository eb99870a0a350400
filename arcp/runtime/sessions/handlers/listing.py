"""Listing jobs (§6.6) and nodes."""

import math
from typing import TYPE_CHECKING

import msgspec

from arcp.errors import InvalidRequest
from arcp.runtime.service import lookup
from arcp.runtime.sessions import views
from arcp.store.jobs import Listing
from arcp.store.rows import JobRow
from arcp.units import parse_time
from arcp.values import LIVE, TERMINAL
from arcp.wire import features
from arcp.wire import messages as m

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_DEFAULT_PAGE = 100
_LARGEST_PAGE = 1000
_ENVELOPE_SIZE = 4096


async def list_jobs(connection: "Connection", frame: m.Frame) -> None:
    connection.require(features.LIST_JOBS, "session.list_jobs")
    assert isinstance(frame.message, m.ListJobs)
    request = frame.message
    limit = min(request.limit or _DEFAULT_PAGE, _LARGEST_PAGE)
    if request.filter is not None and request.filter.job_id is not None:
        found = [await lookup.find(connection, request.filter.job_id)]
    else:
        found = await _search(connection, _query(connection, request, limit + 1))
    page = found[:limit]
    seqs = await connection.node.store.jobs.last_seqs(page)
    entries = [
        views.summary(job, connection.features, seq) for job, seq in zip(page, seqs, strict=True)
    ]
    room = connection.max_frame_size - _ENVELOPE_SIZE
    while len(entries) > 1 and len(msgspec.json.encode(entries)) > room:
        del entries[len(entries) // 2 :]
    last = found[len(entries) - 1] if len(entries) < len(found) else None
    connection.send(m.Jobs(entries, f"{last.created_at!r}:{last.id}" if last else None, frame.id))


def _query(connection: "Connection", request: m.ListJobs, limit: int) -> Listing:
    wanted = request.filter or m.JobFilter()
    query = Listing(now=connection.node.clock.now(), limit=limit, agent=wanted.agent)
    if wanted.status:
        if unknown := set(wanted.status).difference(LIVE, TERMINAL):
            known = ", ".join(LIVE + TERMINAL)
            raise InvalidRequest(f"unknown status {min(unknown)[:80]!r}; use one of {known}")
        query.statuses = list(wanted.status)
        if "running" in wanted.status and features.INPUT not in connection.features:
            query.statuses.append("input_required")
    if wanted.created_after is not None:
        query.created_after = parse_time(wanted.created_after, "created_after").timestamp()
    if request.cursor:
        query.before = _place(request.cursor)
    return query


def _place(cursor: str) -> tuple[float, str]:
    created_at, _, job_id = cursor.partition(":")
    try:
        if job_id.startswith("job_") and math.isfinite(float(created_at)):
            return float(created_at), job_id
    except ValueError:
        pass
    raise InvalidRequest(f"{cursor[:80]!r} is not a cursor that this runtime gave out")


async def _search(connection: "Connection", query: Listing) -> list[JobRow]:
    jobs, permissions = connection.node.store.jobs, connection.permissions
    owners = {connection.principal.name}
    if permissions.watch:
        owners.update(filter(permissions.may_watch, await jobs.principals()))
    found = [job for owner in owners for job in await jobs.page(owner, query)]
    return sorted(found, key=lambda job: (job.created_at, job.id), reverse=True)


async def list_nodes(connection: "Connection", frame: m.Frame) -> None:
    connection.require(features.NODES, "listing nodes")
    connection.send(m.Nodes(await connection.node.cluster.describe(), frame.id))
