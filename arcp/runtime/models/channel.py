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
    """It calls `on_lost` when its client has left. A client that only stops sending has too."""

    def __init__(self, accepted: socket.socket, on_lost: Callable[[], object]) -> None:
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=LONGEST_HEAD)
        self._loop = asyncio.get_running_loop()
        self._socket = accepted
        self._on_lost = on_lost
        self._transport: asyncio.Transport | None = None
        self._unread = 0
        self._arrival: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()
        self._discarding = False
        self._lost = False
        # Between requests another thread may take the socket, while the loop is blocked.
        self._between_requests = True
        self._taken = False
        self._handover = threading.Lock()

    async def open(self) -> None:
        await self._loop.connect_accepted_socket(lambda: self, self._socket)

    async def receive(self, patience: float, *, in_all: bool = False) -> h11.Event:
        """Raises `TimeoutError` after a pause of `patience`, or with `in_all` after that time."""
        deadline = self._loop.time() + patience
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if self._unread > _READ_AHEAD and self._transport is not None and not self._lost:
                self._transport.resume_reading()
            self._unread = 0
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
        return cast(h11.Event, event)

    def send(self, *events: h11.Event) -> None:
        data = b"".join([self.http.send(event) or b"" for event in events])
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def start_over(self) -> bool:
        """Get ready for another request, if the connection can carry one."""
        if self.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self.http.start_next_cycle()
        self._between_requests = not self.http.trailing_data[0]
        return True

    def hang_up(self) -> None:
        """End our side, and drop what still comes. A close would destroy an unread answer."""
        self._discarding = True
        if self._transport is not None and not self._transport.is_closing():
            self._transport.resume_reading()
            with suppress(OSError):
                self._transport.write_eof()

    def close(self) -> None:
        with self._handover:
            self._between_requests = False
        if self._transport is None:
            self._socket.close()
        else:
            self._transport.abort()

    def take_if(self, wanted: Callable[[socket.socket], bool]) -> socket.socket | None:
        """From another thread: a copy of the socket, if the loop has not begun on its request."""
        with self._handover:
            if not self._between_requests or not wanted(self._socket):
                return None
            copy = self._socket.dup()
            self._between_requests, self._taken = False, True
            return copy

    def _wake(self) -> None:
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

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
            self._between_requests = False
        if not self._lost:
            self._lost = True
            self._writable.set()
            self._on_lost()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()
