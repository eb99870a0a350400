"""Choosing a dialect."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from msgspec import Raw, Struct

from arcp.wire import features, profiles, v1
from arcp.wire import messages as m
from arcp.wire.codec import OWN_JOBS_LISTED, WHOLE_ARTIFACTS, ClientCodec, RuntimeCodec
from arcp.wire.decoding import UNREADABLE, Lenient, text_field
from arcp.wire.rfc1 import client as rfc1_client
from arcp.wire.rfc1 import runtime as rfc1_runtime
from arcp.wire.ruby import client as ruby_client
from arcp.wire.ruby import runtime as ruby_runtime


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


def refit(codec: ClientCodec, runtime: profiles.RuntimeProfile) -> ClientCodec:
    """The client's side to go on with, after a welcome from this kind of runtime."""
    if runtime.own_spellings == isinstance(codec, ruby_client.ClientSide):
        return codec
    return ruby_client.ClientSide() if runtime.own_spellings else v1.ClientSide()


class _Opening(Struct):
    type: str
    timestamp: str | None = None
    payload: Raw = m.ABSENT


class _Named(Struct):
    client: m.Software | None = None


_OPENING = Lenient(_Opening)
_CLIENT = Lenient(_Named)


def detect(first_frame: bytes) -> RuntimeCodec:
    """The runtime's side of the dialect that a client opens with."""
    try:
        frame = _OPENING.decode(first_frame)
    except UNREADABLE:
        return v1.RuntimeSide()
    # Both have a session.resume, and both say version 1.1. Only the older one has a timestamp.
    older = frame.type == "session.open" or (frame.type != "session.hello" and frame.timestamp)
    if older:
        return rfc1_runtime.RuntimeSide()
    # The rest of the hello can be read only by the right side.
    named = m.Hello(client_name=text_field(frame.payload, "client_name"))
    if named.client_name is None:
        return v1.RuntimeSide()
    with suppress(*UNREADABLE):
        named.client = _CLIENT.decode(frame.payload).client
    profile = profiles.of_client(text_field(first_frame, "id"), named)
    return ruby_runtime.RuntimeSide() if profile.own_spellings else v1.RuntimeSide()
