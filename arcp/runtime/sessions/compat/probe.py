"""Learning what a client has sent meanwhile, from pings, which it answers in their turn."""

import asyncio
from collections.abc import Callable
from functools import partial

from arcp.wire import messages as m

_PATIENCE = 1.0


class Probe:
    """A request may be on its way to us while a frame that would harm it is on its way out."""

    def __init__(self, ping: Callable[[str], None] | None, loop: asyncio.AbstractEventLoop) -> None:
        """Without `ping`, nothing can be learned, and nobody waits."""
        self._ping = ping
        self._loop = loop
        self._count = 0
        self._waiting: dict[str, tuple[Callable[[], None], asyncio.TimerHandle]] = {}
        self._answers = False
        self._crossing: dict[str, int] = {}

    def settle(self, then: Callable[[], None]) -> None:
        """Call `then` once the requests that our frames so far have led to are here."""
        # The first pong can overtake a request that the frame just before its ping has caused.
        self._round_trip(partial(self._round_trip, then))

    def _round_trip(self, then: Callable[[], None]) -> None:
        if self._ping is None:
            then()
        else:
            nonce = self._send(self._ping)
            self._waiting[nonce] = then, self._loop.call_later(_PATIENCE, self._give_up, nonce)

    def _send(self, ping: Callable[[str], None]) -> str:
        self._count += 1
        ping(nonce := f"probe{self._count}")
        return nonce

    def _give_up(self, nonce: str) -> None:
        self._answers = False
        self._waiting.pop(nonce)[0]()

    def heard(self, pong: m.Pong) -> None:
        self._crossing.pop(pong.ping_nonce or "", None)
        if waiting := self._waiting.pop(pong.ping_nonce or "", None):
            self._answers = True
            waiting[1].cancel()
            waiting[0]()

    def before_failing(self, submits: int) -> None:
        """The next frame fails up to this many of the submits that cross it."""
        if self._ping is not None and self._answers and not self._crossing:
            self._crossing[self._send(self._ping)] = submits

    def has_failed_submit(self) -> bool:
        """Whether the submit that has just come is one of those."""
        for nonce, left in self._crossing.items():
            if left:
                self._crossing[nonce] -= 1
                return True
        return False

    def stop(self) -> None:
        self._ping = None
        while self._waiting:
            self._waiting.popitem()[1][1].cancel()
