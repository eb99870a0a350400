"""Listening sockets. asyncio's server would accept thousands in a turn, with or without a seat."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from arcp import forks, threads
from arcp.throttle import Throttle
from arcp.transport.lobby import POLL, Lobby

logger = logging.getLogger("arcp.runtime")

_BACKLOG = 4096
_ACCEPTS_A_TURN = 16
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_NO_SUCH_FAMILY = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)


class Acceptor:
    """It hands `accepted` a socket only when the lobby has a seat. The rest wait in the kernel."""

    def __init__(self, lobby: Lobby, accepted: Callable[[socket.socket], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._lobby = lobby
        self._accepted = accepted
        self._sockets: list[socket.socket] = []
        self._timers: dict[socket.socket, asyncio.TimerHandle] = {}
        self._warnings = Throttle()

    async def start(self, host: str, port: int) -> int:
        """Listen on each of the host's addresses, and return the port."""
        try:
            self._bind(await self._addresses(host, port))
        except BaseException:
            self.close()
            raise
        return self._begin()

    def start_on_loopback(self) -> int:
        """Listen on a free port, and return it."""
        self._bind([(socket.AF_INET, ("127.0.0.1", 0))])
        return self._begin()

    def _begin(self) -> int:
        for listening in self._sockets:
            self._watch(listening)
        return int(self._sockets[0].getsockname()[1])

    def take_waiting(self) -> socket.socket | None:
        """Accept one from any thread, with no seat. The caller keeps `close` away meanwhile."""
        for listening in self._sockets:
            with suppress(OSError):
                return _next_of(listening)
        return None

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        while self._sockets:
            listening = self._sockets.pop()
            with suppress(NotImplementedError):
                self._loop.remove_reader(listening.fileno())
            listening.close()

    async def _addresses(self, host: str, port: int) -> list[tuple[int, tuple[object, ...]]]:
        if not 0 <= port <= 65535:
            raise OverflowError("port must be 0-65535")
        name, kind, flags = host or None, socket.SOCK_STREAM, socket.AI_PASSIVE
        try:  # A numeric address needs no resolver, and so no thread.
            found = socket.getaddrinfo(name, port, type=kind, flags=flags | socket.AI_NUMERICHOST)
        except socket.gaierror:
            found = await threads.run(socket.getaddrinfo, name, port, type=kind, flags=flags)
        return list(dict.fromkeys((family, address) for family, _, _, _, address in found))

    def _bind(self, addresses: list[tuple[int, tuple[object, ...]]]) -> None:
        missing = OSError("the host has no address")
        for family, address in addresses:
            try:
                listening = socket.create_server(address, family=family, backlog=_BACKLOG)
            except OSError as error:
                if error.errno not in _NO_SUCH_FAMILY:
                    raise
                missing = error
            else:
                listening.setblocking(False)
                self._sockets.append(forks.withhold(listening))
        if not self._sockets:
            raise missing

    def _watch(self, listening: socket.socket) -> None:
        try:
            self._loop.add_reader(listening.fileno(), self._accept, listening)
        except NotImplementedError:  # Windows' event loop cannot watch a socket.
            self._timers[listening] = self._loop.call_later(POLL, self._poll, listening)

    def _poll(self, listening: socket.socket) -> None:
        self._watch(listening)
        self._accept(listening)

    def _rest(self, listening: socket.socket) -> None:
        with suppress(NotImplementedError):
            self._loop.remove_reader(listening.fileno())
            self._timers[listening] = self._loop.call_later(POLL, self._watch, listening)

    def _accept(self, listening: socket.socket) -> None:
        for _ in range(_ACCEPTS_A_TURN):
            if not self._lobby.has_seat():
                self._rest(listening)
                return
            try:
                accepted = _next_of(listening)
            except OSError as error:
                # Any other error is of one connection, or says that none waits.
                if error.errno in _EXHAUSTED:
                    self._make_way(listening, error.errno)
                return
            self._accepted(accepted)

    def _make_way(self, listening: socket.socket, code: int) -> None:
        if self._warnings.allows():
            logger.warning("new connections have to wait: %s", os.strerror(code))
        if not self._lobby.turn_one_away():
            self._rest(listening)


def _next_of(listening: socket.socket) -> socket.socket:
    accepted, _ = listening.accept()
    accepted.setblocking(False)
    with suppress(OSError):
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return forks.withhold(accepted)
