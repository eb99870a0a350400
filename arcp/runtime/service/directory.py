"""Finding and listing the jobs that a caller may see (§6.6)."""

import asyncio
import logging
import math
import re
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Container
from contextlib import aclosing, suppress
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from arcp import labels
from arcp.clock import Clock
from arcp.errors import InvalidRequest, JobNotFound, PermissionDenied
from arcp.piecewise import pacing
from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.store.jobs import Jobs
from arcp.store.listings import AFTER_ALL_IDS, Listing, Place, Source
from arcp.store.rows import JobRow, Tombstone
from arcp.units import parse_time
from arcp.values import LIVE, TERMINAL
from arcp.wire import features
from arcp.wire import messages as m

audit = logging.getLogger("arcp.audit")

_JOB_ID = re.compile(r"job_[0-9A-Z]{26}")
_SHORT_ID = re.compile(r"[0-9A-Za-z]{8}")
_PAGE_BYTES = 1024 * 1024
_SCANNED = 64  # One statement passes over this many rows, each of which may take a megabyte.
# The work of a statement and of a row, as if they were bytes.
_QUERY_COST = 16 * 1024
_ROW_COST = 512


class Page(NamedTuple):
    jobs: list[JobRow]
    next_cursor: str | None


class Directory:
    """It reads the store, so it knows the jobs of every node."""

    def __init__(self, stored: Jobs, clock: Clock) -> None:
        self._stored = stored
        self._clock = clock
        self._scans: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def find(self, caller: Caller, job_id: str | None, *, followed: bool = False) -> JobRow:
        """`followed` is for a caller that followed the job before it expired, and so keeps it."""
        id = _named(job_id)
        found = await self._get(id)
        return access.visible_job(caller, id, found, self._clock.now(), followed=followed)

    async def find_to_follow(
        self, caller: Caller, job_id: str | None, *, followed: bool = False
    ) -> JobRow:
        """Like `find`, but with a subscription's refusal, and a line in the audit log (§14)."""
        id = _named(job_id)
        found, now = await self._get(id), self._clock.now()
        name, extra = caller.principal.name, {"job_id": id}
        try:
            access.require_subscription(caller, found, now)
        except PermissionDenied:
            assert found is not None
            audit.warning(
                "%s may not subscribe to %s of %s", name, id, found.principal, extra=extra
            )
            raise
        job = access.visible_job(caller, id, found, now, followed=followed)
        audit.debug("%s subscribes to %s of %s", name, id, job.principal, extra=extra)
        return job

    async def _get(self, id: str) -> JobRow | Tombstone | None:
        return await self._stored.get(id) if _JOB_ID.fullmatch(id) else None

    async def _find_by_ending(self, caller: Caller, ending: str) -> JobRow:
        """The newest such job. Those that the caller may not see are passed over."""
        async with self._scans.setdefault(caller.principal.name, asyncio.Lock()):
            below: str | None = AFTER_ALL_IDS
            while below is not None:
                id, last = await self._stored.listings.ending_with(ending.upper(), below)
                job = None if id is None else await self._stored.get(id)
                with suppress(JobNotFound):
                    return access.visible_job(caller, ending, job, self._clock.now())
                below = id or last
                await take_turn(caller)
        raise access.no_such_job(ending)

    async def search(
        self, caller: Caller, wanted: m.JobFilter, *, limit: int, cursor: str | None = None
    ) -> Page:
        """The newest jobs that match: at most `limit`, and fewer if their rows are large."""
        await take_turn(caller)
        if wanted.job_id is not None:
            if features.TEAMS in caller.features and _SHORT_ID.fullmatch(wanted.job_id):
                return Page([await self._find_by_ending(caller, wanted.job_id)], None)
            return Page([await self.find(caller, wanted.job_id)], None)
        query = Listing(now=self._clock.now(), limit=limit + 1, agent=wanted.agent)
        query.owner, query.roots = wanted.principal, wanted.roots
        query.labels = [
            f"{key}={text}" for key, text in labels.checked(wanted.labels or {}).items()
        ]
        if wanted.status:
            query.statuses = _statuses(caller, wanted.status)
        if wanted.created_after is not None:
            query.created_after = parse_time(wanted.created_after, "created_after").timestamp()
        if cursor:
            query.before = _place(cursor)
        if wanted.answerable:
            if query.statuses is not None and "input_required" not in query.statuses:
                return Page([], None)
            query.statuses = ["input_required"]
        scan, newest = _Scan(self._stored, caller), list[Place]()
        async for source in self._sources(caller, query, answerable=wanted.answerable):
            theirs: list[Place] = []
            async with aclosing(scan.places(source, query)) as batches:
                async for batch in batches:
                    theirs += batch
                    if len(theirs) > _fitting(theirs, limit):
                        break
            newest = sorted({place.id: place for place in newest + theirs}.values(), reverse=True)
            del newest[_fitting(newest, limit) + 1 :]  # One more tells that there is a next page.
        page = newest[: _fitting(newest, limit)]
        jobs = await self._stored.at(page) if page else []
        if query.statuses is not None:  # A job may have moved on since it was found.
            jobs = [job for job in jobs if job.status in query.statuses]
        if wanted.answerable:
            jobs = [job for job in jobs if access.answerable(caller, job)]
        return Page(jobs, cursor_after(page[-1]) if len(page) < len(newest) else None)

    async def _sources(
        self, caller: Caller, query: Listing, *, answerable: bool
    ) -> AsyncIterator[Source]:
        """Together they have every job that the caller may see, and some have the same job."""
        listings = self._stored.listings
        if query.owner is not None:
            owners = {query.owner} & access.listed_principals(caller, [query.owner])
        else:
            everyone = await listings.principals() if caller.permissions.reaches_others else ()
            owners = access.listed_principals(caller, everyone)
        if answerable:
            owners = {owner for owner in owners if access.answers_for(caller, owner)}
        for owner in owners:
            yield await listings.source_of_owner(owner, query)
        if access.takes_part_of_a_log(caller) and query.owner not in owners:
            for source in listings.sources_of_approver(caller.principal.name, query):
                yield source

    async def own_jobs(
        self,
        caller: Caller,
        *,
        statuses: list[str] | None = None,
        created_after: float | None = None,
        known: Container[str] = (),
    ) -> AsyncIterator[list[JobRow]]:
        """All of the caller's own that match and are not `known`, newest first, a few at a time."""
        await take_turn(caller)
        query = Listing(
            now=self._clock.now(), limit=_SCANNED, statuses=statuses, created_after=created_after
        )
        own = await self._stored.listings.source_of_owner(caller.principal.name, query)
        async for batch in _Scan(self._stored, caller).places(own, query):
            places = [place for place in batch if place.id not in known]
            while places:
                count = _fitting(places, _SCANNED)
                yield await self._stored.at(places[:count])
                del places[:count]
                await take_turn(caller)


