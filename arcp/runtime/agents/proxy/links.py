"""Sockets on the loop. Unlike a transport, one closes at once, and buffers nothing."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

from arcp import forks
from arcp.runtime.core.tasks import Tasks

PIECE = 64 * 1024
HALF_CLOSED = 60.0  # Once one side has ended, the other may be silent for this long.
_LINGER = 10.0


class Link:
    """One task may read it while another writes. Once it is closed, each raises `OSError`."""

    def __init__(self, sock: socket.socket, all_open: set["Link"]) -> None:
        self.socket = forks.withhold(sock)
        self._all_open = all_open
        self._loop = asyncio.get_running_loop()
        self._reads = 0
        sock.setblocking(False)
        with suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        all_open.add(self)

    async def connect(self, host: str, port: int) -> None:
        try:
            self.socket.connect((host, port))
        except BlockingIOError:
            await self._writable()
            if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code)) from None

    async def receive(self, most: int = PIECE) -> bytes:
        await asyncio.sleep(0)  # A fast peer would otherwise keep the loop to itself.
        while True:
            try:
                data = self.socket.recv(most)
            except BlockingIOError:
                await self.readable()
            else:
                self._reads += 1
                return data

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except BlockingIOError:
                await self._writable()

    async def readable(self) -> None:
        await self._ready(self._loop.add_reader, self._loop.remove_reader)

    async def _writable(self) -> None:
        await self._ready(self._loop.add_writer, self._loop.remove_writer)

    async def _ready(self, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
        if (number := self.socket.fileno()) < 0:
            raise ConnectionAbortedError
        ready = asyncio.Event()
        watch(number, ready.set)
        try:
            await ready.wait()
        finally:
            if self.socket.fileno() >= 0:  # The number may be another socket's by now.
                unwatch(number)

    def end_sending(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    async def fall_silent(self) -> None:
        """Nothing tells a peer that has only stopped sending from one that has gone."""
        before = None
        while before != self._reads:
            before = self._reads
            await asyncio.sleep(HALF_CLOSED)

    async def linger(self) -> None:
        """To close with bytes unread would reset the peer before it has read its answer."""
        self.end_sending()
        async with asyncio.timeout(_LINGER):
            while await self.receive():
                pass

    def reset(self) -> None:
        """Close so that the peer cannot take what it got for all that there was."""
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def close(self) -> None:
        if (number := self.socket.fileno()) >= 0:
            self._all_open.discard(self)
            self._loop.remove_reader(number)
            self._loop.remove_writer(number)
            self.socket.close()


async def race(tasks: Tasks, *works: Callable[[], Awaitable[None]]) -> None:
    """The first to end stops the others, and its error is raised here."""
    errors: list[Exception] = []

    async def run(work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except Exception as error:
            errors.append(error)

    running = [tasks.spawn(run(work)) for work in works]
    try:
        await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in running:
            task.cancel()
    await asyncio.wait(running)  # Their links may be read again only once they have let go.
    if errors:
        raise errors[0]
