"""Following a task: its updates as they come, or a wait until it needs its caller."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from itertools import groupby
from typing import Any

from a2a.types import (
    Artifact,
    Part,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
)

from arcp import events
from arcp.runtime.doors.a2a import excerpts, outputs, statuses
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.doors.feed import Entry, Feed
from arcp.store.rows import JobRow
from arcp.wire import messages as m

Update = TaskStatusUpdateEvent | TaskArtifactUpdateEvent

# No event says that a job waits for a message. So its row is read soon after any news, and then
# less and less often.
_SOONEST, _LATEST = 0.02, 1.0
_UPDATE_WORK = 8  # The SDK takes as long over an update as over this many small frames.


async def settled(call: Call, job_id: str) -> JobRow:
    """The row, once the job has ended or waits for somebody."""
    delay = _SOONEST
    while True:
        job = await call.job(job_id)
        if statuses.state_of(call, job) not in (statuses.SUBMITTED, statuses.WORKING):
            return job
        async with call.desk.follow(job.id, after=job.log_length) as feed:
            has_news = bool(await feed.next(delay))
        delay = _SOONEST if has_news else min(2 * delay, _LATEST)
        if has_news and not feed.ended:
            await asyncio.sleep(_SOONEST)  # Text comes in many pieces.


class Updates:
    """What happens to a task after `first`, which its caller has been sent."""

    def __init__(self, call: Call, job: JobRow, first: Task) -> None:
        self._call = call
        self._job = job
        self._ids: dict[str, Any] = {"task_id": first.id, "context_id": first.context_id}
        self._begun = {one.artifact_id for one in first.artifacts}
        self._shown = _gist(first.status)
        self._standing: object = None
        self._is_binary = False

    async def after(self, position: int, *, past_input: bool) -> AsyncGenerator[Update, None]:
        """Through the task's end or, unless `past_input`, until it needs input."""
        call, clock = self._call, asyncio.get_running_loop().time
        delay, due = _SOONEST, clock() + _SOONEST
        async with call.desk.follow(self._job.id, after=position) as feed:
            while not feed.ended:
                if feed.has_more or clock() < due:
                    before = feed.position
                    async for update in self._of_next_page(feed, max(0, due - clock())):
                        yield update
                    if feed.position > before:
                        delay, due = _SOONEST, min(due, clock() + _SOONEST)
                    if clock() < due or feed.ended:
                        continue
                job = await call.job(self._job.id)
                while feed.position < job.log_length and not feed.ended:
                    async for update in self._of_next_page(feed, None):
                        yield update
                if not feed.ended and (status := await self._new_status(job)) is not None:
                    yield self._status(status)
                    if status.state == statuses.INPUT_REQUIRED and not past_input:
                        return
                delay = min(2 * delay, _LATEST)
                due = clock() + delay

    async def _new_status(self, job: JobRow) -> TaskStatus | None:
        state = statuses.state_of(self._call, job)
        standing = _standing(self._call, job, state)
        if state == self._shown[0] and standing == self._standing:
            return None
        self._job, self._standing = job, standing
        async with self._call.desk.turn_to_read():
            status = await statuses.status_of(self._call, job)
        return None if _gist(status) == self._shown else status

    async def _of_next_page(self, feed: Feed, timeout: float | None) -> AsyncIterator[Update]:
        page = await feed.next(timeout)
        end = page.pop().end() if feed.ended else None
        for _, run in groupby(page, lambda entry: entry.record[0]):
            async for update in self._of_run(list(run)):
                await self._call.desk.share.take(_UPDATE_WORK)
                yield update
        if end is not None:
            async for update in self._of_end(end):
                yield update

    async def _of_run(self, run: list[Entry]) -> AsyncIterator[Update]:
        """Its records have one tag. Text and chunks are joined, and the last progress counts."""
        found = [entry.event() for entry in run]
        if text := "".join(one.text for one in found if isinstance(one, events.Text)):
            yield self._piece(outputs.TEXT, Part(text=text))
        elif chunks := [one for one in found if isinstance(one, events.ResultChunk) and one.data]:
            part = outputs.chunk_part(chunks)
            self._is_binary = part.HasField("raw")
            yield self._piece(outputs.RESULT, part)
        elif isinstance(last := found[-1], events.Progress):
            yield self._status(statuses.working(self._job, run[-1].position, last))
        elif isinstance(last, events.Rewind):  # A2A can only replace an artifact.
            self._begun.discard(outputs.TEXT)
            async for text in excerpts.standing_text(self._call, self._job, run[-1].position):
                yield self._piece(outputs.TEXT, Part(text=text))
            if outputs.TEXT not in self._begun:
                yield self._piece(outputs.TEXT, Part(text=""))
        else:
            for entry, event in zip(run, found, strict=True):
                if isinstance(event, events.Status):
                    yield self._status(statuses.working(self._job, entry.position, event))
                elif isinstance(event, events.ArtifactRef):
                    async with self._call.desk.turn_to_read():
                        file = await outputs.file(self._call, event)
                    yield self._whole(file)

    async def _of_end(self, end: m.JobEnd) -> AsyncIterator[Update]:
        if outputs.TEXT in self._begun:
            yield self._piece(outputs.TEXT, Part(text=""), is_last=True)
        if end.result_id is not None:
            last = Part(raw=b"") if self._is_binary else Part(text="")
            last.media_type = end.content_type or ""
            yield self._piece(outputs.RESULT, last, is_last=True)
        for artifact in await outputs.inline_result(self._call, self._job, end):
            yield self._whole(artifact)
        yield self._status(statuses.ended(self._job, end))

    def _status(self, status: TaskStatus) -> Update:
        self._shown = _gist(status)
        return TaskStatusUpdateEvent(status=status, **self._ids)

    def _whole(self, artifact: Artifact) -> Update:
        return TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **self._ids)

    def _piece(self, id: str, part: Part, *, is_last: bool = False) -> Update:
        append, artifact = id in self._begun, outputs.named(id, part)
        self._begun.add(id)
        return TaskArtifactUpdateEvent(
            artifact=artifact, append=append, last_chunk=is_last, **self._ids
        )


def _gist(status: TaskStatus) -> tuple[int, str]:
    return status.state, status.message.message_id


def _standing(call: Call, job: JobRow, state: int) -> object:
    """What the status in that state depends on, apart from the log."""
    if state in (statuses.SUBMITTED, statuses.WORKING):
        return statuses.live_children(call, job) or None
    return job.state.questions, job.state.messages, statuses.awaits_message(job)
