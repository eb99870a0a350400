"""Deadlines for somebody else's answer, which do not count a stall of this process against it.

A plain timer fires in the first turn after a blocked loop, when the answer is still in the socket.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

_PARTS = 4
_LATE = 0.25
_MOST_FORGIVEN = 16  # A loop that is always late must still come to the deadline.


class Deadline:
    """It waits out `seconds` in parts, and repeats a part that ends late."""

    __slots__ = ("_due", "_expire", "_forgiven", "_left", "_loop", "_part", "_timer")

    def __init__(self, seconds: float, expire: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._part = seconds / _PARTS
        self._expire = expire
        self._left = _PARTS
        self._forgiven = 0
        self._wait()

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        self._due = self._loop.time() + self._part
        self._timer = self._loop.call_later(self._part, self._tick)

    def _tick(self) -> None:
        if self._loop.time() - self._due > _LATE and self._forgiven < _MOST_FORGIVEN:
            self._forgiven += 1
        else:
            self._left -= 1
        if self._left:
            self._wait()
        else:
            self._expire()


@asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """As `asyncio.timeout`, with a `Deadline`."""
    async with asyncio.timeout(None) as limit:
        deadline = Deadline(seconds, lambda: limit.reschedule(0))
        try:
            yield
        finally:
            deadline.cancel()
