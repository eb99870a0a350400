"""Giving a rerun's calls the places of an earlier job's. Each value is given once."""

import re
from collections import Counter, defaultdict

from arcp import lease as leases
from arcp.errors import InvalidRequest
from arcp.piecewise.pacing import Work
from arcp.runtime.calls.call import Call
from arcp.runtime.rules import captures, fingerprints, kept
from arcp.runtime.rules.recording import CHILD, STEP, TOOL, VALUE, Recording
from arcp.store.rows import JobRow

_IN_A_STEP = 512
_MOST_NAMED = 5
_JOB_ID = re.compile(rb"job_[0-9A-Z]{26}")


class _Equals:
    """The numbers of some equal calls' places, in their order."""

    def __init__(self) -> None:
        self.by_mark: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}
        self.filled: list[int] = []


class Keepsakes:
    """A call's entries name the place that it took, so a later attempt gives that to no other."""

    def __init__(self, job: JobRow, recorded: Recording) -> None:
        self.places: dict[int, kept.Place] = {}
        self.aliases: dict[str, str] = {}
        self.pointers: set[str] = set()
        self._job = job
        self._recorded = recorded
        self._equals: dict[tuple[int, str], _Equals] = defaultdict(_Equals)
        self._on_record: dict[str, int] = {}
        self._claimed: set[tuple[str, int]] = set()  # Each try of a step begins with all places.
        self._passed: Counter[tuple[str, int]] = Counter()
        self._unused: dict[str, set[int]] = defaultdict(set)
        self._warned: set[str] = set()

    def read(self, memos: dict[str, bytes]) -> Work[None]:
        """It takes its own out of the job's `memos`."""
        self.aliases = kept.aliases(self._job.id, memos)
        recorded, taken = self._recorded, set()
        for count, entry in enumerate((recorded.starts | recorded.ends).values(), 1):
            self._on_record[kept.first_of(entry.call)] = entry.kept
            self._claimed.add((entry.scope, entry.kept))
            if entry.what == VALUE and entry.kind in kept.KINDS:
                taken.add(entry.kept)
                if not entry.kept:
                    self._warned.add(entry.name)
            if count % _IN_A_STEP == 0:
                yield
        for count, name in enumerate(sorted(memos), 1):
            if name.startswith(kept.POINTERS):
                self.pointers.add(name)
            elif name.startswith(kept.PREFIX):
                number = int(name.removeprefix(kept.PREFIX))
                self._add(number, kept.place_of(memos.pop(name)), taken=number in taken)
            if count % _IN_A_STEP == 0:
                yield

    def _add(self, number: int, place: kept.Place, *, taken: bool) -> None:
        self.places[number] = place
        equals, names = self._equals[place.within, place.likeness], tuple(sorted(place.mark))
        digests = tuple(place.mark[name] for name in names)
        equals.by_mark.setdefault(names, {}).setdefault(digests, []).append(number)
        if place.filled:
            equals.filled.append(number)
        if taken:
            place.memo = None
        elif place.memo is not None:
            self._unused[place.name].add(number)

    def as_at_first(self, form: bytes) -> bytes:
        """With the ids of the first jobs in the place of their reruns'."""
        aliases = self.aliases
        return _JOB_ID.sub(lambda id: aliases.get(text := id[0].decode(), text).encode(), form)

    def digest(self, outline: bytes) -> str:
        return fingerprints.digest(self.as_at_first(outline))

    def place(self, call: Call, scope: str, within: int | None, retried: int | None) -> None:
        """`within` is the place of the scope's step. Raises if the call's own cannot be known."""
        if (number := self._on_record.get(call.id, retried)) is not None:
            call.kept = number
        elif within is not None and (equals := self._equals.get((within, call.likeness))):
            free = []
            for names, places in equals.by_mark.items():
                digests = tuple(
                    self.digest(captures.feature_of(call.captures, name)) for name in names
                )
                free.append(self._first_free(scope, places.get(digests, [])))
            call.kept = min(filter(None, free), default=0)
            if not call.kept and self._first_free(scope, equals.filled):
                raise InvalidRequest(
                    f"keep_steps cannot tell whether {call} has happened: job "
                    f"{self._job.spec.rerun_of} made equal calls that differed only in a closure "
                    f"or an object, and this one is like none that is left. {kept.REMEDY}"
                )
        if call.kept:
            self._claimed.add((scope, call.kept))
            self._unused[self.places[call.kept].name].discard(call.kept)

    def _first_free(self, scope: str, numbers: list[int]) -> int:
        if not numbers:
            return 0
        at = self._passed[scope, id(numbers)]
        while at < len(numbers) and (scope, numbers[at]) in self._claimed:
            at += 1
        self._passed[scope, id(numbers)] = at
        return numbers[at] if at < len(numbers) else 0

    def has_value(self, call: Call) -> bool:
        """Whether the call has a kept value.

        A tool that today's lease lacks is called, and so refused as in any other job.
        """
        if not call.kept or self.places[call.kept].memo is None:
            return False
        return call.kind != TOOL or leases.allows(
            self._job.spec.lease or {}, "tool.call", call.name
        )

    def value(self, call: Call) -> kept.Value | None:
        memo = self.places[call.kept].memo if self.has_value(call) else None
        return None if memo is None else kept.decode(memo)

    def taken(self, call: Call) -> None:
        self.places[call.kept].memo = None

    def warning(self, call: Call) -> str | None:
        """For a call that is about to happen. Each name gets one."""
        name = call.name
        if call.kept or call.kind not in (STEP, TOOL) or name in self._warned:
            return None
        if not self._unused.get(name):
            return None
        self._warned.add(name)
        return (
            f"{call} runs, though job {self._job.spec.rerun_of} has left a value of that name "
            "unused; the two differ in their arguments, their key or a step around them"
        )

    def left_over(self) -> str | None:
        """Call it when the agent returns. If it has skipped calls, others may have their values."""
        if not (names := sorted(name for name, numbers in self._unused.items() if numbers)):
            return None
        listed = ", ".join(repr(name[:80]) for name in names[:_MOST_NAMED])
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        return (
            f"values of {listed}{more} were kept from job {self._job.spec.rerun_of}, and not used"
        )

    def pointer(self, call: Call) -> tuple[str, bytes] | None:
        """The memo that leads a new child to its folder, unless the job has that."""
        if call.kind != CHILD or not call.kept or (name := kept.pointer(call.id)) in self.pointers:
            return None
        self.pointers.add(name)
        return name, kept.folder(call.kept).encode()
