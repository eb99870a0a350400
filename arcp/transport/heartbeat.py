"""Liveness of one link (§6.4), the same on both sides."""

import asyncio
from collections.abc import Callable

from arcp.transport.link import Link


class Heartbeat:
    """Pings a quiet link, and gives it up after two silent intervals.

    It counts its own half-interval ticks, not the time, so that a stall of this process does not
    read as the peer's silence.
    """

    __slots__ = ("_link", "_lost", "_period", "_ping", "_reads", "_silent", "_timer", "_writes")

    def __init__(
        self, link: Link, interval: float, ping: Callable[[], None], lost: Callable[[], None]
    ) -> None:
        self._link = link
        self._period = interval / 2
        self._ping = ping
        self._lost = lost
        self._silent = 0
        self._wait()

    def stop(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        self._reads, self._writes = self._link.reads, self._link.writes
        self._timer = asyncio.get_running_loop().call_later(self._period, self._tick)

    def _tick(self) -> None:
        self._silent = self._silent + 1 if self._link.reads == self._reads else 0
        if self._silent >= 4:
            self._lost()
            return
        if self._link.writes == self._writes or self._silent == 2:
            self._ping()
        self._wait()
