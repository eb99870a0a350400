"""The clock that lease expiry, run limits, questions and retention read."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    """A call that a clock is to make later."""

    def cancel(self) -> None:
        """Withdraw the call. It does nothing if the call has been made."""


class Clock(Protocol):
    """What `Runtime(clock=...)` takes, such as an `arcp.testing.ManualClock`."""

    def now(self) -> float:
        """Seconds since the epoch."""

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        """Call `callback` on the runtime's event loop, `delay` seconds from now by this clock."""


class SystemClock:
    now = staticmethod(time.time)

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay, callback)


class SharedClock(SystemClock):
    """Another machine's time, carried forward by this machine's monotonic clock."""

    def __init__(self, their_time: float) -> None:
        self.set(their_time)

    def set(self, their_time: float) -> None:
        self._offset = their_time - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset
