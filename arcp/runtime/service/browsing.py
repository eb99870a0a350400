"""Reading a job's log and its steps a page at a time, with no subscription."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing
from weakref import WeakValueDictionary

import msgspec

from arcp.piecewise import pacing
from arcp.runtime.rules import access, excerpts, step_views
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory
from arcp.runtime.service.following import deleted_unread, require_same_log
from arcp.store import histories, stretches
from arcp.store.store import Store
from arcp.wire import teams

LARGEST_PAGE = 512 * 1024

_MOST_PASSED = 4 * 1024 * 1024  # One request reads about this many bytes of the store.
_MOST_STEPS = 1000
_ENTRY_COST = 256  # The work of an entry, as if it were bytes.


class Browsing:
    """However many sessions a principal has, one page of its is being read at a time."""

    def __init__(self, store: Store, directory: Directory) -> None:
        self._database = store.database
        self._stored = store.jobs
        self._directory = directory
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def read_log(
        self, caller: Caller, job_id: str | None, request: teams.ReadLog, room: int = LARGEST_PAGE
    ) -> teams.LogPage:
        """Its records take at most `room` bytes, unless there is only one."""
        excerpts.check(request)
        async with self._lock(caller):
            return await self._read_log(caller, job_id, request, room)

    async def _read_log(
        self, caller: Caller, job_id: str | None, request: teams.ReadLog, room: int
    ) -> teams.LogPage:
        await _take_turn(caller)
        job = await self._directory.find(caller, job_id)
        if request.after and request.after_ts:
            await require_same_log(self._stored, job, request.after, request.after_ts)
        after, through, backward = request.after, job.log_length, request.before is not None
        if request.before is not None:
            through = max(0, min(request.before - 1, through))
        edge, goal = (through, after) if backward else (after, through)
        sight = access.require_sight(caller, job)
        excerpt, passed = excerpts.Excerpt(request, edge, sight, caller.principal.name, room), 0
        if after >= through:
            return excerpt.reply()
        pages = stretches.log_pages(self._database, job.id, after, through, backward=backward)
        async with aclosing(pages):
            async for page in pages:
                passed += page.size
                has_room = excerpt.take(page.after, page.records)
                if not has_room or passed >= _MOST_PASSED or excerpt.reached == goal:
                    return excerpt.reply()
                await _take_turn(caller)
        raise deleted_unread(job.id)

    async def list_steps(
        self, caller: Caller, job_id: str | None, after: int = 0, room: int = LARGEST_PAGE
    ) -> teams.Steps:
        """What the job's log of calls says of its steps, past the entry with that number."""
        async with self._lock(caller):
            await _take_turn(caller)
            job = await self._directory.find(caller, job_id)
            access.require_log(caller, job)
            steps: list[teams.Step] = []
            passed = 0
            while rows := await self._entries(job.id, after):
                for number, entry in rows:
                    if (step := step_views.step_of(entry)) is not None:
                        room -= len(msgspec.json.encode(step)) + len(",")
                    is_full = len(steps) == _MOST_STEPS or (steps and room < 0)
                    if is_full or passed >= _MOST_PASSED:
                        return teams.Steps(steps, after, more=True)
                    if step is not None:
                        steps.append(step)
                    after, passed = number, passed + len(entry) + _ENTRY_COST
                await _take_turn(caller)
            return teams.Steps(steps, after, more=False)

    async def _entries(self, job_id: str, after: int) -> list[tuple[int, bytes]]:
        if after >= histories.ALL:
            return []
        rows = await histories.page(self._database, histories.CALLS, job_id, after)
        return [(row[0], row[1]) for row in rows]

    def _lock(self, caller: Caller) -> asyncio.Lock:
        return self._locks.setdefault(caller.principal.name, asyncio.Lock())


def _take_turn(caller: Caller) -> Awaitable[None]:
    return pacing.turn((Browsing, caller.principal.name))
