"""Learning what a client has sent meanwhile, from pings, which it answers in their turn."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from arcp.wire import messages as m

_PATIENCE = 1.0
_GUARD = re.compile("guard([0-9]{1,18})")


class Probe:
    """A request may be on its way to us while a frame that would harm it is on its way out.

    A *guard* is a ping just before a frame that fails submits. Those that come before its pong
    have crossed that frame. Guards are numbered, so that any number of them take no memory.
    """

    def __init__(self, ping: Callable[[str], None] | None, loop: asyncio.AbstractEventLoop) -> None:
        """Without `ping`, nothing can be learned, and nobody waits."""
        self._ping = ping
        self._loop = loop
        self._count = 0
        self._waiting: dict[str, tuple[Callable[[], None], asyncio.TimerHandle]] = {}
        self._guards = 0
        self._answered = 0  # The guards up to this one have their pongs.
        self._spent = 0  # Those up to this one have their pongs, or have failed their submits.
        self._fails_all = 0  # This guard's frame fails every submit that crosses it.

    def settle(self, then: Callable[[], None]) -> None:
        """Call `then` once the requests that our frames so far have led to are here."""
        # The first pong can overtake a request that the frame just before its ping has caused.
        self._round_trip(partial(self._round_trip, then))

    def _round_trip(self, then: Callable[[], None]) -> None:
        if self._ping is None:
            then()
        else:
            self._count += 1
            self._ping(nonce := f"probe{self._count}")
            self._waiting[nonce] = then, self._loop.call_later(_PATIENCE, self._go_on, nonce)

    def _go_on(self, nonce: str) -> None:
        then, timer = self._waiting.pop(nonce)
        timer.cancel()
        then()

    def heard(self, pong: m.Pong) -> None:
        if pong.ping_nonce in self._waiting:
            self._go_on(pong.ping_nonce)
        elif guard := _GUARD.fullmatch(pong.ping_nonce or ""):
            self._answered = int(guard[1])
            self._spent = max(self._spent, self._answered)

    def guard(self, *, fails_all: bool) -> str | None:
        """The nonce of a ping to send just before a frame that fails one submit, or all."""
        if self._ping is None:
            return None
        self._guards += 1
        if fails_all:
            self._fails_all = self._guards
        return f"guard{self._guards}"

    def has_failed_submit(self) -> bool:
        """Whether the submit that has just come has met such a frame."""
        if self._answered < self._fails_all:
            return True
        if self._spent >= self._guards:
            return False
        self._spent += 1
        return True

    def stop(self) -> None:
        self._ping = None
        while self._waiting:
            self._waiting.popitem()[1][1].cancel()
