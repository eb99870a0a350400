"""The memory that the links of one party may hold together.

It counts frames that have come in part, requests that have no answer yet, and replies that the
peer has not read. A link that finds no room waits. Only while one waits are others dropped, and
only those whose peers have stalled.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Protocol

from arcp.futures import resolve

_POLL = 0.05  # A link does not say when its last few bytes have left.
_POLL_FOR_A_HOLDER = 20e-6
_DROPS_AT_ONCE = 256


class Holder(Protocol):
    def progress(self) -> int | None:
        """A number that changes as its peer does its part, or `None` if the peer owes nothing."""

    def turn_away(self, reason: str) -> None:
        """Close at once."""


class Room:
    """One frame at a time may go beyond `size`, so that every frame is read in the end."""

    def __init__(self, size: int, patience: float, reason: str) -> None:
        self.size = size
        self.unread = 0  # This much of what is charged is replies.
        self._patience = patience
        self._reason = reason
        self._charged = 0
        self._charges: dict[Holder, int] = {}
        self._reserved = 0  # This leaves out the frame that goes beyond.
        self._reservations: dict[Holder, int] = {}
        self._beyond: Holder | None = None
        self._askers: OrderedDict[Holder, tuple[int, Callable[[], None]]] = OrderedDict()
        self._waiters: dict[Callable[[], None], None] = {}
        self._marks: dict[Holder, tuple[int, float]] = {}  # Each has its progress, and since when.
        self._timer: asyncio.TimerHandle | None = None

    # Requests and replies

    @property
    def is_full(self) -> bool:
        return self._charged > self.size

    def charge(self, holder: Holder, size: int) -> None:
        """Say how many bytes of requests and replies `holder` has now."""
        self._charged += size - self._charges.pop(holder, 0)
        if size:
            self._charges[holder] = size
        if self._askers:
            self._serve()

    def wait(self, try_again: Callable[[], None]) -> None:
        """Have stalled holders dropped, and call `try_again` once replies no longer fill it."""
        self._waiters[try_again] = None
        self._watch()

    async def until_not_full(self) -> None:
        if self.is_full:
            freed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._look_for(freed)
            await freed

    def _look_for(self, freed: asyncio.Future[None]) -> None:
        """It waits on with no gap, in which the room would forget who has stalled."""
        if self.is_full and not freed.done():
            self.wait(partial(self._look_for, freed))
        else:
            resolve(freed)

    # Frames that come in several reads

    def reserve(self, holder: Holder, size: int, granted: Callable[[], None]) -> bool:
        """Whether `holder` now has `size` bytes in all. If not, `granted` is called once it has."""
        if self._grant(holder, size):
            self._askers.pop(holder, None)
            return True
        self._askers[holder] = size, granted
        self._watch()
        return False

    def release(self, holder: Holder) -> None:
        self._askers.pop(holder, None)
        self._marks.pop(holder, None)
        self._reserved -= self._reservations.pop(holder, 0)
        if self._beyond is holder:
            self._beyond = None
        self._serve()

    def _grant(self, holder: Holder, size: int) -> bool:
        held = self._reservations.get(holder, 0)
        if holder is self._beyond or size <= held:
            return True
        if self._charged + self._reserved - held + size <= self.size:
            self._reservations[holder] = size
            self._reserved += size - held
            return True
        if self._beyond is not None or self.is_full:
            return False
        self._beyond, self._reservations[holder] = holder, 0
        self._reserved -= held
        return True

    def _serve(self) -> None:
        while self._askers:
            holder, (size, granted) = next(iter(self._askers.items()))
            if not self._grant(holder, size):
                return
            del self._askers[holder]
            granted()

    # Making room

    def _watch(self) -> None:
        if self._timer is None:
            delay = _POLL + _POLL_FOR_A_HOLDER * (len(self._charges) + len(self._reservations))
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(delay, self._look, context=Context())

    def _look(self) -> None:
        self._timer = None
        for holder in self._stalled()[:_DROPS_AT_ONCE]:
            if self._askers or (self._waiters and self.is_full):
                holder.turn_away(self._reason)
        if self.unread <= self.size:
            waiters, self._waiters = self._waiters, {}
            for try_again in waiters:
                try_again()
        if self._askers or self._waiters:
            self._watch()
        if self._timer is None:
            self._marks = {}

    def _stalled(self) -> list[Holder]:
        now, marks = asyncio.get_running_loop().time(), {}
        # The largest go first. Short of a full room, only other frames keep a frame waiting.
        charged = sorted(self._charges, key=self._charges.__getitem__) if self.is_full else []
        for holder in [*self._reservations, *reversed(charged)]:
            if holder not in self._askers and (progress := holder.progress()) is not None:
                before, since = self._marks.get(holder, (progress, now))
                marks[holder] = progress, since if progress == before else now
        self._marks = marks
        return [holder for holder, (_, since) in marks.items() if now - since >= self._patience]
