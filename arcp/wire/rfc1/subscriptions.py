"""Filtered subscriptions (§13). They last as long as their link."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arcp.errors import ARCPError, InvalidRequest
from arcp.ids import new_id
from arcp.wire.codec import Observe, Route
from arcp.wire.rfc1 import reports, shapes
from arcp.wire.rfc1.envelope import Envelope, Received
from arcp.wire.rfc1.requests import unimplemented

_MOST = 64  # for one link
_MOST_VALUES = 1000  # for one filter


class _Subscription(NamedTuple):
    filter: shapes.Filter
    scope: Observe
    invokes: set[str | None]  # the ids of this link's own that it covers, until their jobs end

    def wants(self, frame: Envelope) -> bool:
        by = self.filter
        # All our frames have normal priority, and none belongs to a stream.
        possible = by.min_priority in ("low", "normal") and not by.stream_id
        return possible and (not by.types or frame.type in by.types)


class Subscriptions:
    def __init__(self) -> None:
        self._requested: dict[str | None, _Subscription] = {}  # by request id
        self._open: dict[str, _Subscription] = {}

    def request(self, frame: Received) -> Observe:
        asked = frame.read(shapes.Subscribe)
        if asked.since and any(asked.since.values()):
            raise unimplemented("a subscription with since; use job.subscribe with history")
        if len(self._requested) + len(self._open) >= _MOST:
            raise ARCPError(f"a link has at most {_MOST} subscriptions", code="RESOURCE_EXHAUSTED")
        by = asked.filter
        sets = by.session_id, by.trace_id, by.job_id, by.stream_id, by.types
        if sum(map(len, sets)) > _MOST_VALUES:
            raise InvalidRequest(f"the filter is over the fixed limit of {_MOST_VALUES} values")
        scope = Observe(by.job_id, by.session_id, by.trace_id)
        self._requested[frame.id] = _Subscription(by, scope, set())
        return scope

    def accepted(self, request_id: str | None) -> shapes.Subscription | None:
        if request_id not in self._requested:
            return None
        id = new_id("sub")
        self._open[id] = self._requested.pop(request_id)
        return shapes.Subscription(id)

    def refused(self, request_id: str | None) -> None:
        self._requested.pop(request_id, None)
        for subscription in self._open.values():
            subscription.invokes.discard(request_id)

    def end(self, id: str) -> None:
        if (subscription := self._open.pop(id, None)) is not None:
            subscription.scope.ended = True

    def invoked(self, request_id: str | None, session_id: str, trace_id: str | None) -> None:
        """A job's first frames may be encoded before its acceptance, which tells its id."""
        for subscription in self._open.values():
            if subscription.scope.covers(None, session_id, trace_id):
                subscription.invokes.add(request_id)

    def match(self, route: Route, frames: Sequence[Envelope]) -> Iterator[tuple[str, Envelope]]:
        for id, subscription in self._open.items():
            taken, invokes = subscription.scope.taken, subscription.invokes
            if route.job_id in taken or route.request_id in invokes:
                yield from ((id, frame) for frame in frames if subscription.wants(frame))
                if frames[-1].type in reports.ENDS:
                    taken.discard(route.job_id)
                    invokes.discard(route.request_id)
