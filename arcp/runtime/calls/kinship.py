"""Noting how a scope's equal calls stand to each other, which only the live objects can tell."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

from arcp.runtime.calls.call import Call
from arcp.runtime.rules import captures
from arcp.runtime.rules.captures import Captures
from arcp.runtime.rules.recording import Ties

# Each of these keeps a function's objects alive.
_MOST_RECENT = 32
_MOST_FAILURES = 1024


class _Failure(NamedTuple):
    nth: int
    kept: int
    captures: Captures | None  # It keeps their identities from passing to other objects.


class Kinship:
    def __init__(self) -> None:
        self._recent: dict[str, Captures] = {}
        self._failures: dict[str, dict[Hashable, deque[_Failure]]] = {}
        self._remembered = 0

    def relate(self, call: Call, stem: str, digest: Callable[[bytes], str]) -> int | None:
        """Give the call its ties. If it tries a failed call again, returns that one's `kept`."""
        if (held := call.captures) is not None:
            recent = self._recent
            before, recent[stem] = recent.pop(stem, None), held
            if before is None:
                if len(recent) > _MOST_RECENT:
                    del recent[next(iter(recent))]
            elif found := list(captures.differences(before, held)):
                call.ties = Ties({name: (digest(old), digest(new)) for name, old, new in found})
        if not (failures := self._failures.get(stem)):
            return None
        ties = call.ties = call.ties or Ties()
        if (same := failures.get(state := _state(held))) is None:
            ties.in_doubt = True
            return None
        failure = same.popleft()
        if not same:
            del failures[state]
        self._remembered -= 1
        ties.retries = failure.nth
        return failure.kept

    def failed(self, call: Call) -> None:
        """The agent is about to hear of that, or has given the call up."""
        stem, _, nth = call.id.partition(".")[0].rpartition("_")
        failures = self._failures.setdefault(stem, defaultdict(deque))
        if self._remembered >= _MOST_FAILURES and call.captures is not None:
            failures[None] = deque()  # No call has this state, so each later one is in doubt.
            return
        self._remembered += 1
        failures[_state(call.captures)].append(_Failure(int(nth), call.kept, call.captures))


def _state(held: Captures | None) -> Hashable:
    """A loop may also move on by changing one object, so the fields of each count too."""
    items = (held or {}).items()
    return tuple((name, captures.identity(one), captures.outline(one, 1)) for name, one in items)
