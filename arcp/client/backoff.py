"""How long to go on reconnecting, and how long to pause between tries."""

import random

_FIRST_DELAY = 0.02
_LONGEST_DELAY = 2.0
_STEADY = 5.0  # A link that lasts this long was a good one, however silent its jobs.


class Backoff:
    """Links that open and drop again with nothing on them share one `limit` of seconds."""

    def __init__(self, limit: float) -> None:
        self.give_up_at = 0.0
        self._limit = limit
        self._steady_at = 0.0
        self._delay = 0.0

    def link_opened(self, now: float, *, replies_due_in: float) -> None:
        # That a link lasts proves nothing until its replies are overdue.
        self._steady_at = now + replies_due_in + min(_STEADY, self._limit)

    def link_lost(self, now: float, *, progressed: bool, idle: bool) -> None:
        """An `idle` link had nothing to wait for, and so has shown all that it could."""
        worked = progressed or now >= self._steady_at
        if worked or idle:
            self.give_up_at = now + self._limit
            self._delay = 0.0 if worked else max(self._delay, _FIRST_DELAY)

    def next_pause(self) -> float:
        # The module's own generator belongs to the program, which may have seeded it.
        pause = self._delay * random.SystemRandom().uniform(0.5, 1)
        self._delay = min(max(self._delay * 2, _FIRST_DELAY), _LONGEST_DELAY)
        return pause
