"""The `max_running` places, and who holds them."""

from collections.abc import Callable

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
        self._returning: dict[Job, Callable[[], object]] = {}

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

    def request(self, job: Job, when_granted: Callable[[], object]) -> bool:
        """Whether the job has a slot now. If not, it gets one ahead of the queue."""
        if job in self._holders:
            return True
        if self.free > 0:
            self.take(job)
            return True
        self._returning[job] = when_granted
        return False

    def give_back(self, job: Job) -> None:
        """It also withdraws a request."""
        if job not in self._holders:
            self._returning.pop(job, None)
            return
        self._holders.remove(job)
        self.free += 1
        if self._returning and self.free > 0:
            waiting = next(iter(self._returning))
            self.take(waiting)
            self._returning.pop(waiting)()
        elif self.jobs_queued:
            self._agenda.add(Chore.QUEUED)
