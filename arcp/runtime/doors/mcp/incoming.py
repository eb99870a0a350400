"""A client's message with the users' values taken out, so that the SDK parses only the rest."""

from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from arcp.wire.messages import ABSENT

UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)

_members = msgspec.json.Decoder(dict[str, Raw]).decode


class _Params(Struct):
    arguments: Raw = ABSENT


class _Outline(Struct):
    params: _Params | None = None


class Incoming(NamedTuple):
    rest: bytes
    method: str | None = None
    request_id: str | None = None  # For a cancel, this is that of the request to cancel.
    arguments: Raw = ABSENT
    replies: Raw = ABSENT


def arguments_in(message: bytes) -> bytes | None:
    try:
        params = msgspec.json.decode(message, type=_Outline).params
    except UNREADABLE:
        return None
    return bytes(params.arguments) if params else None


def read(message: bytes, cut: Raw | None = None) -> Incoming:
    """`cut` is the arguments, if a stand-in has their place. What is amiss is left to the SDK."""
    try:
        outer = _members(message)
        method = msgspec.json.decode(outer.get("method", b"null"), type=str | None)
        params = _members(outer.get("params", b"{}"))
        id = (params.get("requestId") if "id" not in outer else outer["id"]) or b"null"
        request_id = str(msgspec.json.decode(id, type=str | int | None))
    except UNREADABLE:
        return Incoming(message)
    if method != "tools/call" and cut is None:
        return Incoming(message, method, request_id)
    if cut is not None:
        params["arguments"] = cut
    arguments, replies = _take(params, "arguments"), _take(params, "inputResponses").copy()
    rest = msgspec.json.encode(outer | {"params": params})
    return Incoming(rest, method, request_id, arguments, replies)


def _take(params: dict[str, Raw], name: str) -> Raw:
    value = params.pop(name, ABSENT)
    first = bytes(memoryview(value)[:1])
    if first not in (b"", b"{", b"n"):
        params[name] = Raw(b"0")  # The SDK refuses this as it would have refused the value.
    return value if first == b"{" else ABSENT
