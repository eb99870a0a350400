"""Something scarce that principals take turns at, such as threads or open files."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

# A principal may hold this many times as many places as are free, so it never takes them all.
_GREED = 8


class Shares:
    """Each principal's waiters get their places in order, and the principals take turns."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._held: dict[str, int] = {}
        self._waiting: OrderedDict[str, OrderedDict[asyncio.Future[None], None]] = OrderedDict()

    @asynccontextmanager
    async def place(self, principal: str) -> AsyncIterator[None]:
        await self.take(principal)
        try:
            yield
        finally:
            self.give_back(principal)

    async def take(self, principal: str) -> None:
        """A call that is cancelled holds nothing."""
        if not self._take_at_once(principal):
            await self._wait(principal)

    async def pass_through(self, principal: str) -> None:
        """Hold a place for one turn of the loop. A principal's callers come out in their order."""
        waited = not self._take_at_once(principal)
        if waited:
            await self._wait(principal)
        try:
            if not waited:
                await asyncio.sleep(0)
        finally:
            self.give_back(principal)

    def would_queue(self, principal: str) -> bool:
        return principal in self._waiting or not self._may_take(principal)

    def _take_at_once(self, principal: str) -> bool:
        if principal in self._waiting or not self._may_take(principal):
            return False
        self._count(principal, 1)
        return True

    async def _wait(self, principal: str) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(principal, OrderedDict())[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._leave_queue(principal, turn)
            else:
                self.give_back(principal)
            raise

    def give_back(self, principal: str) -> None:
        self._count(principal, -1)
        while self._waiting and self._free:
            if (name := next(filter(self._may_take, self._waiting), None)) is None:
                return
            turn = next(iter(self._waiting[name]))
            self._waiting.move_to_end(name)
            self._leave_queue(name, turn)
            if not turn.cancelled():
                self._count(name, 1)
                turn.set_result(None)

    def _may_take(self, principal: str) -> bool:
        return self._held.get(principal, 0) < _GREED * self._free

    def _count(self, principal: str, change: int) -> None:
        self._free -= change
        if held := self._held.pop(principal, 0) + change:
            self._held[principal] = held

    def _leave_queue(self, principal: str, turn: asyncio.Future[None]) -> None:
        if (queue := self._waiting.get(principal)) is not None:
            queue.pop(turn, None)
            if not queue:
                del self._waiting[principal]
