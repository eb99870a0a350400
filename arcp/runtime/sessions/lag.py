"""Telling a client that its acknowledgements have fallen behind (§6.5).

The `back_pressure` status concerns one session, so it is in no job's log. It takes a number in the
session's ledger, from which a resume makes the same frame again.
"""

from arcp.runtime.rules.ledger import Span
from arcp.units import timestamp
from arcp.wire import features, records
from arcp.wire.codec import RuntimeCodec

_BODY = b'{"phase":"back_pressure","message":"this session is slow to acknowledge its events"}'


class Lag:
    """A client is told once, and again only if it has made up half of the way in between."""

    __slots__ = ("_acknowledged", "_most", "_told")

    def __init__(self, most: int, seq: int) -> None:
        self._most = most
        self._acknowledged = seq
        self._told = False

    def acknowledge(self, seq: int, latest: int) -> None:
        self._acknowledged = max(self._acknowledged, min(seq, latest))
        if latest - self._acknowledged <= self._most // 2:
            self._told = False

    def take_notice(self, latest: int, count: int) -> int | None:
        """How many of the next `count` frames precede a notice, if one is due before the last."""
        room = max(0, self._acknowledged + self._most - latest)
        if self._told or room >= count:
            return None
        self._told = True
        return room


def watch(most: int | None, agreed: frozenset[str], seq: int) -> Lag | None:
    """A client that takes positions expects each event to have one, and a notice has none."""
    if most is None or features.ACK not in agreed or features.POSITIONS in agreed:
        return None
    return Lag(most, seq)


def encode_notice(codec: RuntimeCodec, span: Span) -> list[bytes]:
    record = records.event(records.EVENT, b"status", timestamp(span.at).encode(), _BODY)
    return codec.encode_records(span.route, [record], span.seq, span.pos)
