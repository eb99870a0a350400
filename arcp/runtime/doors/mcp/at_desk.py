"""`Jobs` for a caller at the door."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec import Raw

from arcp.runtime.doors.desk import Desk
from arcp.runtime.doors.feed import Feed
from arcp.runtime.doors.mcp.jobs import Agent, Log, Record, require_small
from arcp.runtime.service.transfers import BINARY
from arcp.transport.share import Share, work_of
from arcp.values import ARTIFACT_SCHEME
from arcp.wire import messages as m
from arcp.wire import records

_NOTIFICATION_WORK = 32  # The SDK takes as long over one as we take over this many small frames.


class AtDesk:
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

    async def page(self, request: m.ListJobs) -> m.Jobs:
        return await self._desk.service.summaries.page(self._desk.caller, request)

    async def describe(self, job_id: str) -> m.JobSummary:
        async with self._desk.turn_to_read():
            return await self._desk.describe(job_id)

    @asynccontextmanager
    async def follow(self, job_id: str) -> AsyncIterator[Log]:
        async with self._desk.follow(job_id) as feed:
            yield _Log(feed, self._desk.share)

    async def artifact(self, uri: str) -> tuple[bytes, str]:
        desk = self._desk
        found = await desk.service.transfers.find(desk.caller, uri.removeprefix(ARTIFACT_SCHEME))
        require_small(uri, found.size)
        data = b"".join([piece async for piece in desk.download(found)])
        return data, found.content_type or BINARY

    def gathering(self) -> asyncio.Lock:
        return self._gathering


class _Log:
    def __init__(self, feed: Feed, share: Share) -> None:
        self._feed = feed
        self._share = share

    @property
    def position(self) -> int:
        return self._feed.position

    async def next(self, timeout: float | None) -> Sequence[Record]:
        entries = await self._feed.next(timeout)
        self._share.spend(_NOTIFICATION_WORK + len(entries))
        return [
            (one.position, one.end() if one.is_end else records.read_event(one.record))
            for one in entries
        ]
