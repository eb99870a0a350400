"""What one principal's sessions may cost together: work in one commit, and bytes that wait.

- A log's first follower costs about as much as its writing did. Further followers, and all reads
  from the store, share `WORK` in each commit, and the rest wait in line for the next.
- The more the principal's links hold, the less each is given. It takes large records or very
  many links to reach the `unsent_size` limit. Reading then stops, and stalled links are dropped.
  Their sessions can resume.
- Part of that limit is kept for sessions that acknowledge, so stalled ones do not slow them down.
"""

import asyncio
from collections import deque
from typing import Protocol
from weakref import WeakValueDictionary

from arcp.runtime.core.basics import Basics
from arcp.transport.link import Link

WINDOW = 1024 * 1024  # One commit may add this many bytes to a link.
LEAST_WINDOW = 4096
ENVELOPE_SIZE = 200

# Work is counted in units of about a nanosecond, which is also what a byte costs.
WORK = 6_000_000
VISIT_WORK = 50_000  # It writes a ledger's row, and sends on a socket.
QUERY_WORK = 30_000
RECORD_WORK = {"v1": 1500, "rfc1": 15_000}

STALLED_AFTER = 1.0
_POLL = 0.05  # A link does not say when its last few bytes have left.
_POLL_FOR_A_LINK = 20e-6
_DROPS_AT_ONCE = 256
_READS_AT_ONCE = 4  # A store that is a server answers several together.
_FULL_LEDGERS = 2  # A principal's ledgers together may be as long as this many.


