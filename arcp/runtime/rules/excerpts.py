"""Which records of a stretch of the log a reader gets, and how far one reply reaches."""

from collections.abc import Sequence

import msgspec

from arcp.errors import InvalidRequest
from arcp.runtime.rules import visibility
from arcp.runtime.rules.visibility import Sight
from arcp.wire import records, teams

_MOST_KINDS = 64
_PHASE = "status."
_STATUS = b'{"kind":"status",'
_BODY = b'"body":'
_ANY_EVENT = (b'{"kind":',)
_PAIR_SIZE = 24  # This is for an event's position, and the brackets around the two.


def check(request: teams.ReadLog) -> None:
    if request.limit == 0:
        raise InvalidRequest("a limit is 1 or more")
    if request.before is not None and request.after_ts is not None:
        raise InvalidRequest("after_ts is for reading forward, so it cannot go with before")
    if len(request.kinds or ()) > _MOST_KINDS:
        raise InvalidRequest(f"a read of a log names at most {_MOST_KINDS} kinds")


class _Kinds:
    """It decodes nothing, since a record begins with its kind, and a status with its phase."""

    def __init__(self, kinds: list[str] | None) -> None:
        whole = [kind for kind in kinds or () if not kind.startswith(_PHASE)]
        phases = [kind.removeprefix(_PHASE) for kind in kinds or () if kind.startswith(_PHASE)]
        self._starts = tuple(b'{"kind":%b,' % msgspec.json.encode(kind) for kind in whole)
        self._phases = tuple(b'"body":{"phase":%b' % msgspec.json.encode(one) for one in phases)
        if kinds is None:
            self._starts = _ANY_EVENT
        elif "status" in whole:
            self._phases = ()
        elif phases:
            self._starts += (_STATUS,)

    def indexes_in(self, log: Sequence[bytes]) -> list[int]:
        starts, phases = self._starts, self._phases
        found = [index for index, record in enumerate(log) if record.startswith(starts, 1)]
        if not phases:
            return found
        return [
            index
            for index in found
            if not (record := log[index]).startswith(_STATUS, 1)
            or record.startswith(phases, record.find(_BODY))
        ]


class Excerpt:
    """One reply. It grows from position `edge`, by each next page of the log in its direction."""

    def __init__(
        self, request: teams.ReadLog, edge: int, sight: Sight, name: str, room: int
    ) -> None:
        self._kinds = _Kinds(request.kinds)
        self._takes_chunks = request.chunks
        self._limit = request.limit
        self._backward = request.before is not None
        self._sight = sight
        self._name = name
        self._room = room
        self._edge = self.reached = edge
        self._events: list[tuple[int, msgspec.Raw]] = []
        self._end: bytes | None = None

    def take(self, after: int, log: Sequence[bytes]) -> bool:
        """`log` follows position `after`. False once the reply is full."""
        indexes = self._kinds.indexes_in(log)
        if not self._takes_chunks:
            indexes = [index for index in indexes if log[index][0] != records.CHUNK]
        if log[-1][0] in records.TERMINAL:
            indexes.append(len(log) - 1)
        if self._backward:
            indexes.reverse()
        shown = visibility.shown([log[index] for index in indexes], self._sight, self._name)
        events, back = self._events, int(self._backward)
        for index, record in zip(indexes, shown, strict=True):
            if record is records.HIDDEN:
                continue
            position = after + index + 1
            self._room -= len(record) + _PAIR_SIZE
            if self._room < 0 and (events or self._end):  # The first goes whatever its size.
                self.reached = position - 1 + back
                return False
            if record[0] in records.TERMINAL:
                self._end = record[1:]
                continue
            events.append((position, msgspec.Raw(record[1:])))
            if len(events) == self._limit:
                self.reached = position - back
                return False
        self.reached = after if self._backward else after + len(log)
        return True

    def reply(self) -> teams.LogPage:
        events = self._events[::-1] if self._backward else self._events
        after, through = sorted((self._edge, self.reached))
        page = teams.LogPage(events, after=after, through=through)
        if self._end is not None:
            page.end = msgspec.Raw(self._end)
        return page
