"""Choosing a dialect."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from arcp.wire import features, v1
from arcp.wire.codec import OWN_JOBS_LISTED, WHOLE_ARTIFACTS, ClientCodec, RuntimeCodec
from arcp.wire.decoding import UNREADABLE, Lenient
from arcp.wire.rfc1 import client as rfc1_client
from arcp.wire.rfc1 import runtime as rfc1_runtime


@dataclass(frozen=True, slots=True)
class Dialect:
    """What a client needs to speak one."""

    name: str
    # Takes a function by which to send a frame that no call stands for.
    codec: Callable[[Callable[[bytes], None]], ClientCodec]
    features: tuple[str, ...]
    has_bye: bool


_V1 = Dialect("v1", lambda _: v1.ClientSide(), features.ALL, has_bye=True)
_RFC1_FEATURES = (*features.ALL, WHOLE_ARTIFACTS, OWN_JOBS_LISTED)
_RFC1 = Dialect("rfc1", rfc1_client.ClientSide, _RFC1_FEATURES, has_bye=False)

# For each value of `dialect=`, what to try, in order.
CHOICES = {"v1": (_V1,), "rfc1": (_RFC1,), "auto": (_V1, _RFC1)}


class _Opening(Struct):
    type: str
    timestamp: str | None = None


_OPENING = Lenient(_Opening)


def detect(first_frame: bytes) -> RuntimeCodec:
    """The runtime's side of the dialect that a client opens with."""
    try:
        frame = _OPENING.decode(first_frame)
    except UNREADABLE:
        return v1.RuntimeSide()
    # Both have a session.resume, and both say version 1.1. Only the older one has a timestamp.
    older = frame.type == "session.open" or (frame.type != "session.hello" and frame.timestamp)
    return rfc1_runtime.RuntimeSide() if older else v1.RuntimeSide()
