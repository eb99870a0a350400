"""What a job has said, and what its readers must be sent when an attempt says something else.

Text belongs to the scope that said it. A finished step's text stands. Any other is expected to be
said again: what is equal is passed over, and the rest is replaced where it stood.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple, cast

Piece = tuple[str, str]  # The scope comes first, and then its text.


class Correction(NamedTuple):
    keep: int | None  # If this is set, readers must first rewind to it.
    pieces: list[Piece]


class _Run:
    """Consecutive text of one scope."""

    __slots__ = ("parts", "reached", "repeated", "scope")

    def __init__(self, scope: str, text: str, *, reached: bool) -> None:
        self.scope = scope
        self.parts = [text]
        self.reached = reached  # This attempt has come to it, so new text goes after it.
        self.repeated = 0

    @property
    def text(self) -> str:
        if len(self.parts) > 1:
            self.parts = ["".join(self.parts)]
        return self.parts[0]


class Standing:
    """The text that remains of a log that is read a page at a time."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self._length = 0

    def extend(self, said: Iterable[Piece | int]) -> None:
        """A rewind is given as its `keep`. Tokens are joined, to take less memory."""
        for scope, items in groupby(said, lambda item: None if isinstance(item, int) else item[0]):
            if scope is None:
                self._rewind(min(cast(Iterator[int], items)))
            else:
                text = "".join([piece[1] for piece in cast(Iterator[Piece], items)])
                self.pieces.append((scope, text))
                self._length += len(text)

    def _rewind(self, keep: int) -> None:
        while self._length > keep:
            scope, text = self.pieces.pop()
            self._length -= len(text)
            if self._length < keep:
                self.pieces.append((scope, text[: keep - self._length]))
                self._length = keep


def standing(said: Iterable[Piece | int]) -> list[Piece]:
    """The pieces that remain after the rewinds among them."""
    text = Standing()
    text.extend(said)
    return text.pieces


def _shared_length(one: str, other: str) -> int:
    return len(one if other.startswith(one) else commonprefix([one, other]))  # noqa: RUF071


def _lineage(scope: str) -> Iterator[str]:
    while scope:
        yield scope
        scope = scope.rpartition("/")[0]


class Transcript:
    def __init__(self, stored: list[Piece], finished: set[str]) -> None:
        self._runs: list[_Run] = []
        self._expected: dict[str, deque[_Run]] = {}
        self._within: dict[str, list[_Run]] = {}  # These are the runs of each finished step.
        self._shown: list[Piece] | None = None  # Readers have this, if it differs from the runs.
        for scope, text in stored:
            if self._runs and self._runs[-1].scope == scope:
                self._runs[-1].parts.append(text)
                continue
            self._runs.append(run := _Run(scope, text, reached=False))
            if steps := [step for step in _lineage(scope) if step in finished]:
                self._within.setdefault(steps[-1], []).append(run)
            else:
                self._expected.setdefault(scope, deque()).append(run)

    @property
    def needs_correcting(self) -> bool:
        return self._shown is not None

    def say(self, scope: str, text: str) -> str:
        """Returns what can be sent as it is. Anything else that is new waits for `correction`."""
        if scope in self._expected:
            text = self._pass_over(scope, text)
        if not text:
            return ""
        if self._expected and scope:
            self._split_around(scope)
        runs, place = self._runs, len(self._runs)
        while place and not runs[place - 1].reached:
            place -= 1
        if place < len(runs):
            self._will_change()
        if place and runs[place - 1].scope == scope:
            runs[place - 1].parts.append(text)
        else:
            runs.insert(place, _Run(scope, text, reached=True))
        return text if self._shown is None else ""

    def _pass_over(self, scope: str, text: str) -> str:
        expected = self._expected[scope]
        while text and expected:
            run = expected[0]
            same = _shared_length(run.text[run.repeated : run.repeated + len(text)], text)
            run.repeated, text = run.repeated + same, text[same:]
            run.reached = run.repeated > 0
            if run.repeated == len(run.text):
                expected.popleft()
            elif text:
                self.end(scope)
                return text
        if not expected:
            del self._expected[scope]
        return text

    def _split_around(self, step: str) -> None:
        """The step's new text goes before what the scopes around it have yet to say again."""
        for outer in (*_lineage(step), ""):
            if (expected := self._expected.get(outer)) and (run := expected[0]).repeated:
                expected[0] = rest = _Run(outer, run.text[run.repeated :], reached=False)
                run.parts = [run.text[: run.repeated]]
                self._runs.insert(self._runs.index(run) + 1, rest)

    def passed(self, step: str) -> None:
        """The agent has been given the recorded outcome of this step."""
        for run in self._within.pop(step, ()):
            run.reached = True

    def end(self, scope: str) -> None:
        """The scope will say no more of what it said before."""
        if expected := self._expected.pop(scope, None):
            self._will_change()
            for run in expected:
                run.parts = [run.text[: run.repeated]]
            self._runs = [run for run in self._runs if run.parts[0]]

    def end_all(self) -> None:
        for scope in list(self._expected):
            self.end(scope)
        for step in list(self._within):
            self.passed(step)

    def take_back(self, step: str) -> None:
        """The step has failed and will be tried again, so its text is not to stand."""
        kept = [run for run in self._runs if step not in _lineage(run.scope)]
        if len(kept) < len(self._runs):
            self._will_change()
            self._runs = kept

    def _will_change(self) -> None:
        if self._shown is None:
            self._shown = [(run.scope, run.text) for run in self._runs]

    def correction(self) -> Correction:
        """What brings readers from what they have to what stands."""
        shown, self._shown = self._shown or [], None
        wanted = [(run.scope, run.text) for run in self._runs]
        keep = 0
        # Pieces are matched with their scopes, since the next replay goes by those.
        old, new = deque(shown), deque(wanted)
        while old and new and old[0][0] == new[0][0]:
            (scope, had), (_, text) = old.popleft(), new.popleft()
            index = _shared_length(had, text)
            keep += index
            if index < len(had):
                old.appendleft((scope, had[index:]))
            if index < len(text):
                new.appendleft((scope, text[index:]))
            if index < min(len(had), len(text)):
                break
        return Correction(keep if old else None, list(new))
