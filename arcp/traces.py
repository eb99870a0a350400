"""W3C Trace Context, as callers give it."""

import re
from typing import NamedTuple

_TRACE = re.compile(
    r"(?:(?P<version>[0-9a-f]{2})-)?(?P<trace>[0-9a-f]{32})"
    r"(?:-(?P<span>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?)?"
)
_BARE = re.compile("[0-9a-f]{32}")
_SPAN = re.compile(r"(?!0{16})[0-9a-f]{16}")
_KEY = r"[a-z][a-z0-9_*/-]{0,255}|[a-z0-9][a-z0-9_*/-]{0,240}@[a-z][a-z0-9_*/-]{0,13}"
_MEMBER = re.compile(rf"({_KEY})=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{{1,256}}")
_MOST_MEMBERS = 32
_LONGEST_STATE = 512  # The standard asks that so much is passed on.


class Parent(NamedTuple):
    trace_id: str
    span_id: str | None
    sampled: bool


def is_well_formed(text: str) -> bool:
    return _TRACE.fullmatch(text.lower()) is not None


def parse(text: str) -> Parent | None:
    """A bare trace id or a `traceparent`. `None` for one that the standard says to ignore."""
    found = _TRACE.fullmatch(text.lower())
    if found is None or found["version"] == "ff" or not found["trace"].strip("0"):
        return None
    if found["more"] and found["version"] in (None, "00"):  # Only a later version may add fields.
        return None
    return Parent(found["trace"], span_id(found["span"]), bool(int(found["flags"] or "1", 16) & 1))


def echo(text: str | None) -> str | None:
    """`text`, if a reply may carry it: a strict client drops a frame with any other `trace_id`."""
    return text if text and _BARE.fullmatch(text) else None


def span_id(text: str | None) -> str | None:
    return text if text and _SPAN.fullmatch(text) else None


def state(text: str | None) -> str | None:
    """The valid members of a `tracestate`, as many as fit."""
    kept: dict[str, str] = {}
    room = _LONGEST_STATE + len(",")
    for member in text.split(",", _MOST_MEMBERS)[:_MOST_MEMBERS] if text else ():
        found = _MEMBER.fullmatch(member.strip(" \t"))
        if found and found[1] not in kept and len(found[0]) < room:
            kept[found[1]] = found[0]
            room -= len(found[0]) + len(",")
    return ",".join(kept.values()) or None
