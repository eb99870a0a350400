"""Keeping commits small, since everybody on a node waits for the same one."""

import asyncio
from collections import deque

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
