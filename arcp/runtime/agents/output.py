"""A job's result: inline, or a stream of chunks, and never both (§8.4)."""

import codecs
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.pieces import PIECE
from arcp.runtime.core.timestamps import Timestamps
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.limits import Limits
from arcp.wire import records
from arcp.wire.messages import ASSUMED_FRAME_SIZE

MAX_RECORD = ASSUMED_FRAME_SIZE - 8192  # With its envelope, it fits any peer's frame.
_TEXT_PIECE = 128 * 1024  # These are characters, each of up to 6 bytes in JSON.
# Chunks cost far less to deliver than events, byte for byte, so a job may run further ahead.
_AHEAD_IN_CHUNKS = 2 * 1024 * 1024

_Binary = bytes | bytearray | memoryview
Piece = str | _Binary


class Output:
    """What one attempt writes and returns, up to the job's successful end."""

    _result_id: str | None = None
    _content_type = ""
    _is_text = False
    _count = 0
    _size = 0
    _closed = False
    _broken: InternalError | None = None
    _held: bytearray | None = None  # The result gathers here if its submitter takes no chunks.

    def __init__(self, job: Job, timestamps: Timestamps, limits: Limits) -> None:
        self._job = job
        self._timestamps = timestamps
        self._limits = limits

    async def write(self, data: Piece, content_type: str | None, more: bool) -> None:
        if not isinstance(data, Piece):
            raise InvalidRequest(
                f"a result is streamed as text or bytes, not {type(data).__name__}"
            )
        if self._closed:
            if not data:
                return
            raise InvalidRequest("the streamed result has been closed")
        if self._result_id is None:
            self._open(isinstance(data, str), content_type)
        elif self._is_text and not isinstance(data, str):
            raise InvalidRequest("this result began as text; write all of it as bytes, or none")
        try:
            if self._job.credentials is not None:
                redact = self._job.redact
                data = (
                    redact(data.encode()).decode() if isinstance(data, str) else redact(bytes(data))
                )
            if not self._is_text:
                data = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
            step = _TEXT_PIECE if self._is_text else PIECE
            for start in range(0, len(data), step):
                self._add(data[start : start + step], more=True)
                await self._job.keep_pace(_AHEAD_IN_CHUNKS)
        except UnicodeEncodeError as error:
            raise self._break(f"the streamed text is not valid Unicode: {error.reason}") from None
        if not more:
            self._close()

    def turn_binary(self) -> None:
        """What began as text goes on as bytes; each chunk carries its own encoding."""
        self._is_text, self._content_type = False, "application/octet-stream"

    def _open(self, is_text: bool, content_type: str | None) -> None:
        self._result_id, self._is_text = new_id("res"), is_text
        default = "text/plain; charset=utf-8" if is_text else "application/octet-stream"
        self._content_type = str(content_type or default)[:256]
        if self._job.row.spec.inline_limit is not None:
            self._held = bytearray()

    def _add(self, piece: Piece, *, more: bool) -> None:
        job = self._job
        job.require_live()
        assert self._result_id is not None
        data = piece.encode() if isinstance(piece, str) else piece
        self._size += len(data)
        if self._size > (limit := self._limits.result_size):
            raise self._break(f"the result exceeds the result_size limit of {limit} bytes")
        if self._held is not None:
            self._require_inline(self._size)
            self._held += data
            return
        stamp = self._timestamps.now()
        job.add_chunk(records.chunk(stamp, self._result_id, self._count, piece, more))
        self._count += 1

    def _close(self) -> None:
        if not self._closed:
            self._add("" if self._is_text else b"", more=False)
            self._closed = True

    def _break(self, problem: str) -> InternalError:
        """An agent that catches this still cannot succeed, with part of its result missing."""
        self._broken = InternalError(problem, retryable=False)
        return self._broken

    def _require_inline(self, size: int) -> None:
        limit = self._job.row.spec.inline_limit
        if limit is not None and size > limit:
            raise self._break(
                f"the result exceeds the frame limit of {limit} bytes, and the submitter did not "
                "negotiate result_chunk"
            )

    async def finish(self, value: Any) -> None:
        job = self._job
        if job.over:
            return
        if self._broken is not None:
            raise self._broken
        if self._result_id is not None and value is not None:
            raise self._break("the agent streamed a result and then returned a value too")
        if self._result_id is None and isinstance(value, _Binary):
            await self.write(value, None, more=False)
        if self._result_id is None:
            await self._finish_with(value)
        elif self._held is not None:
            as_text = self._is_text or self._content_type.startswith("text/")
            await self._finish_with(self._held.decode(errors="replace") if as_text else self._held)
        else:
            self._finish_stream()

    async def _finish_with(self, value: Any) -> None:
        job = self._job
        try:
            encoded = typed.encode(value, "the result")
            # A `Raw` in it can hold anything.
            typed.decode(encoded, msgspec.Raw, "the result cannot be encoded")
        except InvalidRequest as error:
            raise self._break(error.message) from error
        if job.credentials is not None:
            encoded = job.redact(encoded)
        if len(encoded) > (limit := self._limits.result_size):
            raise self._break(f"the result exceeds the result_size limit of {limit} bytes")
        if len(encoded) <= MAX_RECORD or job.row.spec.inline_limit is not None:
            self._require_inline(len(encoded))
            job.finish("success", records.inline_result(self._timestamps.now(), encoded))
            return
        decoder = codecs.getincrementaldecoder("utf-8")()
        for start in range(0, len(encoded), _TEXT_PIECE):
            text = decoder.decode(encoded[start : start + _TEXT_PIECE])
            await self.write(text, "application/json", more=True)
        self._finish_stream()

    def _finish_stream(self) -> None:
        assert self._result_id is not None
        self._close()
        stamp = self._timestamps.now()
        end = records.streamed_result(stamp, self._result_id, self._size, self._content_type)
        self._job.finish("success", end)
