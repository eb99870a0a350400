"""Keeping commits small, since everybody on a node waits for the same one."""

import asyncio
from collections import Counter, deque
from weakref import WeakValueDictionary

from arcp.futures import resolve

COMMIT_SIZE = 2 * 1024 * 1024

_Held = tuple[int, asyncio.Future[None]]


class Pacing:
    """Jobs that are held back for the store. A job is taken to write as much as it last did."""

    def __init__(self) -> None:
        self.count = 0
        self._uncommitted: list[tuple[str, _Held]] = []
        self._committing: list[tuple[str, _Held]] = []
        self._ready: dict[str, deque[_Held]] = {}

    def hold(self, principal: str, size: int) -> asyncio.Future[None]:
        turn = asyncio.get_running_loop().create_future()
        self._uncommitted.append((principal, (size, turn)))
        self.count += 1
        return turn

    def commit_begins(self) -> None:
        self._committing, self._uncommitted = self._uncommitted, []

    def committed(self) -> None:
        """Let as many go on as fill one commit. The principals take turns."""
        for principal, held in self._committing:
            self._ready.setdefault(principal, deque()).append(held)
        self._committing = []
        room = COMMIT_SIZE
        while self._ready and room > 0:
            principal = next(iter(self._ready))
            line = self._ready.pop(principal)
            size, turn = line.popleft()
            if line:
                self._ready[principal] = line
            resolve(turn)
            room -= size
            self.count -= 1


class Floods:
    """The principals whose jobs have made two commits' worth of records since the last one began.

    `Pacing` holds a job only after it has written, which is too late for a crowd of new ones.
    """

    def __init__(self) -> None:
        self.flooding: dict[str, asyncio.Event] = {}
        self._made: Counter[str] = Counter()
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def count(self, principal: str, size: int) -> None:
        self._made[principal] += size
        if self._made[principal] > 2 * COMMIT_SIZE and principal not in self.flooding:
            self.flooding[principal] = asyncio.Event()

    async def wait(self, principal: str) -> None:
        """The waiters go on one in each turn of the loop, so each sees what the last has made."""
        async with self._lines.setdefault(principal, asyncio.Lock()):
            if (ended := self.flooding.get(principal)) is not None:
                await ended.wait()

    def commit_begins(self) -> None:
        if self._made:
            for ended in self.flooding.values():
                ended.set()
            self.flooding.clear()
            self._made.clear()
