"""TypeScript's cap on all that one link has carried, which acks do not lift.

At the cap it closes the session and cancels its jobs. It sends a job's frames only on the link that
submitted it, so a job cannot move, and `arcp.client.succession` moves the later calls instead.
"""

from collections.abc import Sequence

from arcp.client.pending import PendingTable
from arcp.errors import ARCPError, Unavailable
from arcp.wire.profiles import LinkCap

_SHARE = 4  # A link takes new calls for a quarter of the cap. The rest is for those under way.
_FRAMES_OF_A_JOB = 3


class Wear:
    """How much of the cap one link has used."""

    def __init__(self, cap: LinkCap, table: PendingTable) -> None:
        self._table = table
        self._frames_left = cap.frames // _SHARE
        self._bytes_left = cap.size // _SHARE

    def count(self, frames: Sequence[bytes]) -> None:
        self._frames_left -= len(frames)
        self._bytes_left -= sum(map(len, frames))

    @property
    def is_spent(self) -> bool:
        promised = self._table.request_count * _FRAMES_OF_A_JOB
        return self._frames_left <= promised or self._bytes_left <= 0


def end_cancelled_jobs(table: PendingTable, cause: ARCPError) -> None:
    """The runtime sends no end for the jobs that it cancels at the cap."""
    for watch in table.watches():
        if watch.feeds[0].submitted:
            lost = f"the runtime closed the session and cancelled its jobs: {cause.message}"
            table.remove_job(watch.job_id, Unavailable(lost))
