"""One connection to the gateway, as HTTP's events in and out."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import h11

LONGEST_HEAD = 64 * 1024
_READ_AHEAD = 256 * 1024


class Channel(asyncio.Protocol):
    """Any thread may make one. `peek`, `take` and `sever` are for when the loop is blocked."""

    def __init__(self, loop: asyncio.AbstractEventLoop, accepted: socket.socket) -> None:
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=LONGEST_HEAD)
        self.request: h11.Request | None = None  # This one is being answered.
        self._loop = loop
        self._socket = accepted
        self._on_lost: Callable[[], object] | None = None
        self._transport: asyncio.Transport | None = None
        self._unread = 0
        self._arrival: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._discarding = False
        # The lock guards these three, and keeps the socket open while another thread uses it.
        self._handover = threading.Lock()
        self._between_requests = True
        self._taken = False
        self._lost = False

    async def open(self, on_lost: Callable[[], object]) -> None:
        """`on_lost` is called when the client has left. One that only stops sending has too."""
        self._on_lost = on_lost
        await self._loop.connect_accepted_socket(lambda: self, self._socket)

    async def receive(self, patience: float, *, in_all: bool = False) -> h11.Event:
        """Raises `TimeoutError` after a pause of `patience`, or with `in_all` after that time."""
        deadline = self._loop.time() + patience
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self._read_on(unread=0)
            # The timer only wakes it, so what came while the loop was blocked is still read.
            self._arrival = self._loop.create_future()
            timer = self._loop.call_at(deadline, self._wake)
            try:
                await self._arrival
            finally:
                timer.cancel()
            if not self._unread:
                raise TimeoutError
            if not in_all:
                deadline = self._loop.time() + patience
        if isinstance(event, h11.Request):
            self.request = event
        elif isinstance(event, h11.EndOfMessage):  # Only a read tells that the client has left.
            self._read_on(unread=len(self.http.trailing_data[0]))
        return cast(h11.Event, event)

    def send(self, *events: h11.Event) -> None:
        data = b"".join([self.http.send(event) or b"" for event in events])
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def start_over(self) -> bool:
        """Get ready for another request, if the connection can carry one."""
        self.request = None
        if self.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self.http.start_next_cycle()
        self._between_requests = not self.http.trailing_data[0]
        return True

    def hang_up(self) -> None:
        """End our side, and drop what still comes. A close would destroy an unread answer."""
        self._discarding = True
        self._read_on(unread=0)
        if self._transport is not None and not self._transport.is_closing():
            with suppress(OSError):
                self._transport.write_eof()

    def close(self) -> None:
        self._on_lost = None
        self.connection_lost(None)
        if self._transport is None:
            self._socket.close()
        else:
            self._transport.abort()

    def _read_on(self, unread: int) -> None:
        was_paused, self._unread = self._unread > _READ_AHEAD, unread
        if was_paused and unread <= _READ_AHEAD and self._transport is not None and not self._lost:
            self._transport.resume_reading()

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    # From another thread

    def peek(self) -> bytes:
        """The start of a request that the loop has not seen yet."""
        with self._handover, suppress(OSError):
            if self._between_requests and not self._lost:
                return self._socket.recv(LONGEST_HEAD, socket.MSG_PEEK)
        return b""

    def take(self) -> socket.socket | None:
        """A socket on which to answer that request, unless the loop has come to it since."""
        with self._handover:
            if not self._between_requests or self._lost:
                return None
            copy = self._socket.dup()
            self._between_requests, self._taken = False, True
            return copy

    def sever(self, request: h11.Request) -> None:
        """Break the connection, if it is still answering `request`."""
        with self._handover, suppress(OSError):
            if self.request is request and not self._lost:
                self._socket.shutdown(socket.SHUT_RDWR)

    # The protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        with self._handover:
            self._between_requests = False
        if self._discarding or self._taken:
            return
        self.http.receive_data(data)
        self._unread += len(data)
        if self._unread > _READ_AHEAD and self._transport is not None:
            self._transport.pause_reading()
        self._wake()

    def eof_received(self) -> None:
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        with self._handover:
            self._lost = True
        on_lost, self._on_lost = self._on_lost, None
        if on_lost is not None:
            on_lost()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
