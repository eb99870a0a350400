"""The properties of a right replay. They read a `History`, and nothing of the runtime's."""

import itertools
import re
from collections import Counter, defaultdict

from arcp import events
from tests.replay.programs import CONCURRENT, TIMED, UNSTEADY, uses
from tests.replay.source import TRIES
from tests.replay.world import BUDGET, LONGEST_COMMIT

# What ended this long before a crash has had the time to be stored.
_STORED_AFTER = 4 * LONGEST_COMMIT
_PIECE = re.compile("«[^«»]*»")


class Violation(AssertionError):
    def __init__(self, property, detail):
        super().__init__(f"{property}: {detail}")
        self.property = property


def require(holds, property, detail):
    if not holds:
        raise Violation(property, detail)


def divergence(history):
    """The runtime's words, if it found that it could not replay the job."""
    if history.error is not None and history.error.details.get("cause") == "diverged":
        return history.error.message
    # Any warning counts, but for that of a `Retry`, which says that another try follows.
    warnings = (event.message for event in _of(history, events.Log) if event.level == "warn")
    return next((warning for warning in warnings if "follows" not in warning), None)


def judge(trial, history):
    """Raise the first `Violation`."""
    require(not history.complaints, "the runtime works", "\n".join(history.complaints))
    if diverged := divergence(history):
        require(uses(trial.program, *TIMED, *UNSTEADY), "a steady agent never diverges", diverged)
        require(len(history.runs) > 1, "a first run never diverges", diverged)
        if not trial.durable:
            return  # It has warned, and goes by name and count.
        _no_new_effect(history)
    else:
        require(history.error is None, "the job succeeds", repr(history.error))
        require(history.runs[-1].finished, "the job succeeds", "its agent did not reach its end")
    _own_outcomes(history)
    _decisions_stand(history)
    _steps_run_once(trial, history)
    if trial.durable:
        _nothing_repeats(history)
    if not diverged:
        _messages_come_once(history)
        _text_comes_once(trial, history)
        _bytes_come_once(history)
        _no_event_is_lost(trial, history)


def _of(history, kind):
    return [event for event in history.events if isinstance(event, kind)]


def _grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _by_label(items):
    return _grouped(items, lambda item: item.label)


def _no_new_effect(history):
    last = history.runs[-1]
    for label, executions in _by_label(history.executions).items():
        is_new = executions[0].run is last and not executions[0].nested
        require(not is_new, "a divergence comes before any new effect", f"step {label} ran")


def _own_outcomes(history):
    property = "no call gets another's outcome"
    owners = {}
    for outcome in history.outcomes:
        label, value = outcome.label, outcome.value
        if value in (None, "timeout"):
            continue
        words = value.removeprefix("failed ").split()
        if words[0] == "child":
            meant_for, value = history.children[words[1]], words[1]
        else:
            meant_for = {"step": words[1:2], "answer": words[3:]}.get(words[0], [label])[0]
        require(meant_for in (label, "Approve?", "any"), property, f"{label} got {value!r}")
        owner = owners.setdefault(value, label)
        require(owner == label, property, f"{owner} and then {label} got {value!r}")
    for label, outcomes in _by_label(history.outcomes).items():
        values = [outcome.value for outcome in outcomes]
        require(len(set(values)) == 1, "an outcome stands", f"{label} got {values}")
        answered = label in history.answers.values()
        require(not answered or values[0] != "timeout", "an accepted answer counts", label)
    for label, count in Counter(history.children.values()).items():
        require(count == 1 or label == "any", "a child starts once", f"{label} has {count}")
    questions = {event.request_id: event.prompt for event in _of(history, events.InputRequired)}
    for label, count in Counter(questions.values()).items():
        require(count == 1 or label == "Approve?", "a question is put once", f"{label}: {count}")


def _decisions_stand(history):
    acts = [execution.label for execution in history.executions]
    acts += history.children.values()
    acts += [event.prompt for event in _of(history, events.InputRequired)]
    acts += [content.removeprefix("cost.at.") for content in _seen_events(history)]
    if history.error is None:
        last = history.runs[-1]
        acts += [one.label for one in (*history.outcomes, *history.emissions) if one.run is last]
    decided = {}
    for label in acts:
        for match in re.finditer(r"=(\w+)", label):
            first = decided.setdefault(label[: match.start()], label)
            same = first.startswith(label[: match.end()])
            require(same, "a decision that was acted on stands", f"{first}, and then {label}")


def _steps_run_once(trial, history):
    property = "only a step that was in flight runs again"
    handed_over = _by_label(history.outcomes)
    for label, executions in _by_label(history.executions).items():
        for outcome in handed_over.get(label, [])[:1]:
            require(executions[-1].began < outcome.order, property, f"{label} had its outcome")
            require(outcome.value.endswith(executions[-1].token), property, f"{label} ran in vain")
        settled = [one for one in executions[:-1] if not _in_flight(trial, one)]
        for one in settled:
            require(one.ending == "failed", property, f"{label} had {one.ending}")
        require(len(settled) < TRIES, "a step has no more tries than it was given", label)


