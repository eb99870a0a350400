"""A page of a listing, with each job described as far as the caller may know it."""

import asyncio
from weakref import WeakValueDictionary

import msgspec

from arcp.runtime.rules import access, views, visibility
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.visibility import Sight
from arcp.runtime.service.directory import Directory, cursor_after
from arcp.runtime.service.job_inputs import JobInputs
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.wire import features
from arcp.wire import messages as m

LARGEST_REPLY = 2 * 1024 * 1024

_DEFAULT_PAGE = 100
_LARGEST_PAGE = 1000


class Summaries:
    def __init__(self, stored: Jobs, *, directory: Directory, inputs: JobInputs) -> None:
        self._stored = stored
        self._directory = directory
        self._inputs = inputs
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def page(self, caller: Caller, request: m.ListJobs, room: int = LARGEST_REPLY) -> m.Jobs:
        """Its entries take at most `room` bytes, unless there is only one."""
        if request.filter is not None and request.filter.job_id is not None:
            return await self._page(caller, request, room)
        # However many sessions a principal has, one page of its is in memory at a time.
        async with self._locks.setdefault(caller.principal.name, asyncio.Lock()):
            return await self._page(caller, request, room)

    async def _page(self, caller: Caller, request: m.ListJobs, room: int) -> m.Jobs:
        limit = min(request.limit or _DEFAULT_PAGE, _LARGEST_PAGE)
        page, cursor = await self._directory.search(
            caller, request.filter or m.JobFilter(), limit=limit, cursor=request.cursor
        )
        previews = await self._inputs.previews(caller, page) if request.previews else {}
        entries: list[m.JobSummary] = []
        for job, seq in zip(page, await self._stored.last_seqs(page), strict=True):
            entry = views.summary(job, caller.features, seq)
            if (sight := access.require_sight(caller, job)) < Sight.LOG:
                visibility.narrow_summary(entry, sight, caller.principal.name)
            elif job.state.child_pages and features.DETAILS in caller.features:
                entry.children = list(await self._stored.children(job))
            if features.TEAMS in caller.features:
                _add_for_caller(entry, caller, job, sight)
                entry.input_preview = previews.get(job.id)
            room -= len(msgspec.json.encode(entry)) + len(",")
            if room < 0 and entries:
                cursor = cursor_after(page[len(entries) - 1])
                break
            entries.append(entry)
        return m.Jobs(entries, cursor)


def _add_for_caller(entry: m.JobSummary, caller: Caller, job: JobRow, sight: Sight) -> None:
    entry.answerable = access.answerable(caller, job) or None
    entry.may = []
    if sight >= Sight.LOG:
        entry.may.append("log")
        entry.said, entry.streamed = job.state.said, job.state.streamed
        # The row of a dead node's job has its names until some node has taken it.
        entry.running_steps = job.state.running_steps if job.node else None
    if access.may_read_input(caller, job):
        entry.may.append("input")
    if access.may_cancel(caller, job):
        entry.may.append("cancel")
