"""TypeScript's cap on all that one link has carried, which acks do not lift.

At the cap it closes the session and cancels its jobs. It sends a job's frames only on the link that
submitted it, so a job cannot move, and `arcp.client.succession` moves the later calls instead.
"""

from collections.abc import Sequence

from arcp.client.pending import PendingTable
from arcp.errors import ARCPError, Unavailable
from arcp.wire.profiles import LinkCap

_SHARES = 4  # A link takes new calls for a quarter of the cap. The rest is for those under way.
_FRAMES_OF_A_JOB = 3


class Wear:
    """How much of the cap a line's latest link has used, or will once it is back."""

    def __init__(self, cap: LinkCap, table: PendingTable, before: "Wear | None") -> None:
        self.scale: float = before.scale if before else 1  # An operator may have lowered the cap.
        self._cap = cap
        self._table = table
        self._frames = self._size = 0
        self._shares = 1

    def count(self, frames: Sequence[bytes]) -> None:
        self._frames += len(frames)
        self._size += sum(map(len, frames))

    def _used(self, promised: int = 0) -> float:
        return max((self._frames + promised) / self._cap.frames, self._size / self._cap.size)

    @property
    def is_spent(self) -> bool:
        if self._shares == _SHARES or self._table.drained is not None:
            return False
        promised = self._table.request_count * _FRAMES_OF_A_JOB
        return self._used(promised) > self.scale * self._shares / _SHARES

    def allow_more(self) -> None:
        """No new session could be had. The next try comes a quarter later, short of the cap."""
        self._shares = min(self._shares + 1, _SHARES)

    def ends_link(self, error: ARCPError) -> bool:
        """If `error` announces the cap, end the jobs that the runtime cancels without a word."""
        if error.message != self._cap.error:
            return False
        self.scale = min(self.scale, self._used())
        for watch in self._table.watches():
            if watch.feeds[0].submitted:
                lost = f"the runtime closed the session and cancelled its jobs: {error.message}"
                self._table.remove_job(watch.job_id, Unavailable(lost))
        return True
