"""Keeping what a stranger can set off from filling the log or the event loop."""

import math
import time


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
