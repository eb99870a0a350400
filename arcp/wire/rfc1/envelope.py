"""The dialect's envelope, and the extension in which our own peers say what it cannot.

Every frame is one that the Rust SDK decodes. Between our client and our runtime, the fields of a
message that have no place in its payload travel in the envelope's `extensions`.
"""

import builtins
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from arcp.wire import messages as m
from arcp.wire import teams
from arcp.wire.bounds import nests_beyond
from arcp.wire.codec import BadFrame
from arcp.wire.decoding import UNREADABLE, Lenient

T = TypeVar("T")

FIELDS = "arcpx.arcp.fields.v1"
# Messages that the dialect has no type for travel as an `event.emit` of one of these names.
ANSWER = "arcpx.arcp.answer.v1"
SEND = "arcpx.arcp.send.v1"
NODES = "arcpx.arcp.nodes.v1"
TEAMS_NAMES = {
    kind: f"arcpx.arcp.{name}.v1" for name, kind in (teams.REQUESTS | teams.REPLIES).items()
}
TEAMS_REQUESTS = {TEAMS_NAMES[kind]: kind for kind in teams.REQUESTS.values()}
TEAMS_REPLIES = {TEAMS_NAMES[kind]: kind for kind in teams.REPLIES.values()}

FRAME_SIZE = 16 * 1024 * 1024  # what we take a peer's limit to be: the dialect cannot name one
MAX_DEPTH = 120  # of a value: Rust's JSON parser gives up at 128, and envelopes add a few


class Extensions(Struct, omit_defaults=True, gc=False):
    fields: dict[str, Raw] | None = field(default=None, name=FIELDS)
    pos: int | None = field(default=None, name="arcpx.arcp.position.v1")
    optional: bool = False  # §21.3: a receiver that does not know the type may drop it


class Envelope(Struct, omit_defaults=True, gc=False):
    type: str
    payload: Any
    arcp: str | None = None
    id: str | None = None
    timestamp: datetime | None = None
    session_id: str | None = None
    job_id: str | None = None
    correlation_id: str | None = None
    subscription_id: str | None = None
    trace_id: str | None = None
    idempotency_key: str | None = None
    event_seq: int | None = None
    extensions: Extensions | None = None


class Received(Struct, gc=False):
    type: str
    payload: Raw = m.ABSENT
    arcp: str | None = None
    id: m.Name | None = None
    timestamp: Any = None
    session_id: str | None = None
    job_id: str | None = None
    correlation_id: str | None = None
    trace_id: str | None = None
    idempotency_key: m.Name | None = None
    event_seq: int | None = None
    extensions: Extensions | None = None

    def read(self, shape: "builtins.type[T]") -> T:
        key: Any = shape  # mypy does not take a class for hashable
        found: T = _decoder(key).decode(self.payload or b"{}")
        return found

    def to_frame(self) -> m.Frame:
        """The fields that the envelopes of both dialects have."""
        return m.Frame(self.type, self.arcp, self.id, self.session_id, self.job_id, self.trace_id)

    @property
    def extended(self) -> bool:
        return self.extensions is not None and self.extensions.fields is not None

    def complete(self, message: m.Message | None) -> None:
        """Give `message` the fields that came in the extension."""
        if message is not None and self.extensions is not None and self.extensions.fields:
            for known in _fields(type(message)):
                if (value := self.extensions.fields.get(known.name)) is not None:
                    setattr(message, known.name, msgspec.json.decode(value, type=known.type))


class Form(NamedTuple):
    """A message in the dialect. `says` names the fields that the frame gives back unchanged."""

    type: str
    payload: Any
    says: Collection[str] = ()


@cache
def _decoder(shape: Any) -> Lenient[Any]:
    return Lenient(shape)


_fields = cache(msgspec.structs.fields)
_RECEIVED = Lenient(Received)


def receive(data: bytes) -> Received:
    try:
        return _RECEIVED.decode(data)
    except UNREADABLE as error:
        raise BadFrame.of_envelope(data, error) from None


def enclose(form: Form, id: str, session_id: str | None, at: datetime | None = None) -> Envelope:
    return Envelope(form.type, form.payload, "1.1", id, at or datetime.now(UTC), session_id)


def remaining_fields(message: m.Message, form: Form) -> dict[str, Raw]:
    """The fields of `message` that `form` does not carry, for the extension."""
    return {
        known.name: Raw(msgspec.json.encode(value))
        for known in _fields(type(message))
        if known.name not in form.says
        and (value := getattr(message, known.name)) is not known.default
    }


def too_deep(json: bytes) -> bool:
    return nests_beyond(json, MAX_DEPTH)
