"""The times that go into a job's row and log."""

from arcp.clock import Clock
from arcp.units import timestamp


class Timestamps:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._formatted_at = 0.0
        self._formatted = b""
        self._creation_microsecond = 0

    def now(self) -> bytes:
        """The time for an event, formatted at most once a millisecond."""
        now = self._clock.now()
        if not 0 <= now - self._formatted_at < 0.001:
            self._formatted_at, self._formatted = now, timestamp(now).encode()
        return self._formatted

    def next_creation_time(self) -> float:
        """Strictly rising, so that the queue and the listing keep the order of submits.

        It is a whole microsecond, as on the wire, so that it comes back in a filter unchanged.
        """
        now = round(self._clock.now() * 1e6)
        self._creation_microsecond = max(now, self._creation_microsecond + 1)
        return self._creation_microsecond / 1e6
