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

NOTICE = -1  # A span at this position is a frame of the session's own, which no log has.

_COMPACT_AFTER_ENTRIES = 256
_ENTRIES_IN_A_ROW = 1024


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
        last = None
        while spans and (len(spans) > keep or spans[0].at < older_than):
            last = spans.popleft()
        if last is not None:
            self.forget(last.seq + last.count - 1)

    def since(self, seq: int) -> list[Span]:
        """The spans that replay all after `seq`."""
        if not self._forgotten <= seq <= self.seq:
            raise ResumeWindowExpired(
                f"the session can resume from events {self._forgotten} to {self.seq}, "
                f"not from {seq}"
            )
        replay = [span for span in self.spans if span.seq + span.count > seq + 1]
        if replay and (seen := seq + 1 - (span := replay[0]).seq) > 0:
            replay[0] = Span(span.route, span.pos + seen, span.count - seen, seq + 1, span.at)
        return replay

    def discard_changes(self) -> None:
        self._unwritten.clear()

    def changes(self, session_id: str) -> list[Write]:
        if not self._unwritten:
            return []
        entries, self._unwritten = self._unwritten, []
        self._written += len(entries)
        if len(entries) <= _ENTRIES_IN_A_ROW:
            self._number += 1
            return [ExtendLedger(session_id, self._number, _encode(entries))]
        rows: list[Write] = []
        for start in range(0, len(entries), _ENTRIES_IN_A_ROW):
            self._number += 1
            data = _encode(entries[start : start + _ENTRIES_IN_A_ROW])
            rows.append(ExtendLedger(session_id, self._number, data))
        return rows

    def outgrew(self, follows: int) -> bool:
        return self._written > _COMPACT_AFTER_ENTRIES + 4 * (len(self.spans) + follows)

    def snapshot(self, session_id: str, follows: Iterable[Followed]) -> list[Write]:
        self._unwritten = [Forgotten(self._forgotten), *self.spans, *follows]
        self._written = 0
        trim = TrimLedger(session_id, first_kept=self._number + 1)
        return [*self.changes(session_id), trim]

    @classmethod
    def restore(cls, rows: Sequence[Row]) -> tuple["Ledger", dict[str, Followed]]:
        ledger = cls()
        follows: dict[str, Followed] = {}
        ledger.read(rows, follows)
        return ledger, follows

    def read(self, rows: Sequence[Row], follows: dict[str, Followed]) -> None:
        """Take the next stored rows, and bring `follows` up to date with them."""
        routes: dict[str, Route] = {}
        for number, data in rows:
            self._number = number
            for entry in _decode(data):
                self._written += 1
                if isinstance(entry, Span):
                    # A route takes more memory than a span, so equal ones are shared.
                    if (route := routes.setdefault(entry.route.job_id, entry.route)) == entry.route:
                        entry.route = route
                    self._extend(entry)
                    if (follow := follows.get(route.job_id)) is not None and entry.pos != NOTICE:
                        follow.cursor = entry.pos + entry.count - 1
                elif isinstance(entry, Followed):
                    follows[entry.route.job_id] = entry
                elif isinstance(entry, Dropped):
                    follows.pop(entry.job_id, None)
                else:
                    self.seq = max(self.seq, entry.seq)
                    self.forget(entry.seq)
        self.discard_changes()

    def jobs(self) -> set[str]:
        """Those whose records it may have to replay."""
        return {span.route.job_id for span in self.spans}
