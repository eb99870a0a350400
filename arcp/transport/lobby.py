"""The links of one door whose callers are not known yet.

While it is full, newcomers wait outside, where they cost us nothing. The guest that has dawdled
longest is turned away for them, but only after a grace, so that a crowd of honest clients does not
push itself out. It is taken from the step of the handshake where most are stuck, so a flood at one
step does not hurry a slow caller at another.
"""

import asyncio
import sys
import time
from collections import OrderedDict
from enum import IntEnum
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


class Step(IntEnum):
    """What a guest has sent so far."""

    NOTHING = 0
    UPGRADE = 1
    HELLO = 2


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
        # Each step has when its guests entered and when their grace began, ordered by the latter.
        self._steps = [OrderedDict[Guest, tuple[float, float]]() for _ in Step]
        self._queue = asyncio.Lock()

    def __len__(self) -> int:
        return sum(map(len, self._steps))

    def enter(self, guest: Guest) -> None:
        if len(self) >= self._count:
            self.turn_one_away()
        now = time.monotonic()
        self._steps[Step.NOTHING][guest] = now, now

    def advanced(self, guest: Guest, step: Step) -> None:
        """Its grace begins anew."""
        for guests in self._steps:
            if guest in guests:
                self._steps[step][guest] = guests.pop(guest)[0], time.monotonic()
                return

    def leave(self, guest: Guest) -> None:
        for guests in self._steps:
            guests.pop(guest, None)

    def has_seat(self) -> bool:
        """One is free, or its guest will have to make way."""
        return len(self) < self._count or self._dawdler() is not None

    async def wait_for_seat(self) -> None:
        """Callers get one in order, and in a turn each. They must `enter` at once."""
        async with self._queue:
            await asyncio.sleep(0)
            while not self.has_seat():
                await asyncio.sleep(POLL)

    def turn_one_away(self) -> bool:
        if (guest := self._dawdler()) is not None:
            self.leave(guest)
            guest.turn_away(f"the runtime is at its handshakes limit of {self._count}; try again")
        return guest is not None

    def _dawdler(self) -> Guest | None:
        now, guests = time.monotonic(), max(self._steps, key=len)
        for _ in range(min(len(guests), _MOST_EXCUSED)):
            guest, (entered, graced) = next(iter(guests.items()))
            if now - graced < GRACE:
                break
            if not guest.held_back or now - entered >= self._excused_for:
                return guest
            guests[guest] = entered, now
            guests.move_to_end(guest)
        return None


def _most_open_files() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    most, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if most == resource.RLIM_INFINITY else most