class _Scan:
    """One request's way through the store, which leaves the loop to others as it goes."""

    def __init__(self, stored: Jobs, caller: Caller) -> None:
        self._stored = stored
        self._caller = caller
        self._read = 0  # This many bytes were passed over in this turn.

    async def places(self, source: Source, query: Listing) -> AsyncGenerator[list[Place], None]:
        query = msgspec.structs.replace(query, limit=min(query.limit, _SCANNED))
        while True:
            if self._read > _PAGE_BYTES:
                self._read = 0
                await take_turn(self._caller)
            found = await self._stored.listings.page(source, query)
            self._read += _QUERY_COST + sum(place.size + _ROW_COST for place in found)
            yield [place for place in found if place.wanted]
            if len(found) < query.limit:
                return
            query.before, query.limit = (found[-1].created_at, found[-1].id), _SCANNED


def _named(job_id: str | None) -> str:
    if job_id is None:
        raise InvalidRequest("the request names no job_id")
    return job_id


def take_turn(caller: Caller) -> Awaitable[None]:
    """However many sessions a principal has, one of its reads goes on in each turn of the loop."""
    return pacing.turn((Directory, caller.principal.name))


def _fitting(places: list[Place], limit: int) -> int:
    """How many of them make a page. The first always does."""
    totals = list(accumulate(place.size for place in places[:limit]))
    return bisect_right(totals, _PAGE_BYTES, lo=min(1, len(totals)))


def cursor_after(job: JobRow | Place) -> str:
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
    statuses = set(asked)
    # A caller that cannot answer questions sees a job that asks one as running.
    if "running" in statuses and features.INPUT not in caller.features:
        statuses.add("input_required")
    return sorted(statuses)
