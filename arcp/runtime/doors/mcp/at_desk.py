"""`Jobs` for a caller at the door."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec import Raw

from arcp.piecewise import pacing
from arcp.runtime.doors.desk import Desk
from arcp.runtime.doors.feed import Entry, Feed
from arcp.runtime.doors.mcp.jobs import Agent, Log, Record, require_small
from arcp.runtime.service.transfers import BINARY
from arcp.transport.share import Share, work_of
from arcp.values import ARTIFACT_SCHEME
from arcp.wire import messages as m
from arcp.wire import records

_NOTIFICATION_WORK = 32  # The SDK takes as long over one as we take over this many small frames.
_RECORDS_AT_ONCE = 256
_BYTES_A_SECOND = 8 * 1024 * 1024


class AtDesk:
    is_alone = False

    def __init__(self, desk: Desk, gathering: asyncio.Lock) -> None:
        self._desk = desk
        self._gathering = gathering
        self.answer, self.send, self.cancel = desk.answer, desk.send, desk.cancel

    async def agents(self) -> Sequence[Agent]:
        return [
            Agent(target, one.description, one.input_schema, one.output_schema, one.input_optional)
            for target, one in self._desk.offers().items()
        ]

    async def submit(self, agent: str, input: Raw, key: str | None, trace: str | None) -> str:
        self._desk.share.spend(work_of(len(input)))  # The arguments were passed over once more.
        request = m.Submit(agent, input, idempotency_key=key, for_needs=True)
        return (await self._desk.submit(request, trace)).id

    def withdraw(self, submitting: asyncio.Task[None]) -> None:
        """The service has the submit already."""

    async def page(self, request: m.ListJobs) -> m.Jobs:
        return await self._desk.service.summaries.page(self._desk.caller, request)

    async def describe(self, job_id: str) -> m.JobSummary:
        async with self._desk.turn_to_read():
            return await self._desk.describe(job_id)

    @asynccontextmanager
    async def follow(self, job_id: str, after: int = 0) -> AsyncIterator[Log]:
        async with self._desk.follow(job_id, after=after) as feed:
            yield _Log(feed, self._desk.share)

    async def artifact(self, uri: str) -> tuple[bytes, str]:
        desk = self._desk
        found = await desk.service.transfers.find(desk.caller, uri.removeprefix(ARTIFACT_SCHEME))
        require_small(uri, found.size)
        async with self.gathering(found.size):
            data = b"".join([piece async for piece in desk.download(found)])
        return data, found.content_type or BINARY

    @asynccontextmanager
    async def gathering(self, size: int) -> AsyncIterator[None]:
        """The next waits a while, so that encoding them takes only a part of the loop's time."""
        if size <= pacing.STEP:
            yield
            return
        await self._gathering.acquire()
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(size / _BYTES_A_SECOND, self._gathering.release)


class _Log:
    """A page of short records is taken over several turns of the loop."""

    def __init__(self, feed: Feed, share: Share) -> None:
        self.position = feed.position
        self._feed = feed
        self._share = share
        self._unread: list[Entry] = []

    async def next(self, timeout: float | None) -> Sequence[Record]:
        page = self._unread or await self._feed.next(timeout)
        entries, self._unread = page[:_RECORDS_AT_ONCE], page[_RECORDS_AT_ONCE:]
        if entries:
            await self._share.take(_NOTIFICATION_WORK + len(entries))
            self.position = entries[-1].position
        return [
            (one.position, one.end() if one.is_end else records.read_event(one.record))
            for one in entries
        ]
