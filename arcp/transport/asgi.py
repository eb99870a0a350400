"""Frames over a WebSocket that an ASGI server carries."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any

from arcp.transport.link import CLOSE_TIMEOUT, DROPPED, NORMAL, NOT_UTF8, TOO_BIG, Closure, Link
from arcp.transport.lobby import Lobby
from arcp.transport.share import work_of

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

_HIGH_WATER = 256 * 1024
_NO_STATUS = 1005
_TO_PRIVATE = 3000  # Close codes from 4000 are for an application's own use.
_UNEXPECTED = 1011  # ASGI cannot drop a link without a close code; this one lets a client resume


class AsgiLink(Link):
    """A WebSocket. It is accepted, and carries frames, for as long as `run` is awaited."""

    frame_limit = 16 * 1024 * 1024  # the default of uvicorn and of hypercorn

    def __init__(self, receive: Receive, send: Send, max_frame_size: int, lobby: Lobby) -> None:
        super().__init__(lobby)
        self._receive = receive
        self._send = send
        self._max_frame_size = max_frame_size
        self._outbox: deque[bytes] = deque()
        self._outbox_size = 0
        self._work = asyncio.Event()
        self._reading = asyncio.Event()
        self._reading.set()
        self._ending = asyncio.Event()

    @property
    def unsent(self) -> int:
        return self._outbox_size if self.closure is None else 0

    def send(self, frames: Sequence[bytes]) -> None:
        if self.closure is None:
            self.writes += 1
            self._outbox.extend(frames)
            self._outbox_size += sum(map(len, frames))
            self.writable = self.writable and self._outbox_size < _HIGH_WATER
            self._work.set()

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        if self.closure is None:
            self._begin_close(code, reason)
            self._work.set()
            self._ending.set()

    def abort(self, reason: str = "") -> None:
        self._outbox.clear()
        self.close(DROPPED, reason)

    def set_reading(self, reading: bool) -> None:
        if reading:
            self._reading.set()
        else:
            self._reading.clear()

    @property
    def held_back(self) -> bool:
        return self.closure is None and not self._reading.is_set()

    async def run(self) -> None:
        tasks: list[asyncio.Task[None]] = []
        try:
            await self._send({"type": "websocket.accept"})
            tasks += map(asyncio.create_task, (self._read(), self._write(), self._overdue()))
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self._closed(Closure(DROPPED))
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _read(self) -> None:
        while await self._reading.wait():
            try:
                message = await self._receive()
            except (OSError, RuntimeError) as error:  # Granian raises once the link has closed.
                self._closing(Closure(DROPPED, f"the link dropped: {error!r}"))
                return
            if message["type"] == "websocket.disconnect":
                code = message.get("code", _NO_STATUS)
                reason = message.get("reason") or ""
                self._closing(Closure(DROPPED if code == _NO_STATUS else code, reason))
                return
            self.reads += 1
            await self._take(message)
            del message  # An idle link keeps no frame.

    async def _take(self, message: Message) -> None:
        text, data = message.get("text"), message.get("bytes") or b""
        # A server that has messages at hand returns them without a turn of the loop.
        await self.share.take(work_of(len(text or data)))
        try:
            frame = data if text is None else text.encode()
        except UnicodeEncodeError:
            self.close(NOT_UTF8, "a text frame is not UTF-8")
            return
        if refusal := self._size_refusal(len(frame), self._max_frame_size):
            self.close(TOO_BIG, refusal)
        elif self.closure is None:
            self._deliver([frame])

    async def _write(self) -> None:
        while self._outbox or self.closure is None:
            if not self._outbox:
                self._work.clear()
                await self._work.wait()
                continue
            frame = self._outbox.popleft()
            if not await self._post({"type": "websocket.send", "text": frame.decode()}):
                return
            self._outbox_size -= len(frame)
            if not self.writable and not self._outbox:
                self.reads += 1  # a peer that takes our data is alive
                self._drained()
        code = _UNEXPECTED if self.closure.code == DROPPED else self.closure.code
        reason = self.closure.reason.encode()[:120].decode(errors="ignore")
        # Daphne refuses most of the standard's codes, and would then leave the socket open.
        for one in (code, code + _TO_PRIVATE):
            if await self._post({"type": "websocket.close", "code": one, "reason": reason}):
                return

    async def _post(self, message: Message) -> bool:
        try:
            await self._send(message)
        except Exception as error:  # servers differ in what they raise once the peer has gone
            self._closing(Closure(DROPPED, f"the link dropped: {error!r}"))
            return False
        return True

    async def _overdue(self) -> None:
        """A peer that does not read cannot hold up a close."""
        await self._ending.wait()
        await asyncio.sleep(CLOSE_TIMEOUT)
