"""Keeping what a stranger can set off from filling the log or the event loop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.02


class Throttle:
    """It lets a few things through in each minute."""

    def __init__(self, count: int = 1) -> None:
        self._count = count
        self._left = 0
        self._until = -math.inf

    def allows(self) -> bool:
        if (now := time.monotonic()) >= self._until:
            self._left, self._until = self._count, now + 60
        self._left -= 1
        return self._left >= 0


class Turnstile:
    """Work that may hold up the loop passes singly, and slow work is followed by a pause."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = asyncio.Lock()
        self._paused_until: float | None = None

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        if (loop := asyncio.get_running_loop()) is not self._loop:  # A runtime can outlive one.
            self._loop, self._lock = loop, asyncio.Lock()
        async with self._lock:
            if self._paused_until is not None:
                await asyncio.sleep(self._paused_until - time.monotonic())
                self._paused_until = None
            began = time.monotonic()
            try:
                yield
            finally:
                if (took := time.monotonic() - began) >= _SHORTEST_PAUSE:
                    self._paused_until = began + took + min(took, _LONGEST_PAUSE)
