"""A job's result: inline, or a stream of chunks, and never both (§8.4)."""

import codecs
from typing import Any, cast

import msgspec

from arcp import typed
from arcp.errors import InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.pieces import PIECE
from arcp.piecewise import pacing, weighing
from arcp.piecewise.heap import Hold
from arcp.piecewise.writer import Writer
from arcp.runtime.core.timestamps import Timestamps
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import streams
from arcp.runtime.rules.events import MAX_RECORD
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.streams import Span, Streamed
from arcp.wire import records

_TEXT_PIECE = 128 * 1024  # These are characters, each of up to 6 bytes in JSON.
# Chunks cost far less to deliver than events, byte for byte, so a job may run further ahead.
_AHEAD_IN_CHUNKS = 2 * 1024 * 1024

_LARGEST_JOINABLE = 32 * 1024 * 1024  # Joining copies it a few times, in one turn of the loop.

_Binary = bytes | bytearray | memoryview
Piece = str | _Binary


def _encode(value: Any) -> bytes:
    encoded = typed.encode(value, "the result")
    # A `Raw` in it can hold anything.
    typed.decode(encoded, msgspec.Raw, "the result cannot be encoded")
    return encoded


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
    _written = False  # The agent has streamed, as opposed to returned what is sent in chunks.
    _before: Streamed | None = None  # This is set until the attempt has caught up with it.

    def __init__(self, job: Job, timestamps: Timestamps, limits: Limits) -> None:
        self._job = job
        self._timestamps = timestamps
        self._limits = limits

    @property
    def size(self) -> int:
        return self._size

    def go_on_from(self, before: Streamed) -> None:
        self._result_id, self._is_text = before.result_id, before.is_text
        self._content_type = self._job.row.state.content_type or records.default_type(
            is_text=before.is_text
        )
        self._count, self._size, self._closed = before.chunks, before.size, before.closed
        self._written = before.has_standing
        self._before = before if before.owed else None

    async def write(
        self,
        data: Piece,
        content_type: str | None,
        more: bool,
        spans: list[Span] | None = None,
        *,
        is_masked: bool = False,
    ) -> None:
        """It adds to `spans` the places that the data gets in the result."""
        self._written = True
        if not isinstance(data, Piece):
            raise InvalidRequest(
                f"a result is streamed as text or bytes, not {type(data).__name__}"
            )
        if self._closed and self._before is None:
            if not data:
                return
            raise InvalidRequest("the streamed result has been closed")
        if self._result_id is None:
            self._open(isinstance(data, str), content_type)
        elif self._is_text and not isinstance(data, str):
            raise InvalidRequest("this result began as text; write all of it as bytes, or none")
        try:
            if self._job.credentials is not None and not is_masked:
                redact = self._job.redact
                data = (
                    redact(data.encode()).decode() if isinstance(data, str) else redact(bytes(data))
                )
            if self._before is not None:
                data = self._pass_over(self._before, data, spans)
            if not self._is_text:
                data = memoryview(data.encode() if isinstance(data, str) else data).cast("B")
            step = _TEXT_PIECE if self._is_text else PIECE
            for start in range(0, len(data), step):
                size = self._size
                self._add(data[start : start + step], more=True)
                if spans is not None:
                    streams.extend(spans, (size, self._size))
                await self._job.keep_pace(_AHEAD_IN_CHUNKS)
        except UnicodeEncodeError as error:
            raise self._break(f"the streamed text is not valid Unicode: {error.reason}") from None
        if not more:
            self.require_caught_up()
            self._close()

    def _pass_over(self, before: Streamed, piece: Piece, spans: list[Span] | None) -> Piece:
        """What is new in `piece`."""
        data = memoryview(piece.encode() if isinstance(piece, str) else piece).cast("B")
        passed = before.pass_over(data)
        for span in passed if spans is not None else ():
            streams.extend(cast(list[Span], spans), span)
        rest = data[sum(end - start for start, end in passed) :]
        if not before.owed:
            if not before.matches or (rest and self._closed):
                self._diverge("other bytes")
                self._job.require_live()
            self._before = None
        return bytes(rest).decode() if isinstance(piece, str) else rest

    def require_caught_up(self) -> None:
        if self._before is not None:
            self._diverge("fewer bytes")

    def _diverge(self, how: str) -> None:
        problem = (
            f"the replay has diverged: it streams {how} than its caller has read already. Make "
            "what varies in a step, or use ctx.say for text that may be taken back"
        )
        self._job.fail(InternalError(problem, retryable=False, details={"cause": "diverged"}))

    def held_in(self, spans: list[Span]) -> bytes | None:
        if self._held is None:
            return None
        return (b"t" if self._is_text else b"b") + b"".join(self._held[a:b] for a, b in spans)

    def hold_again(self, data: bytes) -> Span:
        """It takes what `held_in` gave in an earlier attempt."""
        if self._result_id is None:
            self._open(data[:1] == b"t", self._job.row.state.content_type)
        self._written, start = True, self._size
        self._add(data[1:], more=True)
        return start, self._size

    def turn_binary(self) -> None:
        """What began as text goes on as bytes; each chunk carries its own encoding."""
        self._is_text, self._content_type = False, "application/octet-stream"

    def _open(self, is_text: bool, content_type: str | None, kind: str = "res") -> None:
        self._result_id, self._is_text = new_id(kind), is_text
        self._content_type = str(content_type or records.default_type(is_text=is_text))[:256]
        if content_type:  # A later attempt needs it, and so does a reader of the first chunk.
            self._job.note(content_type=self._content_type)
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
        if self._written and value is not None:
            raise self._break("the agent streamed a result and then returned a value too")
        if isinstance(value, _Binary):
            await self.write(value, None, more=False)
        if not self._written and (self._result_id is None or value is not None):
            await self._finish_with(value)
        elif self._held is not None:
            as_text = self._is_text or self._content_type.startswith("text/")
            await self._finish_with(self._held.decode(errors="replace") if as_text else self._held)
        else:
            self._finish_stream()

    async def _finish_with(self, value: Any) -> None:
        job = self._job
        try:
            encoded = _encode(value) if weighing.fits(value) else await self._in_steps(value)
        except InvalidRequest as error:
            raise self._break(error.message) from error
        if job.credentials is not None:
            encoded = job.redact_json(encoded)
        if len(encoded) > (limit := self._limits.result_size):
            raise self._break(f"the result exceeds the result_size limit of {limit} bytes")
        if len(encoded) <= MAX_RECORD or job.row.spec.inline_limit is not None:
            self._require_inline(len(encoded))
            if self._before is not None or self._count:  # An earlier attempt has sent chunks.
                self._diverge("other bytes")
            job.finish("success", records.inline_result(self._timestamps.now(), encoded))
            return
        if self._result_id is None and len(encoded) <= _LARGEST_JOINABLE:
            self._open(True, "application/json", records.JOINABLE)
        decoder = codecs.getincrementaldecoder("utf-8")()
        for start in range(0, len(encoded), _TEXT_PIECE):
            text = decoder.decode(encoded[start : start + _TEXT_PIECE])
            await self.write(text, "application/json", more=True, is_masked=True)
        self._finish_stream()

    async def _in_steps(self, value: Any) -> bytes:
        job, hold = self._job, Hold()
        try:
            encoded = await pacing.run(Writer(_encode, hold).text_of(value), job.row.principal)
        finally:
            hold.release_after(value, lambda: job.over)
        await job.wait_out_flood()  # A full commit cannot pass over an end.
        return encoded

    def _finish_stream(self) -> None:
        assert self._result_id is not None
        self.require_caught_up()
        self._close()
        stamp = self._timestamps.now()
        end = records.streamed_result(stamp, self._result_id, self._size, self._content_type)
        self._job.finish("success", end)
