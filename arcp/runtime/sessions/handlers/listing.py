"""Listing jobs (§6.6) and nodes."""

import asyncio
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

import msgspec

from arcp.runtime.rules import access, views, visibility
from arcp.runtime.rules.visibility import Sight
from arcp.runtime.service.directory import Directory, cursor_after
from arcp.runtime.sessions.session import Session
from arcp.store.jobs import Jobs
from arcp.wire import features
from arcp.wire import messages as m

_DEFAULT_PAGE = 100
_LARGEST_PAGE = 1000
_LARGEST_REPLY = 2 * 1024 * 1024
_ENVELOPE_SIZE = 4096


class Listings:
    def __init__(
        self,
        directory: Directory,
        stored: Jobs,
        describe_nodes: Callable[[], Awaitable[list[m.NodeSummary]]],
        *,
        guards_totals: bool,
    ) -> None:
        self._guards_totals = guards_totals
        self._directory = directory
        self._stored = stored
        self._describe_nodes = describe_nodes
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def jobs(self, session: Session, frame: m.Frame, request: m.ListJobs) -> None:
        session.caller.require(features.LIST_JOBS, "session.list_jobs")
        if request.filter is not None and request.filter.job_id is not None:
            await self._answer(session, frame, request)
            return
        # However many sessions a principal has, one page of its is in memory at a time.
        async with self._locks.setdefault(session.caller.principal.name, asyncio.Lock()):
            await self._answer(session, frame, request)

    async def _answer(self, session: Session, frame: m.Frame, request: m.ListJobs) -> None:
        caller = session.caller
        limit = min(request.limit or _DEFAULT_PAGE, _LARGEST_PAGE)
        page, cursor = await self._directory.search(
            caller, request.filter or m.JobFilter(), limit=limit, cursor=request.cursor
        )
        room = min(session.max_frame_size, _LARGEST_REPLY) - _ENVELOPE_SIZE
        entries: list[m.JobSummary] = []
        for job, seq in zip(page, await self._stored.last_seqs(page), strict=True):
            entry = views.summary(job, caller.features, seq)
            if (sight := access.require_sight(caller, job)) < Sight.LOG:
                visibility.narrow_summary(entry, sight, caller.principal.name)
            elif job.state.child_pages and features.DETAILS in caller.features:
                entry.children = list(await self._stored.children(job))
            room -= len(msgspec.json.encode(entry)) + len(",")
            if room < 0 and entries:
                cursor = cursor_after(page[len(entries) - 1])
                break
            entries.append(entry)
        session.peer.send(m.Jobs(entries, cursor, frame.id))

    async def nodes(self, session: Session, frame: m.Frame, request: m.ListNodes) -> None:
        session.caller.require(features.NODES, "listing nodes")
        if self._guards_totals:
            access.require_overview(session.caller.permissions)
        session.peer.send(m.Nodes(await self._describe_nodes(), frame.id))
