"""What earlier attempts recorded of a job's calls, and the walk through it.

The invariant: a call never gets the outcome of another call, and what has an outcome on record does
not happen again. Where that cannot hold, the replay has diverged.

- The agent, and each step's body, is a scope with an ordered log of its own.
- A call's id comes from its scope, kind, name, key or arguments, and its count among equals.
- The log has each outcome in the order in which the agent got it, each cancel, and each start that
  the outcomes alone would not place.
- A replay passes an entry only once the agent has made that call, or cancelled it again. No new
  call runs until the log is used up.

Entries are a stored format: only add to them.
"""

import io
from bisect import insort
from collections.abc import Iterable
from decimal import Decimal
from typing import Final

import msgspec
from msgspec import Struct

# The kinds of call. Each id begins with its kind.
STEP: Final = "step"
TOOL: Final = "tool"
CHILD: Final = "child"
EFFECT: Final = "effect"  # Any other call that changes something, such as a file's write.
ASK: Final = "ask"
RECEIVE: Final = "receive"
SLEEP: Final = "sleep"
JOIN: Final = "join"  # The wait for a child's end.
MODEL: Final = "model"  # It has no scope; see `model_records.py`.
WAITS: Final = {ASK: "answer", RECEIVE: "message", JOIN: "child", SLEEP: "timer"}

# What an entry says.
START: Final = "start"
VALUE: Final = "value"
ERROR: Final = "error"
CANCEL: Final = "cancel"
FORGET: Final = "forget"  # The call's earlier entries no longer count.
CHANGED: Final = "changed"  # It holds the answer of `ctx.changed`.
DROPPED: Final = "dropped"  # A message was of the wrong type.
USED: Final = "used"  # The yes to that question has begun a run of its tool.
PIECE: Final = "piece"  # It is the `nth` piece of a large outcome, whose own entry follows.
ANSWERED: Final = "answered"  # It holds a model's answer. Its `nth` is the order of the requests.
REWORDED: Final = "reworded"  # An edited request has taken that model call's answer.
SHELVED: Final = "shelved"  # No replay is expected to ask for that model call's answer.

_DESCRIPTIONS = {
    STEP: "step {!r}",
    TOOL: "tool {!r}",
    CHILD: "a child of {!r}",
    EFFECT: "{}",
    ASK: "the question {!r}",
    RECEIVE: "receive",
    SLEEP: "sleep",
    JOIN: "the wait for {}",
    MODEL: "a call of {}",
}


class Ties(Struct, omit_defaults=True):
    """How a call stands to the equal ones before it. Only a rerun reads this."""

    # Its function holds other things than the last one's did. Each has a digest of both.
    changes: dict[str, tuple[str, str]] = {}
    retries: int = 0  # The one with this count had failed, and held the very same things.
    in_doubt: bool = False  # One had failed, and held other things.


class Entry(Struct, omit_defaults=True, gc=False):
    what: str
    call: str
    scope: str = ""
    name: str = ""
    own: bool = False  # The scope's own task waited on the call, or no step made this model call.
    nth: int = 0  # Its count among the calls of that name, for `retries` to fall back on.
    after: int = 0  # This is the number of the last outcome that the scope had been given.
    crowded: bool = False  # Other tasks used the scope while the agent waited for that outcome.
    gap: float = 0.0  # The agent took this many seconds to get here from the entry before.
    outlasted_cancel: bool = False
    deadline: float | None = None
    schema: str | None = None  # This is a digest of the schema that a question was asked with.
    message: str | None = None
    legacy: str | None = None  # The call goes by this name in what release 0.1.0 recorded.
    budget: dict[str, Decimal] | None = None
    wrote: list[tuple[int, int]] | None = None  # The step streamed these bytes of the result.
    held: bytes | None = None  # It streamed these, for a submitter that takes no chunks.
    in_pieces: bool = False  # Its data is stored in the call's latest pieces.
    request: tuple[str, str] | None = None  # This is the identity of a model's request.
    rivalled: bool = False  # Another request with the same conversation was open beside it.
    rivals: list[str] | None = None  # These are the exact identities of a few such requests.
    shelved: bool = False
    failed: bool = False  # The model's answer was an error, or was not whole.
    likeness: str | None = None  # It is left out where it is the id's stem; see `kept.py`.
    kept: int = 0  # The call took the kept place with this number.
    ties: Ties | None = None
    took: float | None = None  # The step's body ran for this many seconds.
    # These three are not in the entry's JSON.
    data: bytes = b""
    number: int = 0
    void: bool = False

    @property
    def kind(self) -> str:
        return self.call.partition("_")[0]


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Entry).decode


def encode(entry: Entry) -> bytes:
    """Call it before the entry has its number."""
    data, entry.data = entry.data, b""
    head = _encode(entry)
    entry.data = data
    return b"%b\n%b" % (head, b"" if entry.in_pieces else data)


def decode(stored: Iterable[bytes], after: int = 0) -> list[Entry]:
    entries = []
    for number, row in enumerate(stored, after + 1):
        head, _, data = row.partition(b"\n")
        entry = _decode(head)
        entry.data, entry.number = data, number
        entries.append(entry)
    return entries