def _window(free: int) -> int:
    return min(WINDOW, max(LEAST_WINDOW, free // 16))


class Visitor(Protocol):
    """A session that has something to read from the store."""

    async def visit(self) -> bool:
        """Read a window of it. Unless it returns false, `visited` follows the next commit."""

    def visited(self) -> None:
        """It has left the line, and may join it again."""


class Pacer:
    """It has a task only while a session waits in line, and a timer while a link holds bytes."""

    def __init__(self, basics: Basics) -> None:
        self.sessions = 0
        self.spans = 0  # The sessions' ledgers have this many together.
        self.work = 0  # This much is left for the reads of this round.
        self.resuming = asyncio.Lock()  # Long ledgers are read one at a time.
        self._journal = basics.journal
        self._tasks = basics.tasks
        self._store = basics.store
        self._limit = basics.settings.limits.unsent_size
        self._first_window = _window(self._limit // 2)
        self._most_spans = basics.settings.limits.unacknowledged_spans
        self._commit = -1
        self._live_work = 0
        # These bytes are on their way to links, from the commit and from the store.
        self._live_bytes = self._read_bytes = 0
        self._unsent = 0
        self._holders: dict[Link, tuple[int, float]] = {}  # Each has its bytes, and since when.
        self._line: deque[Visitor] = deque()
        self._postponed: list[Visitor] = []
        self._pages: dict[str, tuple[int, list[bytes]]] = {}  # Each follows that position.
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    # Bytes

    @property
    def _held(self) -> int:
        return self._unsent + self._live_bytes + self._read_bytes

    def room(self, link: Link, acknowledged_at: float) -> int:
        """How many bytes the link may be given now. The time is by the loop's clock."""
        if not link.writable:
            return 0
        if not (self._unsent or self._live_bytes or self._read_bytes):
            return self._first_window
        reading = self._tasks.loop.time() - acknowledged_at < STALLED_AFTER
        most = self._limit * 7 // 8 if reading else self._limit // 2
        return _window(most - self._held) - link.unsent

    def takes_live(self, size: int, count: int, room: int) -> bool:
        """A commit's records of one log go whole, so they may exceed a link's `room`."""
        if size > room and size > (self._limit // 2 - self._held) // 4:
            return False
        self._live_bytes += size + ENVELOPE_SIZE * count
        return True

    def took_from_store(self, size: int) -> None:
        self._read_bytes += size

    def flushed(self, link: Link) -> None:
        self._live_bytes = 0  # All sessions of a commit send in the same turn.
        if link.unsent or link in self._holders:
            self._measure(link, self._tasks.loop.time(), given_more=True)
            self._poll_soon()

    def _measure(self, link: Link, now: float, *, given_more: bool = False) -> None:
        size = link.unsent
        before, since = self._holders.get(link, (0, now))
        self._unsent += size - before
        if not size:
            self._holders.pop(link, None)
        elif size != before:
            self._holders[link] = size, now if given_more or size < before else since

    def _poll_soon(self) -> None:
        if self._timer is None and (self._holders or self._postponed):
            delay = _POLL + _POLL_FOR_A_LINK * (len(self._holders) + len(self._postponed))
            self._timer = self._tasks.loop.call_later(delay, self._poll)

    def _poll(self) -> None:
        self._timer, now = None, self._tasks.loop.time()
        for link in list(self._holders):
            self._measure(link, now)
        if self._unsent >= self._limit:
            self._drop_stalled(now)
        postponed, self._postponed = self._postponed, []
        for visitor in postponed:
            visitor.visited()
        self._start()
        self._poll_soon()

    def _drop_stalled(self, now: float) -> None:
        stalled = [link for link, held in self._holders.items() if now - held[1] >= STALLED_AFTER]
        for link in stalled[:_DROPS_AT_ONCE]:
            if self._unsent < self._limit * 3 // 4:
                break
            link.abort(f"its principal's links hold the unsent_size limit of {self._limit}")
            self._measure(link, now)

    # Ledgers

    def spans_for_a_session(self) -> int:
        if self.spans <= _FULL_LEDGERS * self._most_spans:
            return self._most_spans
        even = _FULL_LEDGERS * self._most_spans // max(1, self.sessions)
        return min(self._most_spans, max(1, even))

    # Work

    def admits_live(self, work: int) -> bool:
        """Whether one more follower may take its records from the commit that is beginning."""
        if self._commit != self._journal.commits:
            self._commit, self._live_work = self._journal.commits, WORK
        if self._live_work <= 0:
            return False
        self._live_work -= work
        return True

    async def read(self, job_id: str, after: int, limit: int) -> list[bytes]:
        """Up to `limit` records. A log's latest page serves the later reads of the round too."""
        start, page = self._pages.get(job_id, (0, []))
        if not start <= after < start + len(page):
            start, page = after, await self._store.jobs.read(job_id, after, limit)
            self._pages[job_id] = start, page
            self.work -= 2 * QUERY_WORK + 2 * sum(map(len, page))
        return page[after - start : after - start + limit]

    def enqueue(self, visitor: Visitor) -> None:
        self._line.append(visitor)
        self._start()

    def postpone(self, visitor: Visitor) -> None:
        """Its link has no room, and will not say when it has."""
        self._postponed.append(visitor)
        self._poll_soon()

    def _start(self) -> None:
        if self._task is None and self._line and self._unsent < self._limit:
            self._task = self._tasks.spawn(self._run())

    async def _run(self) -> None:
        try:
            while self._line and self._unsent < self._limit:
                await self._round()
        finally:
            self._task = None

    async def _round(self) -> None:
        self.work = WORK
        visited: list[Visitor] = []
        if self._store.shared and len(self._line) > 1:
            await asyncio.gather(*(self._visit(visited) for _ in range(_READS_AT_ONCE)))
        else:
            await self._visit(visited)
        self._pages.clear()
        await (self._journal.committed() if visited else asyncio.sleep(0))
        self._read_bytes = 0
        for visitor in visited:
            visitor.visited()

    async def _visit(self, visited: list[Visitor]) -> None:
        while self._line and self.work > 0 and self._unsent + self._read_bytes < self._limit:
            visitor = self._line.popleft()
            if await visitor.visit():
                visited.append(visitor)


class Pacers:
    """A principal's pacer lasts while it has a session, or a link that still holds bytes."""

    def __init__(self, basics: Basics) -> None:
        self._basics = basics
        self._pacers: WeakValueDictionary[str, Pacer] = WeakValueDictionary()

    def of(self, principal: str) -> Pacer:
        if (pacer := self._pacers.get(principal)) is None:
            pacer = self._pacers[principal] = Pacer(self._basics)
        return pacer
