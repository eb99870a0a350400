"""What a rerun keeps of an earlier job's calls. Each place is a memo, and a stored format.

A call takes the first free place that has its likeness and its mark, within the place of the step
around it. The likeness is the stem of its id, apart from its scope and from the ids of reruns.

What is kept of a child waits in a folder of its parent's memos, named by its place. The new child
gets those memos as its own, and they may have folders for its children in turn.
"""

import re

import msgspec
from msgspec import Struct

from arcp.runtime.rules.recording import CHILD, EFFECT, SLEEP, STEP, TOOL, VALUE, Entry
from arcp.runtime.rules.streams import Span
from arcp.store import parts

REMEDY = (
    "For later jobs, give each item's step a key= that its retries share, or a tool an argument "
    "that names the item. To finish this one, submit a new job for the items that are left"
)
KINDS = frozenset({STEP, TOOL, CHILD, EFFECT})

PREFIX = "kept:"
RESULT = "kept_result"  # A child that had succeeded ends with this, and its agent does not run.
SOURCE = "kept_from"  # Each folder has the id of the earlier child.
LINEAGE = "kept_lineage"
ANCESTORS = "kept_under"  # These are the ids of a new child's parent, and of those above it.
FOLDERS = f"{parts.PREFIX}child/"  # As with parts, a job's start does not read these.
POINTERS = "kept_child:"  # Each has the folder for the child that a call starts.

_EXITED_WELL = re.compile(rb'\{"returncode":0\b')


class Place(Struct, omit_defaults=True):
    """That of one call, with its retries."""

    likeness: str
    name: str
    within: int = 0
    mark: dict[str, str] = {}  # These digests of its captures tell it from its equals.
    has_value: bool = False
    filled: bool = False  # It, or something within it, has happened.
    memo: bytes | None = None  # This is its encoded value, which follows it in the stored form.


class Lineage(Struct):
    ids: list[str]  # The earlier job comes first, and then its ancestors.
    aliases: dict[str, str]  # That job took the id of each of these reruns for its first job's.


class _Head(Struct, omit_defaults=True, gc=False):
    streamed: int = 0  # In the memo, this many bytes of the result come before the value,
    said: int = 0  # and then this many of text.
    is_text: bool = False
    content_type: str | None = None


class Value(Struct, gc=False):
    """`spans` say where the earlier job's result has `streamed`, until that has been read."""

    data: bytes
    said: str = ""
    streamed: bytes = b""
    is_text: bool = False
    content_type: str | None = None
    spans: list[Span] | None = None


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_place = msgspec.json.Decoder(Place).decode


def name(number: int) -> str:
    return f"{PREFIX}{number:010}"


def folder(number: int) -> str:
    return f"{FOLDERS}{number}/"


def pointer(call: str) -> str:
    return POINTERS + call


def encode(value: Value) -> bytes:
    said = value.said.encode()
    head = _Head(len(value.streamed), len(said), value.is_text, value.content_type)
    return b"".join((msgspec.json.encode(head), b"\n", value.streamed, said, value.data))


def decode(memo: bytes) -> Value:
    start = memo.index(b"\n") + 1
    head = _decode_head(memo[:start])
    said_at = start + head.streamed
    data_at = said_at + head.said
    said, streamed = memo[said_at:data_at].decode(), memo[start:said_at]
    return Value(memo[data_at:], said, streamed, head.is_text, head.content_type)


def encode_place(place: Place) -> bytes:
    head = msgspec.json.encode(msgspec.structs.replace(place, memo=None))
    return b"%b\n%b" % (head, place.memo or b"")


def place_of(memo: bytes) -> Place:
    head, _, value = memo.partition(b"\n")
    place = _decode_place(head)
    place.memo = value or None
    return place


def aliases(job_id: str, memos: dict[str, bytes]) -> dict[str, str]:
    """For the id of each rerun that the job may know of, that of the first job of its chain."""
    earlier = msgspec.json.decode(memos[LINEAGE], type=Lineage)
    ids = [job_id, *memos.get(ANCESTORS, b"").decode().split()]
    pairs = zip(ids, earlier.ids, strict=False)
    return earlier.aliases | {new: earlier.aliases.get(old, old) for new, old in pairs}


def first_of(call: str) -> str:
    """The step or the tool, for a later try, a pause before one, or an approval."""
    first, dot, _ = call.partition(".")
    if not dot:
        return call
    kind, _, rest = first.partition("_")
    return f"{STEP if kind in (STEP, SLEEP) else TOOL}_{rest}"


def is_success(end: Entry) -> bool:
    """The other effects are known only by their count, or belong to their own job."""
    if end.what != VALUE:
        return False
    if end.kind == EFFECT:
        return end.name == "run" and _EXITED_WELL.match(end.data) is not None
    return end.kind in (STEP, TOOL)


def value_of(end: Entry, content_type: str | None) -> Value:
    value = Value(end.data)
    if end.held is not None:
        value.is_text, value.streamed = end.held.startswith(b"t"), end.held[1:]
    if end.held is not None or end.wrote:
        value.spans, value.content_type = end.wrote, content_type
    return value
