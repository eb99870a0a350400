"""Checking what is kept across all jobs: their spending, the schedules' ticks and hooks' calls."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

COUNTS = (
    "jobs whose spending is wrong",
    "agents whose usage is wrong",
    "ticks fired twice",
    "ticks missed",
    "hooks missed",
    "hooks called for nothing",
)

PERIOD = 2
SCHEDULES = {"even": 0, "odd": 1}  # Each ticks at this second of its period.
_WAIT_FOR_A_DEAD_NODE = 10


@dataclass
class Entry:
    """One stored job, which may be a child or a tick's."""

    id: str
    agent: str
    status: str
    created_at: float
    ended: bool = True
    parent_id: str | None = None
    tick: tuple[str, int] | None = None  # its schedule and time
    costs: list[Decimal] = field(default_factory=list)  # of the events in its log
    spent: Decimal = Decimal(0)  # by its `JobInfo`
    budget: tuple[Decimal, Decimal] | None = None  # what it was given, and what remains
    questions: list[str] = field(default_factory=list)  # of the events in its log


@dataclass
class Books:
    jobs: list[Entry]
    usage: dict[str, tuple[int, Decimal]]  # each agent's jobs and spending, by `session.usage`
    calls: list[tuple[str, str]]  # that hooks made: a job's id, and a status or a question's id
    failed_calls: int
    still_owed: set[str]  # the ids of the jobs that have calls in the store
    span: tuple[float, float]  # from the first submit to the last job's end
    node_faults: list[float]  # when a node was killed, stopped, paused or cut from its database


def findings(books):
    """For each of `COUNTS`, the things that went wrong in that way."""
    fired = Counter(job.tick for job in books.jobs if job.tick)
    occasions = {(job.id, id) for job in books.jobs for id in job.questions}
    occasions |= {(job.id, job.status) for job in books.jobs if job.ended}
    # A schedule goes on until the last node stops, so its last jobs' calls may be left for later.
    late = {job.id for job in books.jobs if job.tick and job.id in books.still_owed}
    found = (
        _wrong_spending(books),
        _wrong_usage(books),
        [tick for tick, count in fired.items() if count > 1],
        [tick for tick, is_excused in ticks_without_a_job(books) if not is_excused],
        [one for one in occasions - set(books.calls) if one[0] not in late],
        list(set(books.calls) - occasions),
    )
    return dict(zip(COUNTS, found, strict=True))


def _wrong_spending(books):
    of_children = defaultdict(Decimal)
    for job in books.jobs:
        of_children[job.parent_id] += sum(job.costs)

    def is_right(job):
        given, remains = job.budget or (None, None)
        drawn = job.spent + of_children[job.id]
        return job.spent == sum(job.costs) and (given is None or given - remains == drawn)

    return [job for job in books.jobs if not is_right(job)]


def _wrong_usage(books):
    charged = defaultdict(lambda: (0, Decimal(0)))
    for job in books.jobs:
        count, total = charged[job.agent]
        charged[job.agent] = count + 1, total + sum(job.costs)
    return [
        (agent, books.usage.get(agent), charged[agent])
        for agent in {*charged, *books.usage}
        if books.usage.get(agent) != charged[agent]
    ]


def ticks_without_a_job(books):
    """Each with whether it is excused: only the latest tick fires after a schedule was held up.

    That takes an outage, or the loss of the node that was firing the first tick of the gap.
    """
    fired = {job.tick for job in books.jobs}
    accepted = sorted(job.created_at for job in books.jobs if not job.tick)

    def was_serving(tick):
        """Jobs were accepted in each quarter of the tick's period, but maybe the first."""
        marks = [bisect_left(accepted, tick + PERIOD * part / 4) for part in range(1, 5)]
        return len(set(marks)) == len(marks)

    first, last = books.span
    for name, second in SCHEDULES.items():
        gap_began = None
        for tick in range(int(first) + 1, int(last)):
            if tick % PERIOD != second:
                continue
            if (name, tick) in fired:
                gap_began = None
                continue
            gap_began = gap_began or tick
            lost_its_node = any(
                gap_began - 0.2 <= at <= gap_began + PERIOD and tick < at + _WAIT_FOR_A_DEAD_NODE
                for at in books.node_faults
            )
            yield (name, tick), lost_its_node or not was_serving(tick)
