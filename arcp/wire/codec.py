"""What a dialect provides to each side, so that neither has to know which is spoken."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from arcp.errors import InvalidRequest
from arcp.wire.messages import Frame, Message
from arcp.wire.profiles import ClientProfile


class BadFrame(Exception):
    """A frame that cannot be understood, with as much of its envelope as could be read."""

    def __init__(self, reason: str, envelope: Frame | None = None) -> None:
        super().__init__(reason)
        self.error = InvalidRequest(reason)
        self.envelope = envelope


class Route(Struct, array_like=True, omit_defaults=True, gc=False):
    """How a session came to follow a job, which is how that job's frames are addressed."""

    job_id: str
    request_id: str | None = None
    submitted: bool = False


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

    def decode(self, data: bytes) -> Frame:
        """The frame with its `message`. Raises `BadFrame`."""

    def encode(
        self, message: Message, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes: ...

    def encode_records(
        self, route: Route, log: Sequence[bytes], seq: int, pos: int, /
    ) -> list[bytes]:
        """Frames for consecutive log records, the first at `event_seq` `seq` and place `pos`."""
