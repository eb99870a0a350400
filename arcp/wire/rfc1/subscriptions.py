"""Filtered subscriptions (§13). They last as long as their link."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arcp.errors import ARCPError
from arcp.ids import new_id
from arcp.wire.codec import Observe, Route
from arcp.wire.rfc1 import reports, shapes
from arcp.wire.rfc1.envelope import Envelope, Received
from arcp.wire.rfc1.requests import unimplemented

_MOST = 64  # for one link
_MOST_VALUES = 4096  # for all of a link's filters
_MOST_COPIES = 8  # of one frame, each of which is encoded and sent


class _Subscription(NamedTuple):
    filter: shapes.Filter
    scope: Observe
    invokes: set[str | None]  # the ids of this link's own that it covers, until their jobs end
    request_id: str | None
    overlapped: set[str | None]  # the request ids of those that were there when it came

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
        by, others = asked.filter, [*self._requested.values(), *self._open.values()]
        if len(others) >= _MOST:
            raise _exhausted(f"a link has at most {_MOST} subscriptions")
        if _size(by) + sum(_size(other.filter) for other in others) > _MOST_VALUES:
            raise _exhausted(f"a link's filters have a fixed limit of {_MOST_VALUES} values")
        scope = Observe(by.job_id, by.session_id, by.trace_id)
        overlapped = {other.request_id for other in others if _overlap(by, other.filter)}
        new = _Subscription(by, scope, set(), frame.id, overlapped)
        if _most_copies([*others, new]) > _MOST_COPIES:
            raise _exhausted(
                f"a link has a fixed limit of {_MOST_COPIES} subscriptions that may match the "
                "same frame; narrow their filters, or end one"
            )
        self._requested[frame.id] = new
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


def _exhausted(problem: str) -> ARCPError:
    return ARCPError(problem, code="RESOURCE_EXHAUSTED")


def _size(by: shapes.Filter) -> int:
    return sum(map(len, (by.job_id, by.trace_id, by.session_id, by.types, by.stream_id)))


def _narrowing(by: shapes.Filter) -> str | None:
    """The most telling field that the filter has. A frame has one value of each."""
    fields = ("job_id", "trace_id", "session_id", "types")
    return next((name for name in fields if getattr(by, name)), None)


def _overlap(one: shapes.Filter, other: shapes.Filter) -> bool:
    """Whether both are narrowed by the same field, or by none, and may match the same frame."""
    name = _narrowing(one)
    return name == _narrowing(other) and (
        name is None or not getattr(one, name).isdisjoint(getattr(other, name))
    )


def _most_copies(subscriptions: list[_Subscription]) -> int:
    """Of those that share a frame and a field, the latest has counted all the others."""
    present = {one.request_id for one in subscriptions}
    by_field: dict[str | None, int] = {}
    for one in subscriptions:
        name = _narrowing(one.filter)
        by_field[name] = max(by_field.get(name, 0), 1 + len(one.overlapped & present))
    return sum(by_field.values())
