"""What the links of one party may take together of each turn of the loop.

A party is a principal, or all the links of a door whose callers are not known yet. A link that has
used up the share is not refused. It is not read from until there is more.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from contextvars import Context

from arcp.futures import resolve
from arcp.transport.room import Room

_SIZE_SHIFT = 11
_OWN_SLICE = 4096
_MOST_DEBT = 8  # After a large frame, the party sits out at most this many turns.


def work_of(size: int) -> int:
    """Work is counted in small frames. A larger frame counts once more for each 2 KiB."""
    return 1 + (size >> _SIZE_SHIFT)


class Share:
    """The party's slice of each turn, which its links take in rotation, and its room.

    The defaults are for a link that has no neighbours, such as a client's.
    """

    def __init__(self, slice: int = _OWN_SLICE, room: Room | None = None) -> None:
        self.left = self._slice = slice
        self.room = room
        self.uncut = 0  # Its links have read this many bytes, and have yet to look at them.
        self._waiting: OrderedDict[Callable[[], None], None] = OrderedDict()
        self._scheduled = False

    def spend(self, work: int) -> None:
        self.left -= work

    def wait(self, go_on: Callable[[], None]) -> None:
        """Call `go_on` in a later turn, when some of the slice is left."""
        self._waiting[go_on] = None
        self._schedule()

    async def take(self, work: int) -> None:
        """Spend `work`, as soon as some of the slice is left."""
        if self.left > 0:
            self.spend(work)
            return
        taken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def go_on() -> None:
            self.spend(work)
            resolve(taken)

        self.wait(go_on)
        await taken

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            asyncio.get_running_loop().call_soon(self._next_turn, context=Context())

    def _next_turn(self) -> None:
        # The slice is renewed only once it has run out, so a quiet party pays nothing.
        if self.left <= 0:
            self.left = max(self.left, -_MOST_DEBT * self._slice) + self._slice
        try:
            while self._waiting and self.left > 0:
                go_on, _ = self._waiting.popitem(last=False)
                before = self.left
                go_on()
                self.left = min(self.left, before - 1)
        finally:
            self._scheduled = False
            if self._waiting or self.left <= 0:
                self._schedule()


class Inbox:
    """Whole frames that wait for their party's turn, in the batches in which they came."""

    __slots__ = ("_batches", "_taken", "size")

    def __init__(self) -> None:
        self.size = 0
        self._batches: deque[Sequence[bytes]] = deque()
        self._taken = 0  # This many frames of the first batch are gone.

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, frames: Sequence[bytes]) -> None:
        if frames:
            self._batches.append(frames)
            self.size += sum(map(len, frames))

    def clear(self) -> None:
        self._batches.clear()
        self.size = self._taken = 0

    def take(self, share: Share) -> Sequence[bytes]:
        """As much of the first batch as `share` pays for, which must have something left."""
        batch, start = self._batches[0], self._taken
        end, work = start, 0
        while end < len(batch) and work < share.left:
            size = len(batch[end])
            self.size -= size
            work += 1 + (size >> _SIZE_SHIFT)
            end += 1
        share.spend(work)
        self._taken = end
        if end == len(batch):
            self._batches.popleft()
            self._taken = 0
        return batch[start:end]
