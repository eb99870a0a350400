"""A clock that moves only when it is told to."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from arcp.clock import Timer
from arcp.units import Duration, parse_time, seconds


@dataclass(eq=False)
class _Timer:
    when: float
    callback: Callable[[], object]
    waiting: dict["_Timer", None]

    def cancel(self) -> None:
        self.waiting.pop(self, None)


class ManualClock:
    """Pass it as `Runtime(clock=...)`. It drives run limits, questions, retention and resume.

    Delayed starts and schedules follow it too. Heartbeats, request timeouts and an agent's own
    `asyncio.sleep` keep real time. `start` is a time with a zone, or seconds since the epoch.
    """

    def __init__(self, start: float | datetime | str | None = None) -> None:
        if isinstance(start, datetime | str):
            start = parse_time(start, "the clock's start").timestamp()
        self._now = time.time() if start is None else start
        self._timers: dict[_Timer, None] = {}

    def now(self) -> float:
        """Seconds since the epoch: `start`, or the real time at its making, plus each advance."""
        return self._now

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        """Have `advance` call `callback` when it has moved the clock by `delay` seconds."""
        timer = _Timer(self._now + delay, callback, self._timers)
        self._timers[timer] = None
        return timer

    def advance(self, duration: Duration) -> None:
        """Move forward, firing each timer at its own time. Call it on the runtime's event loop.

        To a schedule, one move over several ticks is downtime, so only the latest of them fires.
        `arcp.testing.Harness.advance` stops at each.
        """
        target = self._now + seconds(duration, "the duration", zero=True)
        while due := [timer for timer in self._timers if timer.when <= target]:
            timer = min(due, key=lambda timer: timer.when)
            timer.cancel()
            self._now = max(self._now, timer.when)
            timer.callback()
        self._now = target
