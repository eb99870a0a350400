"""What a session has numbered and what it follows: enough to replay it, with none of the events.

The entries are a stored format: only add to them.
"""

from collections import deque
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from arcp.errors import ResumeWindowExpired
from arcp.store.database import Row
from arcp.store.writes import ExtendLedger, TrimLedger, Write
from arcp.wire.codec import Route

_COMPACT_AFTER_ENTRIES = 256


class Span(Struct, tag="s", array_like=True, gc=False):
    """The `count` records of a job from position `pos` went out numbered from `seq`."""

    route: Route
    pos: int
    count: int
    seq: int
    at: float


class Followed(Struct, tag="f", array_like=True, gc=False):
    route: Route
    cursor: int
    sets_numbering: bool  # The job's `from_event_seq` counts in this session's numbers.


class Dropped(Struct, tag="d", array_like=True, gc=False):
    job_id: str


class Forgotten(Struct, tag="a", array_like=True, gc=False):
    """Nothing up to `seq` can be replayed any more."""

    seq: int


Entry = Span | Followed | Dropped | Forgotten

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(list[Entry]).decode


class Ledger:
    """One session's entries, and those of them that the store does not have yet."""

    __slots__ = ("_forgotten", "_number", "_unwritten", "_written", "seq", "spans")

    def __init__(self) -> None:
        self.seq = 0
        self._forgotten = 0
        self.spans: deque[Span] = deque()
        self._unwritten: list[Entry] = []
        self._written = 0  # This counts the entries since the last snapshot.
        self._number = 0

    def note(self, entry: Entry) -> None:
        self._unwritten.append(entry)

    def number(self, route: Route, pos: int, count: int, now: float) -> int:
        """Give `count` records the next numbers, and return the first."""
        span = Span(route, pos, count, self.seq + 1, now)
        self._unwritten.append(span)
        self._extend(span)
        return span.seq

    def _extend(self, span: Span) -> None:
        self.seq = span.seq + span.count - 1
        if self.spans:
            last = self.spans[-1]
            if last.pos + last.count == span.pos and last.route == span.route:
                self.spans[-1] = Span(
                    last.route, last.pos, last.count + span.count, last.seq, span.at
                )
                return
        self.spans.append(span)

    def forget(self, seq: int) -> bool:
        """Give up replaying through `seq`. Returns whether that is news."""
        seq = min(seq, self.seq)
        if seq <= self._forgotten:
            return False
        self._forgotten = seq
        self._unwritten.append(Forgotten(seq))
        while self.spans and self.spans[0].seq + self.spans[0].count <= seq + 1:
            self.spans.popleft()
        return True

    def trim(self, *, keep: int, older_than: float) -> None:
        spans = self.spans
        while spans and (len(spans) > keep or spans[0].at < older_than):
            self.forget(spans[0].seq + spans[0].count - 1)

    def since(self, seq: int) -> list[Span]:
        """The spans that replay all after `seq`."""
        if not self._forgotten <= seq <= self.seq:
            raise ResumeWindowExpired(
                f"the session can resume from events {self._forgotten} to {self.seq}, "
                f"not from {seq}"
            )
        return [
            Span(span.route, span.pos + seen, span.count - seen, span.seq + seen, span.at)
            for span in self.spans
            if (seen := max(0, seq + 1 - span.seq)) < span.count
        ]

    def discard_changes(self) -> None:
        self._unwritten.clear()

    def changes(self, session_id: str) -> list[Write]:
        if not self._unwritten:
            return []
        entries, self._unwritten = self._unwritten, []
        self._written += len(entries)
        self._number += 1
        return [ExtendLedger(session_id, self._number, _encode(entries))]

    def outgrew(self, follows: int) -> bool:
        return self._written > _COMPACT_AFTER_ENTRIES + 4 * (len(self.spans) + follows)

    def snapshot(self, session_id: str, follows: Iterable[Followed]) -> list[Write]:
        self._unwritten = [Forgotten(self._forgotten), *self.spans, *follows]
        self._written = 0
        return [*self.changes(session_id), TrimLedger(session_id, first_kept=self._number)]

    @classmethod
    def restore(cls, rows: Sequence[Row]) -> tuple["Ledger", dict[str, Followed]]:
        ledger = cls()
        follows: dict[str, Followed] = {}
        for number, data in rows:
            ledger._number = number
            for entry in _decode(data):
                ledger._written += 1
                if isinstance(entry, Span):
                    ledger._extend(entry)
                    if (follow := follows.get(entry.route.job_id)) is not None:
                        follow.cursor = entry.pos + entry.count - 1
                elif isinstance(entry, Followed):
                    follows[entry.route.job_id] = entry
                elif isinstance(entry, Dropped):
                    follows.pop(entry.job_id, None)
                else:
                    ledger.seq = max(ledger.seq, entry.seq)
                    ledger.forget(entry.seq)
        ledger.discard_changes()
        return ledger, follows

    def jobs(self) -> set[str]:
        """Those whose records it may have to replay."""
        return {span.route.job_id for span in self.spans}
