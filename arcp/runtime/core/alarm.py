"""The wait of a background loop."""

import asyncio

from arcp.clock import Clock


class Alarm:
    """Ends a wait when it is rung, or after a delay on the runtime's clock or the real one."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._rung = asyncio.Event()
        self.ring = self._rung.set

    async def wait(self, delay: float) -> None:
        if not self._rung.is_set():
            loop = asyncio.get_running_loop()
            timers = self._clock.call_later(delay, self.ring), loop.call_later(delay, self.ring)
            try:
                await self._rung.wait()
            finally:
                for timer in timers:
                    timer.cancel()
        self._rung.clear()
