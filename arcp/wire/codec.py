"""What a dialect provides to each side, so that neither has to know which is spoken."""

from collections.abc import Sequence
from typing import Protocol, Self

import msgspec
from msgspec import Raw, Struct, field

from arcp.errors import ARCPError, InvalidRequest
from arcp.wire.bounds import Bounds
from arcp.wire.decoding import UNREADABLE, describe, envelope_field
from arcp.wire.features import VENDOR
from arcp.wire.messages import Answer, Frame, Message, PutArtifact, Send, Submit
from arcp.wire.profiles import ClientProfile

# Among a session's features where an artifact must be put in one frame. It is never on the wire.
WHOLE_ARTIFACTS = VENDOR + "whole_artifacts"
# Likewise, where a listing has only the jobs that this session submitted.
OWN_JOBS_LISTED = VENDOR + "own_jobs_listed"


class BadFrame(Exception):
    """A frame that cannot be understood, with as much of its envelope as could be read."""

    def __init__(self, reason: str | ARCPError, envelope: Frame | None = None) -> None:
        super().__init__(reason)
        self.error = InvalidRequest(reason) if isinstance(reason, str) else reason
        self.envelope = envelope

    @classmethod
    def of_envelope(cls, data: bytes, error: Exception) -> Self:
        envelope = Frame(envelope_field(data, "type") or "", id=envelope_field(data, "id"))
        if isinstance(error, ARCPError):
            return cls(error, envelope)
        return cls(f"the frame is not an ARCP envelope: {describe(error)}", envelope)

    @classmethod
    def of_payload(cls, frame: Frame, error: Exception) -> Self:
        return cls(f"the {frame.type} payload is invalid: {describe(error)}", frame)

    def forget_long_id(self, bounds: Bounds) -> None:
        """The refusal would repeat it."""
        if self.envelope is not None and not bounds.takes_id(self.envelope.id):
            self.envelope.id = None


def put_back(frame: Frame, value: Raw) -> None:
    """Give the frame's message the value that `Bounds.split` cut out. Raises `BadFrame`."""
    message = frame.message
    if isinstance(message, Submit):
        message.input = value
    elif isinstance(message, Answer | Send):
        message.value = value
    elif isinstance(message, PutArtifact):
        try:
            message.data = msgspec.json.decode(value, type=bytes)
        except UNREADABLE as error:
            raise BadFrame.of_payload(frame, ValueError(f"{error} - at `$.data`")) from None


class Route(Struct, array_like=True, omit_defaults=True, gc=False):
    """How a session came to follow a job, which is how that job's frames are addressed."""

    job_id: str
    request_id: str | None = None
    submitted: bool = False
    sight: int = 0  # A follower that is not the submitter sees this much of the log.


class Observe(Message):
    """A standing request for the jobs that match each set that is not empty. `Done` accepts it.

    The runtime follows each job that it takes by a `Route` without a request id.
    """

    job_ids: frozenset[str]
    session_ids: frozenset[str]
    trace_ids: frozenset[str]
    taken: set[str] = field(default_factory=set)  # the codec removes a job at its end
    ended: bool = False

    def covers(self, job_id: str | None, session_id: str | None, trace_id: str | None) -> bool:
        wanted = (self.job_ids, job_id), (self.session_ids, session_id), (self.trace_ids, trace_id)
        return all(not ids or id in ids for ids, id in wanted)

    def take(self, job_id: str, session_id: str | None, trace_id: str | None) -> bool:
        if covered := self.covers(job_id, session_id, trace_id):
            self.taken.add(job_id)
        return covered


class ClientCodec(Protocol):
    session_id: str | None

    def encode(
        self, message: Message, id: str, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes: ...

    def decode(self, data: bytes) -> Frame:
        """The frame, whose `message` is `None` if it is to be ignored. Raises `BadFrame`."""


class RuntimeCodec(Protocol):
    dialect: str
    session_id: str
    profile: ClientProfile
    bounds: Bounds
    converses: bool  # The peer has the conversation feature, and so takes text as text.

    def decode(self, data: bytes) -> Frame:
        """The frame, whose `message` is `None` if it is to be ignored. Raises `BadFrame`."""

    def encode(
        self, message: Message, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes: ...

    def encode_records(
        self, route: Route, log: Sequence[bytes], seq: int, pos: int, /
    ) -> list[bytes]:
        """Frames for consecutive log records, the first at `event_seq` `seq` and place `pos`."""
