"""What every transport offers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from arcp.transport.lobby import Lobby
from arcp.transport.share import Share

# WebSocket close codes, which the other transports borrow.
NORMAL = 1000
GOING_AWAY = 1001
PROTOCOL_ERROR = 1002
DROPPED = 1006
NOT_UTF8 = 1007
REFUSED = 1008
TOO_BIG = 1009
RESTART = 1012

CLOSE_TIMEOUT = 2.0


@dataclass(frozen=True, slots=True)
class Closure:
    code: int
    reason: str = ""

    def __str__(self) -> str:
        if self.code == DROPPED:
            return self.reason or "the link dropped"
        return f"{self.reason or 'the peer closed the link'} (close code {self.code})"


class Receiver(Protocol):
    def frames_received(self, frames: Sequence[bytes]) -> None: ...

    def link_writable(self) -> None:
        """The link's send buffer has drained."""

    def link_closed(self, closure: Closure) -> None:
        """Called once, and never from inside a call on the link."""


class Link(ABC):
    """An ordered stream of frames, both ways. Sending on a closed link does nothing.

    It delivers frames as fast as its `share` allows, unless it is a pipe. One from the network
    starts in a `lobby`, where it takes only short frames and delivers them singly.
    """

    frame_limit: int | None = None  # where the server that carries it takes less than the runtime

    def __init__(self, lobby: Lobby | None = None) -> None:
        self.lobby = lobby
        self.share = Share() if lobby is None else lobby.share
        if lobby is not None:
            lobby.enter(self)
        self.writable = True
        self.closure: Closure | None = None
        # Counters of activity, for heartbeats: any change is a sign of life.
        self.reads = 0
        self.writes = 0
        self.before_close: Callable[[str], None] | None = None  # It may send the reason.
        self._receiver: Receiver | None = None
        self._early: list[bytes] = []
        self._gone = asyncio.get_running_loop().create_future()

    @property
    def unsent(self) -> int:
        """How many bytes wait in this process for a peer on the network."""
        return 0

    def attach(self, receiver: Receiver) -> None:
        """Deliver to `receiver`, first what has come so far."""
        self._receiver = receiver
        early, self._early = self._early, []
        if early:
            receiver.frames_received(early)
        if self._gone.done():
            assert self.closure is not None
            receiver.link_closed(self.closure)

    @abstractmethod
    def send(self, frames: Sequence[bytes]) -> None:
        """Queue `frames` as one write. The sender holds back while `writable` is false."""

    @abstractmethod
    def close(self, code: int = NORMAL, reason: str = "") -> None:
        """Close after what was sent, within `CLOSE_TIMEOUT`."""

    @abstractmethod
    def abort(self, reason: str = "") -> None:
        """Drop the link now."""

    @abstractmethod
    def set_reading(self, reading: bool) -> None: ...

    def admit(self, share: Share) -> None:
        """The caller is known, and counts towards `share` from here on."""
        self._leave()
        self.lobby, self.share = None, share

    @property
    def held_back(self) -> bool:
        """The peer's silence may be our doing."""
        return False

    def turn_away(self, reason: str) -> None:
        self.close(RESTART, reason)
        self.abort(reason)

    def _leave(self) -> None:
        if self.lobby is not None:
            self.lobby.leave(self)

    def _size_refusal(self, size: int, frame_size: int) -> str | None:
        name, limit = "frame_size", frame_size
        if self.lobby is not None and self.lobby.hello_size < limit:
            name, limit = "hello_size", self.lobby.hello_size
        if size <= limit:
            return None
        return f"a frame of {size} bytes exceeds the {name} limit of {limit}"

    async def wait_closed(self) -> None:
        await asyncio.shield(self._gone)

    def _deliver(self, frames: Sequence[bytes]) -> None:
        if self._receiver is None:
            self._early.extend(frames)
        else:
            self._receiver.frames_received(frames)

    def _drained(self) -> None:
        self.writable = True
        if self._receiver is not None and self.closure is None:
            self._receiver.link_writable()

    def _begin_close(self, code: int, reason: str) -> None:
        last, self.before_close = self.before_close, None
        # A peer that is still writing a long frame is not ready for an answer to it.
        if last is not None and self.closure is None and code not in (NORMAL, TOO_BIG):
            last(reason)
        self._closing(Closure(code, reason))

    def _closing(self, closure: Closure) -> None:
        """Record why the link ends; the first cause stands."""
        if self.closure is None:
            self.closure = closure

    def _closed(self, closure: Closure) -> None:
        if self._gone.done():
            return
        self._closing(closure)
        self._gone.set_result(None)
        self._leave()
        if self._receiver is not None and self.closure is not None:
            self._receiver.link_closed(self.closure)
