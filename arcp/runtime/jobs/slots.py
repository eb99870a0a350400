"""The `max_running` places, and who holds them."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job


class Slots:
    def __init__(self, count: int, on_free: Callable[[], None]) -> None:
        self.free = count
        self.backlog = False  # the store's queue may hold jobs, which go before new ones
        self._on_free = on_free
        self._holders: set[Job] = set()
        self._resting: dict[Job, int] = {}
        self._returning: dict[Job, asyncio.Event] = {}

    def take(self, job: "Job") -> None:
        self._holders.add(job)
        self.free -= 1

    def give_back(self, job: "Job") -> None:
        if job not in self._holders:
            if job in self._returning:
                self._returning.pop(job).set()
            return
        self._holders.remove(job)
        self.free += 1
        if self._returning:  # ahead of the queue
            waiting = next(iter(self._returning))
            self.take(waiting)
            self._returning.pop(waiting).set()
        elif self.backlog:
            self._on_free()

    @asynccontextmanager
    async def resting(self, job: "Job") -> AsyncIterator[None]:
        """The job holds no slot while it waits for a person or a child. Rests may overlap."""
        self._resting[job] = self._resting.get(job, 0) + 1
        self.give_back(job)
        try:
            yield
        finally:
            self._resting[job] -= 1
            if not self._resting[job]:
                del self._resting[job]
                await self._return(job)

    async def _return(self, job: "Job") -> None:
        if job.over:
            return
        if self.free > 0:
            self.take(job)
        else:
            turn = self._returning[job] = asyncio.Event()
            await turn.wait()
