"""A job's result from its feed: inline, or assembled from chunks and checked for wholeness."""

import asyncio
import copy
import io
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from arcp import events, typed
from arcp.client.compat.spellings import inline_result
from arcp.client.pending import Feed
from arcp.errors import ARCPError, Cancelled, InternalError, Timeout
from arcp.piecewise import pacing
from arcp.wire import bodies, failures
from arcp.wire.messages import JobEnd, JobEvent

Decode = Callable[[bytes, Any, str], Awaitable[Any]]

_JSON = "application/json"
_AT_A_STRETCH = 512 * 1024
_EVENT_COST = 400


class Batches:
    """One reader's place in a feed. It lets the loop turn while it works off a long backlog."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._index = 0
        self._taken = 0  # It has taken about this many bytes since it last waited.

    def take(self) -> list[JobEvent]:
        """The next events. If there are none, call `wait`."""
        if self._taken > _AT_A_STRETCH:
            return []
        batch = self._feed.read(self._index)
        self._index += len(batch)
        self._taken += sum([len(event.body) for event in batch]) + _EVENT_COST * len(batch)
        return batch

    async def wait(self) -> bool:
        """Returns false once the feed has ended, and all of it is taken."""
        taken, self._taken = self._taken, 0
        if taken > _AT_A_STRETCH:
            await asyncio.sleep(0)
        elif self._feed.outcome is None:
            await self._feed.change()
        else:
            return False
        return True


class _Assembly:
    """Follows one streamed result (§8.4)."""

    def __init__(self, feed: Feed, job_id: str) -> None:
        self.all_text = True
        self.count = 0
        self._feed = feed
        self._job_id = job_id
        self._size = 0
        self._result_id: str | None = None
        self._complete = False

    async def pieces(self) -> AsyncGenerator[bytes, None]:
        feed, batches = self._feed, Batches(self._feed)
        while feed.chunk_bytes or feed.outcome is None:
            if not (batch := batches.take()) and not await batches.wait():
                break
            for message in batch:
                if message.kind == "result_chunk" and (
                    data := self._take(bodies.to_event(message))
                ):
                    yield data
        self._check(_success(self._feed, self._job_id))

    def _take(self, chunk: events.Event) -> bytes:
        if not isinstance(chunk, events.ResultChunk):
            raise self._broken(f"chunk {self.count} cannot be decoded")
        if self._complete or self._result_id not in (None, chunk.result_id):
            raise self._broken("chunks of a second result arrived")
        if chunk.chunk_seq != self.count:
            raise self._broken(f"chunk {self.count} is missing")
        self._result_id, self._complete = chunk.result_id, not chunk.more
        self.count += 1
        self._size += len(chunk.data)
        self.all_text = self.all_text and chunk.encoding == "utf8"
        return chunk.data

    def _check(self, end: JobEnd) -> None:
        if self.count == 0 and end.result_id is None:
            return
        if not self._complete and (self._feed.marks_last_chunk or end.result_size is None):
            raise self._broken("its last chunk is missing")
        if self.count and end.result_id != self._result_id:
            raise self._broken("the job's end does not name it")
        if end.result_size not in (None, self._size):
            raise self._broken(f"{self._size} bytes came of {end.result_size}")

    def _broken(self, problem: str) -> InternalError:
        return InternalError(f"the streamed result is broken: {problem}", job_id=self._job_id)


async def stream(feed: Feed, job_id: str) -> AsyncGenerator[bytes, None]:
    assembly = _Assembly(feed, job_id)
    pieces = assembly.pieces()
    try:
        async for piece in pieces:
            yield piece
    finally:
        await pieces.aclose()
    if (end := _success(feed, job_id)).result_id is None:
        inline = inline_result(end)
        is_text = memoryview(inline)[0] == ord('"')
        yield typed.decode(inline, str, "the result").encode() if is_text else bytes(inline)


def is_quick_to_read(feed: Feed) -> bool:
    """Whether the value of a job that has ended surely takes no turn of the loop."""
    end = feed.outcome
    return not feed.chunk_bytes and (
        not isinstance(end, JobEnd) or len(inline_result(end)) <= pacing.STEP
    )


async def value(feed: Feed, job_id: str, kind: Any, max_size: int, decode: Decode) -> Any:
    # A result that may be too large is counted as it comes, so that it cannot fill the disk first.
    while feed.outcome is None and feed.chunk_bytes <= max_size:
        await feed.change()
    end = None if feed.outcome is None else _success(feed, job_id)
    try:
        if end is not None and end.result_id is None and is_quick_to_read(feed):
            return typed.decode(inline_result(end), Any if kind is None else kind, "the result")
        return await _assemble(feed, job_id, (end and end.result_size) or 0, kind, max_size, decode)
    except ARCPError as error:
        error.job_id = job_id
        raise


async def _decode(json: bytes, kind: Any, decode: Decode) -> Any:
    kind = Any if kind is None else kind
    if len(json) <= pacing.STEP:
        return typed.decode(json, kind, "the result")
    return await decode(json, kind, "the result")


async def _assemble(
    feed: Feed, job_id: str, said_size: int, kind: Any, max_size: int, decode: Decode
) -> Any:
    assembly, gathered = _Assembly(feed, job_id), io.BytesIO()
    pieces = assembly.pieces()
    try:
        async for piece in pieces:
            if max(gathered.tell() + len(piece), said_size) > max_size:
                raise InternalError(
                    f"the result exceeds max_result_size ({max_size} bytes); "
                    "use job.stream() or job.save()",
                    retryable=False,
                )
            gathered.write(piece)
    finally:
        await pieces.aclose()
    end, data = _success(feed, job_id), gathered.getvalue()
    if end.result_id is None:
        return await _decode(bytes(inline_result(end)), kind, decode)
    if end.content_type == _JSON:
        return await _decode(data, kind, decode)
    text = end.content_type.startswith("text/") if end.content_type else assembly.all_text
    if kind is bytes or (kind is None and not text):
        return data
    if kind not in (None, str):
        return await _decode(data, kind, decode)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise InternalError(f"the result is not text: {error}", retryable=False) from None


def _success(feed: Feed, job_id: str) -> JobEnd:
    """The job's end, or raise what it or the session failed with."""
    end = feed.outcome
    assert end is not None
    if isinstance(end, ARCPError):
        raise copy.copy(end)
    if end.code is not None:
        raise failures.to_error(end, job_id)
    if end.final_status not in ("success", None):
        kind = {"cancelled": Cancelled, "timed_out": Timeout}.get(end.final_status or "")
        raise (kind or InternalError)(f"the job ended as {end.final_status}", job_id=job_id)
    return end
