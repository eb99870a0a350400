"""The `max_running` places, and who holds them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.jobs.job import Job


class Slots:
    """It also holds the rest of what decides whether this node starts a job."""

    def __init__(self, count: int, agenda: Agenda) -> None:
        self.count = count
        self.free = count
        self.draining = False
        self.jobs_queued = False  # The store's queue may hold jobs, which go before new ones.
        self._agenda = agenda
        self._holders: set[Job] = set()
        self._waits: dict[Job, int] = {}
        self._returning: dict[Job, asyncio.Event] = {}

    @property
    def used(self) -> int:
        return self.count - self.free

    def drain(self) -> None:
        self.draining = True

    def expect_queued(self, jobs_queued: bool) -> None:
        """While this is true, each slot that comes free sends the scheduler to the queue."""
        self.jobs_queued = jobs_queued

    def take(self, job: Job) -> None:
        self._holders.add(job)
        self.free -= 1

    def give_back(self, job: Job) -> None:
        if job not in self._holders:
            if job in self._returning:
                self._returning.pop(job).set()
            return
        self._holders.remove(job)
        self.free += 1
        if self._returning:  # A job that has started goes ahead of the queue.
            waiting = next(iter(self._returning))
            self.take(waiting)
            self._returning.pop(waiting).set()
        elif self.jobs_queued:
            self._agenda.add(Chore.QUEUED)

    @asynccontextmanager
    async def lent_out(self, job: Job) -> AsyncIterator[None]:
        """The job holds no slot while it waits for a person or a child. Such waits may overlap."""
        self._waits[job] = self._waits.get(job, 0) + 1
        self.give_back(job)
        try:
            yield
        finally:
            self._waits[job] -= 1
            if not self._waits[job]:
                del self._waits[job]
                await self._take_again(job)

    async def _take_again(self, job: Job) -> None:
        if job.over:
            return
        if self.free > 0:
            self.take(job)
        else:
            turn = self._returning[job] = asyncio.Event()
            await turn.wait()