def _in_flight(trial, execution):
    life = execution.run.life
    if life.struck_at is None:
        return False
    if execution.ended_at is not None and execution.ended_at < life.struck_at - _STORED_AFTER:
        return False
    if life.crashed or not trial.durable:
        return True
    # A drain lets a step finish, but it starts none of the calls that the step may wait for.
    return execution.ending == "cancelled" and execution.nested


def _messages_come_once(history):
    last = history.runs[-1]
    received = [one.value for one in history.outcomes if one.run is last]
    received = [value for value in received if value in history.sent]
    require(Counter(received) == Counter(history.sent), "each message comes once", received)
    require(received == history.sent, "messages come in order", received)


# Output


def _standing(history, kind):
    """The emissions that a reader must have: the last run's, and those of steps that returned."""
    returned = {outcome.value for outcome in history.outcomes}

    def stands(emission):
        if emission.inside is None:
            return emission.run is history.runs[-1]
        step, outer = emission.inside, emission.inside.inside
        while outer is not None:
            tokens = (one.token for one in history.executions if one.label == outer.label)
            if returned.isdisjoint(tokens) or outer.ending == "failed":
                return False
            outer = outer.inside
        return step.token in returned

    return [one for one in history.emissions if one.kind == kind and stands(one)]


def _contents(emissions):
    return Counter(emission.content for emission in emissions)


def _must_precede(first, second):
    """Whether the program puts one label before the other, whatever the timing."""
    for ours, theirs in zip(first.split("."), second.split("."), strict=False):
        if ours != theirs:
            return ours.isdigit() and theirs.isdigit() and int(ours) < int(theirs)
    return False


def _in_order(pieces, property):
    labels = [piece.strip("«»").partition("~")[0] for piece in pieces]
    for earlier, later in itertools.combinations(labels, 2):
        require(not _must_precede(later, earlier), property, "".join(pieces))


def _text_comes_once(trial, history):
    text, rewound = "", False
    for event in history.events:
        if event.kind == "rewind":
            require(event.keep < len(text), "a rewind takes text back", f"{event.keep} of {text}")
            text, rewound = text[: event.keep], True
        elif event.kind == "text":
            text += event.text
    pieces = _PIECE.findall(text)
    require("".join(pieces) == text, "text is whole", text)
    standing = _standing(history, "say")
    lost = _contents(standing) - Counter(pieces)
    require(not lost, "no text is lost", f"{[*lost]} in {text}")
    # The text of a step that failed or was cancelled may stay or go, but it may not double.
    said = [one for one in history.emissions if one.kind == "say"]
    optional = _by_label(one for one in said if one.inside is not None)
    extra = Counter(pieces) - _contents(standing)
    for label in optional.keys() - {one.label for one in standing}:
        extra -= Counter([one.content for one in optional[label] if extra[one.content]][:1])
    require(not extra, "no text is doubled", f"{[*extra]} in {text}")
    _in_order(pieces, "text is in order")
    steady = not any("~" in one.content for one in said)
    if steady and not uses(trial.program, *CONCURRENT, *TIMED, *UNSTEADY, "flaky"):
        require(not rewound, "equal text is not sent again", text)


def _bytes_come_once(history):
    written = _standing(history, "write")
    written.sort(key=lambda one: [int(part) for part in re.findall(r"\d+", one.label)])
    expected = "".join(one.content for one in written)
    stream = b"".join(chunk.data for chunk in _of(history, events.ResultChunk)).decode()
    require(stream == expected, "each streamed byte comes once", f"{stream}, not {expected}")


def _seen_events(history):
    logs = [event.message for event in _of(history, events.Log) if event.level == "info"]
    costs = [event.name for event in _of(history, events.Metric) if ".at." in event.name]
    return Counter(logs + costs)


def _nothing_repeats(history):
    allowed = Counter()
    emitted = (one for one in history.emissions if one.kind in ("log", "spend"))
    for emissions in _by_label(emitted).values():
        allowed[emissions[0].content] += 1 if emissions[0].inside is None else len(emissions)
    extra = _seen_events(history) - allowed
    require(not extra, "no event or cost is repeated", [*extra])


def _no_event_is_lost(trial, history):
    seen = _seen_events(history)
    lost = _contents(_standing(history, "log") + _standing(history, "spend")) - seen
    require(not lost, "no event or cost is lost", [*lost])
    if uses(trial.program, "spend") and not uses(trial.program, "child"):
        spent = sum(count for content, count in seen.items() if content.startswith("cost."))
        left = history.runs[-1].budget
        require(left == BUDGET - spent, "each cost is charged once", f"{left} after {spent}")
