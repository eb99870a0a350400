"""Comparing what a durable job did, what its calls handed it, and what its callers saw."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

# A stream is a job's entries: ("text", piece), ("rewind", characters to keep),
# ("question", label, request id), ("result", the values of each move) and ("error", cause).


@dataclass
class SagaCase:
    """All that is known of one durable job."""

    number: int
    moves: list[str]
    delay: float
    watched: bool
    eager: bool  # Its messages are sent before it waits for them.
    job_id: str | None = None
    hung: bool = True
    seen: list[list[tuple]] = field(default_factory=list)  # by its submitter, and by a watcher
    calls: list[tuple] = field(default_factory=list)  # "did" or "got", label, attempt, value
    stored: list[tuple] = field(default_factory=list)
    stored_ids: list[str] = field(default_factory=list)  # of the jobs under its key
    children: int = 0  # in the store

    def labels(self, move):
        return [f"{self.number}.{n}" for n, one in enumerate(self.moves) if one == move]


def faults_of(case):
    """The names, among `audit.COUNTS`, of what went wrong with the job."""
    if case.hung:
        return {"hung"}
    found = set()
    for stream in case.seen:
        missing, extra = Counter(case.stored), Counter(stream)
        if missing - extra:
            found.add("lost")
        elif extra - missing:
            found.add("duplicated")
        elif stream != case.stored:
            found.add("reordered")
    if len({case.job_id, *case.stored_ids}) > 1:
        found.add("duplicated")
    if _repeats_an_effect(case):
        found.add("repeated effects")
    if not case.stored or case.stored[-1][0] != "result":
        return found | {"lost"}
    results = case.stored[-1][1]
    if _has_a_wrong_value(case, results):
        found.add("wrong values")
    if _text_of(case.stored) != _text_for(case, results):
        found.add("wrong text")
    return found


def _repeats_an_effect(case):
    """A step may run again only if it was in flight when an attempt was lost."""
    runs, settled_in = defaultdict(list), {}
    for what, label, attempt, _ in case.calls:
        if what == "got":
            settled_in.setdefault(label, attempt)
        # A node that was paused may still run a step of an earlier attempt. It records nothing.
        elif attempt in runs[label] or attempt >= settled_in.get(label, attempt + 1):
            return True
        else:
            runs[label].append(attempt)
    asked = [entry[1] for entry in case.stored if entry[0] == "question"]
    return len(asked) > len(set(asked)) or case.children > len(case.labels("child"))


def _has_a_wrong_value(case, results):
    """Each call has one value in all runs of the agent. That is its own, and is in the result."""
    made, handed = defaultdict(set), defaultdict(set)
    for what, label, _, value in case.calls:
        (made if what == "did" else handed)[label].add(value)
    for label, values in handed.items():
        if len(values) > 1 or not all(value.startswith(f"{label}=") for value in values):
            return True
        if label in made and not values <= made[label]:
            return True
    return len(results) != len(case.moves) or any(
        not value.startswith((f"{case.number}.{index}=", f"{case.number}.{index}."))
        or value not in handed[value.partition("=")[0]]
        for index, values in enumerate(results)
        for value in values
    )


def _text_of(stream):
    text = ""
    for kind, *details in stream:
        if kind == "text":
            text += details[0]
        elif kind == "rewind":
            text = text[: details[0]]
    return text


def _text_for(case, results):
    lines = []
    for index, (move, values) in enumerate(zip(case.moves, results, strict=False)):
        said_in_step = f"({values[0]})" if move == "nest" else ""
        lines.append(f"{move} {case.number}.{index}: {said_in_step}{' '.join(values)}\n")
    return "".join(lines)
