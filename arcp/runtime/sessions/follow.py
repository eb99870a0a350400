"""One session's place in one job's log."""

from typing import Protocol

from arcp.runtime.core.logs import Log
from arcp.runtime.rules.ledger import Followed
from arcp.wire.codec import Route

_UNKNOWN_OFFSET = 2**62


class Reader(Protocol):
    """What a follow needs of its session."""

    def offer(self, follow: "Follow", *, first: bool) -> bool: ...

    def fall_behind(self, follow: "Follow") -> None: ...


class Follow:
    """For the submitter it also keeps `event_seq` less position, which `from_event_seq` needs."""

    __slots__ = ("_offset", "_reader", "cursor", "log", "pauses", "route", "signals")

    def __init__(self, reader: Reader, log: Log, route: Route, cursor: int, *, first: bool) -> None:
        """The `first` follow of a job is its submitter's, which begins before the job is stored."""
        self.log = log
        self.route = route
        self.cursor = cursor  # The records up to this position have been numbered.
        self.pauses = 0
        self.signals = 0  # This many of the pauses last until some node has acted on a signal.
        self._reader = reader
        self._offset = 0 if first else None
        log.add(self)
        if not first:
            log.note_stored()

    @classmethod
    def restored(cls, reader: Reader, log: Log, stored: Followed) -> "Follow":
        follow = cls(reader, log, stored.route, stored.cursor, first=False)
        if stored.sets_numbering:
            follow._offset = _UNKNOWN_OFFSET
        return follow

    def entry(self) -> Followed:
        return Followed(self.route, self.cursor, self._offset is not None)

    def again(self, route: Route, cursor: int) -> None:
        """A second follow of a job can only rewind it, and never demotes its submitter."""
        if cursor < self.cursor:
            self.cursor, self._offset = cursor, None
        self.log.note_stored()
        if route.submitted or not self.route.submitted:
            self.route = route

    def numbering_changes(self, position: int, seq: int) -> bool:
        """Note that `position` got `seq`. Returns whether the store has to know of that."""
        if self._offset is None or self._offset == seq - position:
            return False
        self._offset = seq - position
        return True

    # The log's side

    def offer(self, *, first: bool) -> bool:
        return self._reader.offer(self, first=first)

    def fall_behind(self) -> None:
        self._reader.fall_behind(self)
