"""The links of one door whose callers are not known yet.

While it is full, newcomers wait outside, where they cost us nothing. The guest that has dawdled
longest is turned away for them, but only after a grace, so that a crowd of honest clients does not
push itself out.
"""

import asyncio
import sys
import time
from collections import OrderedDict
from typing import Protocol

from arcp.transport.room import Room
from arcp.transport.share import Share

POLL = 0.01  # Whoever waits for a seat looks this often.
MOST_FRAMES = 128  # Control frames and fragments count too.
GRACE = 0.5
_SLICE = 8
_ROOM = 16 * 1024 * 1024
_ROOM_PATIENCE = 0.25
_MOST_EXCUSED = 64  # A search for a seat passes over this many guests.


class Guest(Protocol):
    @property
    def held_back(self) -> bool:
        """It waits for us, and not we for it."""

    def turn_away(self, reason: str) -> None:
        """Close at once, and leave."""


class Lobby:
    def __init__(self, *, handshakes: int, hello_size: int, timeout: float) -> None:
        self.hello_size = hello_size
        self.timeout = timeout
        crowded = "too many handshakes have come in part; try again"
        self.share = Share(_SLICE, Room(_ROOM, _ROOM_PATIENCE, crowded))
        # The other half of the descriptors is for sessions, the store and agents.
        self._count = max(1, min(handshakes, _most_open_files() // 2))
        self._excused_for = timeout / 2
        # When each guest entered and when it last took a step, in the order of the latter.
        self._guests: OrderedDict[Guest, tuple[float, float]] = OrderedDict()
        self._queue = asyncio.Lock()

    def __len__(self) -> int:
        return len(self._guests)

    def enter(self, guest: Guest) -> None:
        now = time.monotonic()
        self._guests[guest] = now, now

    def advanced(self, guest: Guest) -> None:
        """The guest has taken one of the few steps of a handshake, and its grace begins anew."""
        if guest in self._guests:
            self._guests[guest] = self._guests.pop(guest)[0], time.monotonic()

    def leave(self, guest: Guest) -> None:
        self._guests.pop(guest, None)

    def find_seat(self) -> bool:
        return len(self._guests) < self._count or self.turn_one_away()

    async def wait_for_seat(self) -> None:
        """Callers get one in order, and in a turn each. They must `enter` at once."""
        async with self._queue:
            await asyncio.sleep(0)
            while not self.find_seat():
                await asyncio.sleep(POLL)

    def turn_one_away(self) -> bool:
        now = time.monotonic()
        for _ in range(min(len(self._guests), _MOST_EXCUSED)):
            guest, (entered, advanced) = next(iter(self._guests.items()))
            if now - advanced < GRACE:
                break
            if guest.held_back and now - entered < self._excused_for:
                self.advanced(guest)
                continue
            self.leave(guest)
            guest.turn_away(f"the runtime is at its handshakes limit of {self._count}; try again")
            return True
        return False


def _most_open_files() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    most, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if most == resource.RLIM_INFINITY else most
