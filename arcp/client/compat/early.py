"""A job's frames that come before its acceptance, while the client does not know its id.

Ruby starts the agent first, so all that it does without waiting comes early, even its end.
"""

from collections import OrderedDict
from dataclasses import dataclass, field

from arcp.client.compat.recent import RecentIds
from arcp.client.pending import PendingTable
from arcp.errors import ARCPError, InternalError
from arcp.wire import messages as m

LIMIT = 128 * 1024 * 1024
_OVERHEAD = 400  # A frame's objects take about this much.


@dataclass(slots=True)
class Held:
    last_request: int  # Only a submit up to this number can have started the job.
    size: int = 0
    events: list[m.JobEvent] = field(default_factory=list)
    end: m.JobEnd | ARCPError | None = None
    last_number: int = 0  # See `ForeignWatch`.


class EarlyFrames:
    """Holds each unknown job's frames for as long as a submit that may have started it waits."""

    def __init__(self, table: PendingTable) -> None:
        self._table = table
        self._jobs: OrderedDict[str, Held] = OrderedDict()
        self._size = 0
        self._overflowed = RecentIds()

    def hold(self, job_id: str, frame: m.JobEvent | m.JobEnd | ARCPError, size: int) -> None:
        """An error stands for a frame that could not be read."""
        if self._table.oldest_unanswered((m.Submit,)) is None or job_id in self._overflowed:
            return
        held = self._jobs.get(job_id)
        if held is None:
            held = self._jobs[job_id] = Held(self._table.sent_count)
        elif held.end is not None:
            return
        if isinstance(frame, m.JobEvent):
            held.events.append(frame)
        else:
            held.end = frame
        held.size += size + _OVERHEAD
        self._size += size + _OVERHEAD
        # A job that takes most of the room goes first, so that it costs no other job its frames.
        if self._size > LIMIT and held.size > LIMIT // 2:
            self._overflow(job_id)
        while self._size > LIMIT:
            self._overflow(next(iter(self._jobs)))

    def note_number(self, job_id: str, seq: int) -> None:
        if held := self._jobs.get(job_id):
            held.last_number = seq

    def take(self, job_id: str) -> Held | None:
        """What came of the job, which has now been accepted."""
        if job_id in self._overflowed:
            self._overflowed.discard(job_id)
            lost = (
                f"the runtime sent over {LIMIT >> 20} MiB of frames before it accepted their jobs, "
                "so this job's were dropped; it may still be running"
            )
            return Held(0, end=InternalError(lost, retryable=False))
        return self._remove(job_id) if job_id in self._jobs else None

    def drop_unclaimed(self) -> None:
        if self._jobs:
            submit = self._table.oldest_unanswered((m.Submit,))
            while self._jobs:
                job_id, held = next(iter(self._jobs.items()))
                if submit is not None and submit.number <= held.last_request:
                    return
                self._remove(job_id)

    def clear(self) -> None:
        self._jobs.clear()
        self._size = 0

    def _overflow(self, job_id: str) -> None:
        self._remove(job_id)
        self._overflowed.add(job_id)

    def _remove(self, job_id: str) -> Held:
        held = self._jobs.pop(job_id)
        self._size -= held.size
        return held
