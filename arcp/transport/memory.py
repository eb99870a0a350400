"""A link between two ends in one event loop."""

import asyncio
from collections import deque
from collections.abc import Sequence

from arcp.transport.link import DROPPED, NORMAL, Closure, Link

_HIGH_WATER = 256 * 1024


class MemoryLink(Link):
    peer: "MemoryLink"

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._inbox: deque[Sequence[bytes]] = deque()
        self._inbox_size = 0
        self._reading = True

    def send(self, frames: Sequence[bytes]) -> None:
        if self.closure is None:
            self.writes += 1
            self.peer._inbox.append(frames)
            self.peer._inbox_size += sum(map(len, frames))
            self.writable &= self.peer._inbox_size < _HIGH_WATER  # only a drain restores it
            self._loop.call_soon(self.peer._read)

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        self._closing(Closure(code, reason))
        for end in (self.peer, self):
            self._loop.call_soon(end._closed, Closure(code, reason))

    def abort(self, reason: str = "") -> None:
        self._inbox.clear()
        self.close(DROPPED, reason)

    def set_reading(self, reading: bool) -> None:
        self._reading = reading
        self._loop.call_soon(self._read)

    def _read(self) -> None:
        while self._inbox and self._reading and self.closure is None:
            frames = self._inbox.popleft()
            self._inbox_size -= sum(map(len, frames))
            self.reads += 1
            self._deliver(frames)
        if not self._inbox and not self.peer.writable:
            self.peer._drained()


def pair() -> tuple[MemoryLink, MemoryLink]:
    one, other = MemoryLink(), MemoryLink()
    one.peer, other.peer = other, one
    return one, other
