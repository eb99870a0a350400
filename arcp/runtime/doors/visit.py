"""One HTTP request of a known caller, whose bytes count as a WebSocket's frames do."""

import asyncio
import codecs
import io
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager

import msgspec

from arcp.errors import InvalidRequest
from arcp.futures import resolve
from arcp.pieces import PIECE
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors.desk import Desk
from arcp.runtime.rules.limits import bounds_of
from arcp.transport.asgi import Message, Receive, Scope, Send
from arcp.transport.http import HttpRequest
from arcp.transport.share import work_of
from arcp.wire.bounds import Parts

_KEY = "arcp.visit"
_SMALL = 2048  # Any request may hold this many bytes, whatever its principal holds.
_UNCOUNTED = 16 * 1024  # So much of an answer may wait in the server, uncharged.
_IN_TRANSIT = 512 * 1024  # A server may have read this much ahead.
_UNKNOWN = 2**80


class TooLarge(InvalidRequest):
    """A body over its limit."""


class Wrapped(InvalidRequest):
    """A body whose wrapping would be taken for its content."""


class Visit:
    """A door finds it by `Visit.of(scope)`. `root_url` is the runtime's root, with its slash."""

    def __init__(
        self,
        desk: Desk,
        request: HttpRequest,
        root_url: str,
        settings: Settings,
        receive: Receive,
        send: Send,
        turn_away: Callable[[str], None],
    ) -> None:
        self.desk = desk
        self.request = request
        self.root_url = root_url
        self.limits = settings.limits
        self.bounds = bounds_of(settings.limits)
        self.needs_token = settings.authenticator.required
        self._turn_away = turn_away
        self._room = desk.room
        self._receive = receive
        self._send = send
        self._steps = 0
        self._waits_for_peer = 0

    @staticmethod
    def of(scope: Scope) -> "Visit":
        found: Visit = scope[_KEY]
        return found

    def within(self, scope: Scope) -> Scope:
        """The scope for a door, whose paths begin at the runtime's root."""
        return {**scope, _KEY: self, "path": self.request.path, "root_path": ""}

    # Reading

    @asynccontextmanager
    async def upload(self) -> AsyncIterator[AsyncIterator[bytes]]:
        """The body as it comes, within `artifact_size`. Its reader keeps at most a piece of it."""
        self._check_head("artifact_size")
        try:
            await self._reserve(min(self._declared, _IN_TRANSIT + PIECE))
            async with aclosing(self._chunks("artifact_size")) as chunks:
                yield chunks
        finally:
            self._room.release(self)

    async def body(self) -> bytes:
        """All of it, within `frame_size`. Decode it only through `parts`."""
        self._check_head("frame_size")
        body, declared = io.BytesIO(), self._declared
        try:
            await self._reserve(_IN_TRANSIT if declared == _UNKNOWN else declared)
            async with aclosing(self._chunks("frame_size")) as chunks:
                async for chunk in chunks:
                    body.write(chunk)
                    await self._reserve(min(declared, body.tell() + _IN_TRANSIT))
        finally:
            self._room.release(self)
        return body.getvalue()

    def _check_head(self, limit_name: str) -> None:
        if self.request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Wrapped("a body is taken as it comes, so send it with no Content-Encoding")
        if self._declared != _UNKNOWN:
            self._require_size(self._declared, limit_name)

    @property
    def _declared(self) -> int:
        headers = self.request.headers
        length = "" if "transfer-encoding" in headers else headers.get("content-length", "")
        return int(length) if length.isdecimal() else _UNKNOWN

    async def _chunks(self, limit_name: str) -> AsyncGenerator[bytes, None]:
        size = 0
        while True:
            with self._waiting():
                message = await self._receive()
            if message["type"] != "http.request":
                raise InvalidRequest("the caller left before its request was whole")
            chunk = message.get("body", b"")
            self._require_size(size := size + len(chunk), limit_name)
            await self.desk.share.take(work_of(len(chunk) >> 2))
            yield chunk
            if not message.get("more_body"):
                return

    def parts(self, body: bytes, value_in: Callable[[bytes], bytes | None]) -> Parts:
        """Cut a JSON body into its bounded fields and the user's value, as `Bounds.cut` does."""
        self.desk.share.spend(work_of(len(body)))
        if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in body[:4]:
            raise InvalidRequest("the body is not UTF-8, as JSON must be; save it as UTF-8")
        try:
            return self.bounds.cut(body.removeprefix(codecs.BOM_UTF8), value_in)
        except (ValueError, msgspec.DecodeError) as error:
            raise InvalidRequest(f"the body is not the JSON that was expected: {error}") from None

    def replaying(self, body: bytes) -> Receive:
        """For a library that reads the request itself, after `body` was called."""
        unread = [body]

        async def receive() -> Message:
            if unread:
                return {"type": "http.request", "body": unread.pop(), "more_body": False}
            return await self._receive()

        return receive

    @contextmanager
    def ending_with_caller(self) -> Iterator[None]:
        """For a request with no body to read: it is cancelled in here if its caller leaves."""

        async def watch() -> None:
            while (message := await self._receive())["type"] == "http.request":
                await self.desk.share.take(work_of(len(message.get("body", b""))))
            self._turn_away("the caller has left")

        watching = ProtectedTask(watch())
        try:
            yield
        finally:
            watching.cancel()

    def _require_size(self, size: int, limit_name: str) -> None:
        if size > (limit := getattr(self.limits, limit_name)):
            advice = "; send large data as an artifact" if limit_name == "frame_size" else ""
            raise TooLarge(f"the body exceeds the {limit_name} limit of {limit} bytes{advice}")

    async def _reserve(self, size: int) -> None:
        if size > _SMALL:
            granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            if not self._room.reserve(self, size, lambda: resolve(granted)):
                await granted

    # Writing

    async def send(self, message: Message) -> None:
        """A body goes in pieces, so that a slow reader can be told from one that has stalled."""
        body = message.get("body", b"")
        self._room.charge(self, len(body))
        try:
            if len(body) > _UNCOUNTED:
                for start in range(0, len(body), PIECE):
                    piece = bytes(body[start : start + PIECE])
                    await self._write({**message, "body": piece, "more_body": True})
                # A server takes the next message only once its buffer has drained.
                message = {**message, "body": b""}
            await self._write(message)
        finally:
            self._room.charge(self, 0)

    async def _write(self, message: Message) -> None:
        # It does not wait for the share, behind the principal's requests that have yet to begin.
        self.desk.share.spend(len(message.get("body", b"")) >> 14)
        with self._waiting():
            await self._send(message)

    # The room's side

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waits_for_peer += 1
        try:
            yield
        finally:
            self._waits_for_peer -= 1
            self._steps += 1

    def progress(self) -> int | None:
        return self._steps if self._waits_for_peer else None

    def turn_away(self, reason: str) -> None:
        self._turn_away(reason)
