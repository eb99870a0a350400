"""Working out from a job's record the places that a rerun's calls may take.

The invariant is that of a replay: a call never gets the outcome of another call, and what has
succeeded does not happen again. Where the record cannot show that, the rerun is refused.

- A call that failed or was cut off keeps its place, so that its equals keep theirs.
- A call that tries a failed one again has that one's place. So have all tries of a step, and the
  calls within them share places by their order.
- What a rerun was given and has not used is handed down.
"""

from collections import defaultdict
from collections.abc import Iterable

from arcp.errors import InvalidRequest
from arcp.piecewise.pacing import Work
from arcp.runtime.rules import captures, kept
from arcp.runtime.rules.kept import Place
from arcp.runtime.rules.recording import (
    CHILD,
    EFFECT,
    Entry,
    Recording,
    Ties,
    describe,
    inner_scope,
)
from arcp.runtime.rules.transcript import Piece

_IN_A_STEP = 256
_NO_TIES = Ties()
_BEFORE, _NOW = 0, 1

_Equals = dict[int, list[Entry]]  # The entries of each call and its sequels, by its count.


class Survey:
    """`places` are those that the job was given, by number. It adds to them."""

    def __init__(self, job_id: str, places: dict[int, Place], content_type: str | None) -> None:
        self.places = places
        self.values: dict[int, kept.Value] = {}
        self.children: dict[int, list[str]] = defaultdict(list)  # These calls started them.
        self._job_id = job_id
        self._content_type = content_type
        self._of_call: dict[str, int] = {}
        self._of_scope: dict[str, kept.Value] = {}
        self._added: dict[tuple[int, str, int], int] = {}
        self._in_doubt: set[int] = set()
        self._mixed: set[int] = set()
        self._work = 0

    def run(self, recorded: Recording, said: Iterable[Piece]) -> Work[list[int]]:
        """Returns the places to keep. Each comes after that of the step around it."""
        scopes: dict[str, dict[str, _Equals]] = defaultdict(lambda: defaultdict(dict))
        for entry in (recorded.starts | recorded.ends).values():
            stem, _, nth = kept.first_of(entry.call).rpartition("_")
            if stem.partition("_")[0] in kept.KINDS:
                scopes[entry.scope][stem].setdefault(int(nth), []).append(entry)
            yield from self._pause()
        for scope in sorted(scopes, key=lambda scope: (bool(scope), scope.count("/"))):
            within = self._of_call.get(kept.first_of(scope.rpartition("/")[2])) if scope else 0
            if within is not None and within not in self.values:
                for stem, equals in scopes[scope].items():
                    yield from self._place(within, stem, equals)
        yield from self._add_text(said)
        return (yield from self._to_keep())

    def _pause(self) -> Work[None]:
        self._work += 1
        if self._work % _IN_A_STEP == 0:
            yield

    def _place(self, within: int, stem: str, equals: _Equals) -> Work[None]:
        sample = next(iter(equals.values()))[0]
        likeness, added, in_order = sample.likeness or stem, 0, []
        marks = yield from self._marks(equals)
        for nth, mark in enumerate(marks, 1):
            yield from self._pause()
            entries = equals.get(nth, [])
            ends = [one for one in entries if kept.is_success(one)]
            if sample.kind == EFFECT and not ends:  # Its arguments are all there is to it.
                continue
            ties = _ties(entries)
            number = self._of_call.get(f"{stem}_{ties.retries}") or max(
                (one.kept for one in entries), default=0
            )
            if not number:
                added += 1
                number = self._added.setdefault((within, likeness, added), len(self.places) + 1)
                place = self.places.setdefault(number, Place(likeness, sample.name, within))
                if any(place.mark.get(name, digest) != digest for name, digest in mark.items()):
                    self._mixed.add(number)
            place = self.places[number]
            place.mark = mark | place.mark
            self._of_call[f"{stem}_{nth}"] = number
            in_order.append((number, ties.in_doubt and not place.has_value))
            if sample.kind == CHILD:
                self.children[number].append(f"{stem}_{nth}")
            elif ends:
                end = ends[-1]
                self.values[number] = value = kept.value_of(end, self._content_type)
                self._of_scope[inner_scope(end.scope, end.call)] = value
        yield from self._note_doubts(in_order)

    def _note_doubts(self, in_order: list[tuple[int, bool]]) -> Work[None]:
        """A doubt is settled once each failure before it has been made good by a plain retry."""
        failed: set[int] = set()
        for number, in_doubt in in_order:
            if in_doubt and len(failed) > (number in failed):
                self._in_doubt.add(number)
            if number not in self.values:
                failed.add(number)
            yield from self._pause()

    def _marks(self, equals: _Equals) -> Work[list[dict[str, str]]]:
        """Each call has recorded how it differs from the one before."""
        counts, marks = range(1, max(equals) + 1), []
        mark: dict[str, str] = {}
        for nth in reversed(counts):
            marks.append(mark)
            mark = _across(mark, equals.get(nth), _BEFORE)
            yield from self._pause()
        marks.reverse()
        mark = {}
        for nth in counts:
            mark = _across(mark, equals.get(nth), _NOW)
            marks[nth - 1] = marks[nth - 1] | mark
            yield from self._pause()
        return marks

    def _add_text(self, said: Iterable[Piece]) -> Work[None]:
        texts: dict[str, list[str]] = defaultdict(list)
        for scope, text in said:
            while scope and scope not in self._of_scope:
                scope = scope.rpartition("/")[0]
            if scope:
                texts[scope].append(text)
            yield from self._pause()
        for scope, pieces in texts.items():
            self._of_scope[scope].said = "".join(pieces)

    def _to_keep(self) -> Work[list[int]]:
        """What is within a step that has succeeded serves no call."""
        open_places, numbers = {0}, []
        for number, place in self.places.items():
            place.has_value = number in self.values or place.memo is not None
            place.filled = place.has_value or place.likeness.startswith(CHILD)
            if place.within in open_places:
                numbers.append(number)
                if not place.has_value:
                    open_places.add(number)
            yield from self._pause()
        for number in reversed(numbers):
            if (place := self.places[number]).filled and place.within:
                self.places[place.within].filled = True
            yield from self._pause()
        for number in sorted((self._in_doubt | self._mixed).intersection(numbers)):
            if (place := self.places[number]).filled:
                raise self._refusal(place, number in self._mixed)
        return numbers

    def _refusal(self, place: Place, mixed: bool) -> InvalidRequest:
        call = describe(place.likeness.partition("_")[0], place.name)
        how = (
            "each try of the step around them made other ones"
            if mixed
            else "one failed, and a later one with another closure or object may or may not have "
            "been its retry"
        )
        return InvalidRequest(
            f"keep_steps cannot tell the equal calls of {call} in job {self._job_id} apart: {how}. "
            + kept.REMEDY
        )


def _across(mark: dict[str, str], entries: list[Entry] | None, side: int) -> dict[str, str]:
    """What is known on the other side of a call's changes. One with no entry hides them."""
    if entries is None:
        return {}
    changes = _ties(entries).changes
    stale = {deeper for feature in changes for deeper in captures.features_below(feature)}
    known = {feature: digest for feature, digest in mark.items() if feature not in stale}
    return known | {feature: digests[side] for feature, digests in changes.items()}


def _ties(entries: list[Entry]) -> Ties:
    return next((one.ties for one in entries if one.ties is not None), _NO_TIES)
