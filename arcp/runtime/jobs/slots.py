"""The node's `max_running` slots, who holds them, and which of its jobs wait for one.

A job under a cap holds a place with its slot, and gives up both together. Only the queue hands
out places.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from itertools import count
from time import monotonic
from typing import NamedTuple

from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.places import Places


class Request(NamedTuple):
    """A job in memory that wants to work again. Requests sort in the order of their turns."""

    rank: int
    number: int
    job: Job
    when_granted: Callable[[], object]
    made_at: float


class Slots:
    """It also holds the rest of what decides whether this node starts a job."""

    def __init__(self, slots: int, agenda: Agenda, places: Places) -> None:
        self.count = slots
        self.free = slots
        self.places = places
        self.draining = False
        self.jobs_queued = False  # Jobs may be waiting for a slot, and they go before new ones.
        self.returning: dict[str, dict[str, list[Request]]] = {}  # By agent, then by principal.
        self._agenda = agenda
        self._holders: dict[Job, int | None] = {}  # Each has the number of its place, if any.
        self._capped: set[Job] = set()
        self._requests: dict[Job, Request] = {}
        self._numbers = count()

    @property
    def used(self) -> int:
        return self.count - self.free

    def waiting(self) -> tuple[int, float]:
        """How many jobs in memory wait for a slot, and the longest of their waits in seconds."""
        first = next(iter(self._requests.values()), None)
        return len(self._requests), 0 if first is None else monotonic() - first.made_at

    def drain(self) -> None:
        self.draining = True

    def expect_queued(self, jobs_queued: bool) -> None:
        """While this is true, each slot that comes free sends the scheduler to the queue."""
        self.jobs_queued = jobs_queued

    def note_capped(self, job: Job) -> None:
        self._capped.add(job)
        job.on_stop(lambda: self._capped.discard(job))

    def is_capped(self, job: Job) -> bool:
        return job in self._capped

    # A job's side

    def take(self, job: Job) -> None:
        """For an attempt that begins. One that a signal has woken asks only after its replay."""
        if job not in self._holders and (not job.row.state.resuming or self._is_open_to(job)):
            self._holders[job] = None
            self.free -= 1

    def _is_open_to(self, job: Job) -> bool:
        return self.free > 0 and not self.jobs_queued and job not in self._capped

    def request(self, job: Job, when_granted: Callable[[], object]) -> bool:
        """Whether the job has a slot now. If not, it gets one in its principal's turn."""
        if job in self._holders:
            return True
        if job not in self._requests:
            if self._is_open_to(job):
                self.take(job)
                return True
            row = job.row
            request = Request(row.spec.rank, next(self._numbers), job, when_granted, monotonic())
            self._requests[job] = request
            insort(self.returning.setdefault(row.agent, {}).setdefault(row.principal, []), request)
            self.jobs_queued |= job not in self._capped
            self._agenda.add(Chore.QUEUED)
        return False

    def give_back(self, job: Job) -> None:
        """It also withdraws a request."""
        if job in self._holders:
            self.release(self._holders.pop(job))
        elif job in self._requests:
            self._withdraw(job)

    def _withdraw(self, job: Job) -> Request:
        request, row = self._requests.pop(job), job.row
        lanes = self.returning[row.agent]
        lane = lanes[row.principal]
        del lane[bisect_left(lane, request[:2])]
        if not lane:
            del lanes[row.principal]
        if not lanes:
            del self.returning[row.agent]
        return request

    # The queue's side

    def reserve(self) -> None:
        """Keep a slot for a job that is being claimed. `assign`, `grant` or `release` follows."""
        self.free -= 1

    def assign(self, job: Job, place: int | None) -> None:
        self._holders[job] = place

    def grant(self, job: Job, place: int | None) -> None:
        if job in self._requests:
            self.assign(job, place)
            self._withdraw(job).when_granted()
        else:
            self.release(place)

    def release(self, place: int | None) -> None:
        self.free += 1
        if place is not None:
            self.places.free(place)
        if self.jobs_queued:
            self._agenda.add(Chore.QUEUED)
