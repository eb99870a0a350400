"""Go's history of a job, with each event once and in order.

It replays the job's frames from every session that has had them, in no order of sessions, while
live frames go on. A copy has the message id of its original.
"""

from arcp.client.compat.recent import RecentIds
from arcp.wire import messages as m

_LIMIT = 128 * 1024 * 1024
_OVERHEAD = 400


class History:
    """Gathers a subscription's frames until the replay is over, and drops copies after that."""

    def __init__(self) -> None:
        self.is_gathering = True
        self.end: m.JobEnd | None = None
        self._events: dict[str, m.JobEvent] = {}
        self._size = 0
        self._seen = RecentIds()

    def add(self, id: str, event: m.JobEvent, size: int) -> list[m.JobEvent]:
        """The events that are now due."""
        if not self.is_gathering:
            if id in self._seen:
                return []
            self._seen.add(id)
            return [event]
        if id not in self._events:
            self._events[id] = event
            self._size += size + _OVERHEAD
        return self.release() if self._size > _LIMIT else []

    def release(self) -> list[m.JobEvent]:
        gathered, self._events, self.is_gathering = self._events, {}, False
        ids = sorted(gathered, key=lambda id: (_time(gathered[id]), id))
        for id in ids:
            self._seen.add(id)
        return [gathered[id] for id in ids]


def _time(event: m.JobEvent) -> float:
    return event.ts.timestamp() if event.ts and event.ts.tzinfo else 0
