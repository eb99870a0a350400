"""A job's log for a caller at a door, read no faster than its principal's share allows."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from arcp import events
from arcp.errors import InternalError
from arcp.runtime.doors.turns import Turns
from arcp.runtime.service.following import Tail
from arcp.transport.share import work_of
from arcp.wire import bodies, records
from arcp.wire import messages as m


class Entry(NamedTuple):
    position: int
    record: bytes

    @property
    def is_end(self) -> bool:
        return self.record[0] in records.TERMINAL

    def event(self) -> events.Event:
        return bodies.to_event(records.read_event(self.record))

    def end(self) -> m.JobEnd:
        """It has a `code` if the job failed, a `result_id` if it streamed, or else a `result`."""
        return records.read_end(self.record)


class Feed:
    """It holds one page at a time, which counts towards the principal's room until the next.

    `job` is the row as it was when the feed opened.
    """

    def __init__(self, tail: Tail, turns: Turns, on_wait: Callable[[], None]) -> None:
        self.job = tail.job
        self.ended = False
        self._tail = tail
        self._turns = turns
        self._on_wait = on_wait
        self._holds_a_page = False
        self._sent_away: str | None = None

    @property
    def position(self) -> int:
        """That of the last record that was read."""
        return self._tail.cursor

    @property
    def has_more(self) -> bool:
        """`next` would not wait for the job."""
        return self._tail.is_behind

    async def next(self, timeout: float | None = None) -> list[Entry]:
        """The next entries, or none after `timeout`. Do not call it once the feed has `ended`.

        It raises a retryable `InternalError` when the node stops. The job is not affected.
        """
        self.release()
        if not await self._wait(timeout):
            return []
        async with self._turns.reading():
            self._require_node()
            after = self._tail.cursor
            page = await self._tail.read()
        size = sum(map(len, page))
        self._turns.share.spend(work_of(size) + len(page) // 8)
        self._turns.room.charge(self, size)
        self._holds_a_page = True
        entries = [Entry(*pair) for pair in enumerate(page, after + 1)]
        self.ended = entries[-1].is_end
        return entries

    async def _wait(self, timeout: float | None) -> bool:
        try:
            async with asyncio.timeout(timeout):
                while not self._tail.is_behind:
                    self._require_node()
                    self._on_wait()
                    await self._tail.change()
        except TimeoutError:
            return False
        return True

    def _require_node(self) -> None:
        if self._sent_away is not None:
            raise InternalError(self._sent_away, job_id=self.job.id)

    def release(self) -> None:
        """The reader has done with the last page."""
        self._holds_a_page = False
        self._turns.room.charge(self, 0)

    # The roster's side

    @property
    def caught_up(self) -> bool:
        return not (self._holds_a_page or self.has_more)

    def send_away(self, reason: str) -> None:
        self._sent_away = reason
        self._tail.fall_behind()

    # The room's side

    def progress(self) -> int:
        return self._tail.cursor

    def turn_away(self, reason: str) -> None:
        """If its reader waits for a stalled peer, the room drops that request too."""
        self.release()
