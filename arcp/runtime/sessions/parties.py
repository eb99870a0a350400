"""What all the links of one principal have in common, so that many cost no more than one."""

from weakref import WeakValueDictionary

from arcp.transport.room import Room
from arcp.transport.share import Share

SLICE = 64  # A principal's links deliver this many small frames in a turn of the loop.
STALLED_AFTER = 2.0


class Parties:
    """A principal's share lasts for as long as one of its links."""

    def __init__(self, buffered_bytes: int) -> None:
        self._size = buffered_bytes
        self._shares: WeakValueDictionary[str, Share] = WeakValueDictionary()

    def share_of(self, principal: str) -> Share:
        if (share := self._shares.get(principal)) is None:
            reason = f"it stalled with its principal at the buffered_bytes limit of {self._size}"
            share = self._shares[principal] = Share(SLICE, Room(self._size, STALLED_AFTER, reason))
        return share
