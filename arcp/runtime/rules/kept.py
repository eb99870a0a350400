"""The values that a rerun keeps of an earlier job's calls. Each is a memo, and a stored format.

A value goes to a call of the same likeness. That is the stem of the call's id, except that the
steps around it count by their own likenesses, and not by which of their equals or tries they are.

What is kept of a child waits in a folder of its parent's memos, named by the call that starts it.
The new child gets those memos as its own, and they may have folders for its children in turn.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from arcp.piecewise.pacing import Work
from arcp.runtime.rules.recording import (
    CHILD,
    EFFECT,
    STEP,
    TOOL,
    VALUE,
    Entry,
    Recording,
    inner_scope,
)
from arcp.runtime.rules.streams import Span
from arcp.runtime.rules.transcript import Piece
from arcp.store import parts

PREFIX = "kept:"
RESULT = "kept_result"  # A child that had succeeded ends with this, and its agent does not run.
SOURCE = "kept_from"  # Each folder has the id of the earlier child.
FOLDERS = f"{parts.PREFIX}child/"  # As with parts, a job's start does not read these.

_IN_A_STEP = 512
_EXITED_WELL = re.compile(rb'\{"returncode":0\b')


class _Head(Struct, omit_defaults=True, gc=False):
    likeness: str
    streamed: int = 0  # In the memo, this many bytes of the result come before the value,
    said: int = 0  # and then this many of text.
    is_text: bool = False
    content_type: str | None = None


class Value(Struct, gc=False):
    """`spans` say where the earlier job's result has `streamed`, until that has been read."""

    likeness: str
    data: bytes
    said: str = ""
    streamed: bytes = b""
    is_text: bool = False
    content_type: str | None = None
    spans: list[Span] | None = None


_decode_head = msgspec.json.Decoder(_Head).decode


def name(number: int) -> str:
    return f"{PREFIX}{number:010}"


def folder(call: str) -> str:
    return f"{FOLDERS}{call}/"


def encode(value: Value) -> bytes:
    said = value.said.encode()
    head = _Head(value.likeness, len(value.streamed), len(said), value.is_text, value.content_type)
    return b"".join((msgspec.json.encode(head), b"\n", value.streamed, said, value.data))


def _head(memo: bytes) -> tuple[_Head, int]:
    end = memo.index(b"\n")
    return _decode_head(memo[:end]), end + 1


def likeness_of(memo: bytes) -> str:
    return _head(memo)[0].likeness


def decode(memo: bytes) -> Value:
    head, start = _head(memo)
    said_at = start + head.streamed
    data_at = said_at + head.said
    said, streamed = memo[said_at:data_at].decode(), memo[start:said_at]
    return Value(head.likeness, memo[data_at:], said, streamed, head.is_text, head.content_type)


def untaken(memos: dict[str, bytes], recorded: Recording) -> Work[dict[int, bytes]]:
    """Take the kept values out of `memos`. Returns, by number, those that no call has had."""
    taken = {end.kept for end in recorded.ends.values() if end.what == VALUE}
    found = {}
    for count, key in enumerate(sorted(key for key in memos if key.startswith(PREFIX)), 1):
        memo = memos.pop(key)
        if (number := int(key.removeprefix(PREFIX))) not in taken:
            found[number] = memo
        if count % _IN_A_STEP == 0:
            yield
    return found


def of(recorded: Recording, said: Iterable[Piece], content_type: str | None) -> Work[list[Value]]:
    """The values of the calls that succeeded, but not within a step that succeeded at some try."""
    ends = [end for end in recorded.ends.values() if end.what == VALUE]
    yield
    whole = _whole_steps(ends)
    values: dict[str, Value] = {}
    for count, end in enumerate(ends, 1):
        if _is_worth_keeping(end) and not _is_within(end, whole):
            values[inner_scope(end.scope, end.call)] = _value_of(end, content_type)
        if count % _IN_A_STEP == 0:
            yield
    texts: dict[str, list[str]] = defaultdict(list)
    for count, (scope, text) in enumerate(said, 1):
        while scope and scope not in values:
            scope = scope.rpartition("/")[0]
        if scope:
            texts[scope].append(text)
        if count % _IN_A_STEP == 0:
            yield
    for scope, pieces in texts.items():
        values[scope].said = "".join(pieces)
    return list(values.values())


def children_of(recorded: Recording) -> Work[list[str]]:
    """The calls that may have started a child, but not within a step that succeeded."""
    whole = _whole_steps(end for end in recorded.ends.values() if end.what == VALUE)
    calls = []
    for count, entry in enumerate((recorded.starts | recorded.ends).values()):
        if entry.kind == CHILD and not _is_within(entry, whole):
            calls.append(entry.call)
        if count % _IN_A_STEP == 0:
            yield
    return calls


def _whole_steps(values: Iterable[Entry]) -> set[str]:
    return {_first_try(end.call) for end in values if end.kind in (STEP, TOOL)}


def _is_within(entry: Entry, steps: set[str]) -> bool:
    return not steps.isdisjoint(map(_first_try, entry.scope.split("/")))


def _first_try(call: str) -> str:
    return call.partition(".")[0]


def _is_worth_keeping(end: Entry) -> bool:
    """The other effects are known only by their count, or belong to their own job."""
    if end.kind == EFFECT:
        return end.name == "run" and _EXITED_WELL.match(end.data) is not None
    return end.kind in (STEP, TOOL)


def _value_of(end: Entry, content_type: str | None) -> Value:
    value = Value(end.likeness or _first_try(end.call).rpartition("_")[0], end.data)
    if end.held is not None:
        value.is_text, value.streamed = end.held.startswith(b"t"), end.held[1:]
    if end.held is not None or end.wrote:
        value.spans, value.content_type = end.wrote, content_type
    return value
