"""One principal's jobs of one agent that wait in the same way."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum

from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.offers import Offer
from arcp.store.lanes import Head
from arcp.store.rows import priority_of


class Kind(IntEnum):
    RETURNING = 0  # They are in this node's memory, and their wait is over.
    WOKEN = 1  # They are set aside, and due.
    QUEUED = 2


@dataclass(slots=True, eq=False)
class Lane:
    offer: Offer
    principal: str
    kind: Kind
    max_running: int | None  # This is that of its first job.
    heads: deque[Head] = field(default_factory=deque)
    has_more: bool = True  # There may be jobs behind `heads`.
    dealt: set[str] = field(default_factory=set)
    jobs: dict[str, Job] = field(default_factory=dict)  # These are the heads that are in memory.

    @property
    def is_rated(self) -> bool:
        """A job that goes on from where it was is no new start."""
        return self.kind is Kind.QUEUED and self.offer.rate is not None

    @property
    def locks(self) -> set[str]:
        """A node needs these to take a job from it."""
        names = {principal_lock(self.principal)} if self.max_running else set()
        if self.offer.concurrency or self.is_rated:
            names.add(f"agent {self.offer.name}")
        return names

    def order(self) -> tuple[float, ...]:
        """Among one principal's lanes. Work that has begun is finished before more is begun."""
        head = self.heads[0]
        in_store = self.kind is not Kind.RETURNING
        return -priority_of(head.rank), in_store, head.rank, self.kind, head.since


def principal_lock(principal: str) -> str:
    return f"principal {principal}"


def turn_of(principal: str, last_served: str) -> tuple[bool, str]:
    """Turns go round in the order of the names."""
    return principal <= last_served, principal