def describe(kind: str, name: str) -> str:
    return _DESCRIPTIONS[kind].format(name[:200])


def inner_scope(scope: str, call: str) -> str:
    return f"{scope}/{call}" if scope else call


class Script:
    """One scope's log, and how far the replay has come in it."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.seen = 0  # The agent is known to have had the outcomes up to this number.
        self.calm: set[int] = set()  # No other task is known to have come before these outcomes.
        self.made: set[str] = set()
        self.cancelled: set[str] = set()
        self._cursor = 0

    def add(self, entry: Entry) -> None:
        entries = self.entries
        if entries and _as_the_agent_saw_it(entry) < _as_the_agent_saw_it(entries[-1]):
            insort(entries, entry, key=_as_the_agent_saw_it)
        else:
            entries.append(entry)

    def next(self) -> Entry | None:
        """The first entry that is not passed yet: an outcome, or what the agent has yet to do."""
        entries = self.entries
        while self._cursor < len(entries):
            entry = entries[self._cursor]
            done = self.made if entry.what == START else self.cancelled
            if not entry.void and (entry.what in (VALUE, ERROR) or entry.call not in done):
                return entry
            self._cursor += 1
        return None

    def advance(self) -> None:
        self._cursor += 1

    def rest(self) -> list[Entry]:
        return [entry for entry in self.entries[self._cursor :] if not entry.void]


def _as_the_agent_saw_it(entry: Entry) -> tuple[int, int]:
    """An outcome is written before the agent gets it, so a later start may have come first."""
    return (entry.number, 0) if entry.what in (VALUE, ERROR) else (entry.after, entry.number)


class Recording:
    """All of a job's entries. `ends` has the outcome or the cancel of each call that has one."""

    def __init__(self, entries: list[Entry]) -> None:
        self.length = 0
        self.scripts: dict[str, Script] = {}
        self.starts: dict[str, Entry] = {}
        self.ends: dict[str, Entry] = {}
        self.changes: dict[str, bool] = {}
        self.models: dict[str, Entry] = {}
        self.used: set[str] = set()
        self._dropped: set[str] = set()
        self._pieces: dict[str, io.BytesIO] = {}
        self.extend(entries)

    def extend(self, entries: list[Entry]) -> None:
        """Take the next entries, before the replay begins."""
        self.length += len(entries)
        for entry in entries:
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        if entry.in_pieces:
            entry.data = self._pieces.pop(entry.call).getvalue()
        if entry.what == PIECE:
            if entry.nth == 0:  # An attempt may have been lost between two pieces.
                self._pieces[entry.call] = io.BytesIO()
            self._pieces[entry.call].write(entry.data)
        elif entry.what == CHANGED:
            self.changes[entry.name] = entry.data == b"true"
        elif entry.what == DROPPED:
            self._dropped.add(entry.message or "")
        elif entry.what == USED:
            self.used.add(entry.call)
        elif entry.what == FORGET:
            self.forget(entry.call)
        elif entry.what == ANSWERED:
            self.models[entry.call] = entry
        elif entry.what == REWORDED:
            record = self.models[entry.call]
            record.request, record.shelved = entry.request, False
        elif entry.what == SHELVED:
            self.models[entry.call].shelved = True
        else:
            if (script := self.scripts.get(entry.scope)) is None:
                script = self.scripts[entry.scope] = Script()
            script.add(entry)
            script.seen = max(script.seen, entry.after)
            if not entry.crowded:
                script.calm.add(entry.after)
            if entry.what == START:
                self.starts[entry.call] = entry
                return
            if (unseen := self.ends.get(entry.call)) is not None:  # A cancel overtook it.
                unseen.void = True
            self.ends[entry.call] = entry

    def forget(self, call: str) -> None:
        self.models.pop(call, None)
        for entry in (self.starts.pop(call, None), self.ends.pop(call, None)):
            if entry is not None:
                entry.void = True

    def knows(self, call: str) -> bool:
        return call in self.ends or call in self.starts

    def may_skip(self, entry: Entry) -> bool:
        """A wait that never ended has had no effect, so the agent need not come back to it."""
        return entry.kind in WAITS and entry.call not in self.ends

    def last_step_end(self) -> int:
        """A model call that was recorded after this entry is not that of a finished step."""
        return max((end.number for end in self.ends.values() if end.kind not in WAITS), default=0)

    def taken_messages(self) -> set[str]:
        taken = {end.message for end in self.ends.values() if end.what == VALUE and end.message}
        return taken | self._dropped

    def finished_scopes(self) -> set[str]:
        return {inner_scope(end.scope, end.call) for end in self.ends.values()}

    def streamed_by_finished_steps(self) -> list[tuple[int, int]]:
        return sorted({(a, b) for end in self.ends.values() for a, b in end.wrote or ()})

    def legacy_names(self) -> set[str]:
        entries = (*self.starts.values(), *self.ends.values())
        return {entry.legacy for entry in entries if entry.legacy}
