"""Comparing what callers saw, what agents did and what the store holds."""

from collections import Counter
from dataclasses import dataclass, field

from tests.chaos import saga_audit

COUNTS = (
    "lost",
    "duplicated",
    "reordered",
    "hung",
    "started twice",
    "writes by a replaced owner",
    "wrong values",
    "wrong text",
    "repeated effects",
)

# A stream is a job's entries: ("event", attempt, index), ("retrying", next attempt),
# ("result", the job's number, attempt) and ("error", cause).
RUNTIME_LOST = ("error", "runtime_lost")


@dataclass
class Case:
    """All that is known of one job that is not durable."""

    number: int
    agent: str
    events: int
    delay: float
    watched: bool
    job_id: str | None = None
    hung: bool = True
    seen: list[list[tuple]] = field(default_factory=list)  # by its submitter, and by a watcher
    starts: list[tuple[str, int]] = field(default_factory=list)  # job id and attempt
    stored: list[tuple] = field(default_factory=list)
    stored_ids: list[str] = field(default_factory=list)  # of the jobs under its key


def faults_of(case):
    """The names, among `COUNTS`, of what went wrong with the job."""
    if isinstance(case, saga_audit.SagaCase):
        return saga_audit.faults_of(case)
    if case.hung:
        return {"hung"}
    found = set()
    for stream in case.seen:
        if set(stream) != set(case.stored):
            found.add("lost")
        elif list(dict.fromkeys(stream)) != list(dict.fromkeys(case.stored)):
            found.add("reordered")
        if len(set(stream)) < len(stream):
            found.add("duplicated")
    if len({case.job_id, *case.stored_ids, *(id for id, _ in case.starts)}) > 1:
        found.add("duplicated")
    attempts = [attempt for _, attempt in case.starts]
    if len(attempts) > (1 if case.agent == "once" else len(set(attempts))):
        found.add("started twice")
    return found | _faults_of_log(case)


def _faults_of_log(case):
    """The stored log, against what the agent is known to write."""
    found, attempt, indexes, end = set(), 1, [], None
    for entry in [*case.stored, ("end of the log",)]:
        kind = entry[0]
        if kind == "event" and entry[1] == attempt and end is None:
            indexes.append(entry[2])
            continue
        if len(set(indexes)) < len(indexes):
            found.add("duplicated")
        elif indexes != sorted(indexes):
            found.add("reordered")
        elif indexes != list(range(len(indexes))):
            found.add("lost")
        if kind == "end of the log":
            break
        if end is not None or kind == "event" or (kind == "result" and entry[2] != attempt):
            found.add("writes by a replaced owner")
        elif kind == "retrying":
            attempt, indexes = entry[1], []
        else:
            end = entry
    complete = end == ("result", case.number, attempt) and len(set(indexes)) == case.events
    if not complete and not (end == RUNTIME_LOST and case.agent == "once"):
        found.add("lost")
    return found


def count(cases):
    totals = Counter(fault for case in cases for fault in faults_of(case))
    return {name: totals[name] for name in COUNTS}
