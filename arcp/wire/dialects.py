"""Choosing a dialect."""

from collections.abc import Callable

from arcp.wire import v1
from arcp.wire.codec import ClientCodec, RuntimeCodec

CLIENT_SIDES: dict[str, Callable[[], ClientCodec]] = {"v1": v1.ClientSide}


def detect(first_frame: bytes) -> RuntimeCodec:
    """The runtime's side of the dialect that a client opens with."""
    return v1.RuntimeSide()
