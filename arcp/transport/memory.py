"""A link between two ends in one event loop."""

import asyncio
from collections.abc import Sequence

from arcp.transport.link import DROPPED, NORMAL, Closure, Link
from arcp.transport.share import Inbox

_HIGH_WATER = 256 * 1024


class MemoryLink(Link):
    peer: "MemoryLink"

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._inbox = Inbox()
        self._ending: Closure | None = None  # The peer has closed, behind frames that wait.
        self._reading = True

    def send(self, frames: Sequence[bytes]) -> None:
        if self.closure is None:
            self.writes += 1
            self.peer._inbox.add(frames)
            self.writable &= self.peer._inbox.size < _HIGH_WATER  # only a drain restores it
            self._loop.call_soon(self.peer._read)

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        self._closing(Closure(code, reason))
        for end in (self.peer, self):
            self._loop.call_soon(end._end, Closure(code, reason))

    def abort(self, reason: str = "") -> None:
        self._inbox.clear()
        self.close(DROPPED, reason)

    def set_reading(self, reading: bool) -> None:
        self._reading = reading
        self._loop.call_soon(self._read)

    def _read(self) -> None:
        while self._deliverable:
            if self.share.left <= 0:
                self.share.wait(self._read)
                return
            self.reads += 1
            self._deliver(self._inbox.take(self.share))
        if self._ending is not None:
            self._closed(self._ending)
        elif not self._inbox and not self.peer.writable:
            self.peer._drained()

    @property
    def _deliverable(self) -> bool:
        return self._reading and self.closure is None and bool(self._inbox)

    def _end(self, closure: Closure) -> None:
        if self._deliverable:
            self._ending = self._ending or closure
            self.share.wait(self._read)
        else:
            self._closed(closure)


def pair() -> tuple[MemoryLink, MemoryLink]:
    one, other = MemoryLink(), MemoryLink()
    one.peer, other.peer = other, one
    return one, other
