"""Go's frames, put in the order of their numbers.

It numbers a frame before it queues it, so concurrent jobs' frames swap places, and live ones can
overtake a resume's replay. It replays neither a history nor a credential's rotation, so a resume
can leave a gap that nothing will fill.
"""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable
from itertools import count

from arcp.wire import messages as m

GRACE = 1.0  # A gap is given up after this long.
_LIMIT = 64 * 1024 * 1024
_OVERHEAD = 400


class Ordering:
    """Serves one link. It calls `deliver` with each frame once, and `skip` with each gap's end."""

    def __init__(
        self, last_seq: int, deliver: Callable[[m.Frame, int], None], skip: Callable[[int], None]
    ) -> None:
        self._last_seq = self._highest = last_seq
        self._deliver = deliver
        self._skip = skip
        # Each entry starts with the number that must have been delivered before it.
        self._held: list[tuple[int, int, m.Frame, int]] = []
        self._arrivals = count()
        self._size = 0
        self._skipped: deque[range] = deque(maxlen=64)
        self._timer: asyncio.TimerHandle | None = None

    def add(self, frame: m.Frame, size: int) -> None:
        seq = frame.event_seq
        if seq is not None and seq <= self._last_seq:
            if any(seq in gap for gap in self._skipped):  # It was only very late.
                frame.event_seq = None
                self._deliver(frame, size)
            return
        after = self._highest if seq is None else seq - 1
        self._highest = max(self._highest, seq or 0)
        heapq.heappush(self._held, (after, next(self._arrivals), frame, size))
        self._size += size + _OVERHEAD
        self._release()
        while self._size > _LIMIT:
            self._give_up_gap()

    def stop(self) -> None:
        self._held.clear()
        self._size = 0
        self._stop_timer()

    def _release(self) -> None:
        while self._held and self._held[0][0] <= self._last_seq:
            _, _, frame, size = heapq.heappop(self._held)
            self._size -= size + _OVERHEAD
            if frame.event_seq is not None:
                if frame.event_seq <= self._last_seq:  # It came both live and in the replay.
                    continue
                self._last_seq = frame.event_seq
            self._stop_timer()
            self._deliver(frame, size)
        if self._held and self._timer is None:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(GRACE, self._give_up_to, self._highest)

    def _give_up_to(self, seq: int) -> None:
        """All these gaps have lasted as long, and a wait for each would stall the link."""
        while self._held and self._last_seq < seq:
            self._give_up_gap()

    def _give_up_gap(self) -> None:
        end = self._held[0][0]
        self._skipped.append(range(self._last_seq + 1, end + 1))
        self._last_seq = end
        self._skip(end)
        self._stop_timer()
        self._release()

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
