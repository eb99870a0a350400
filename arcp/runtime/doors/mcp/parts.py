"""A value in parts, for a reply that must be one server-sent event."""

import codecs

from mcp import types
from pydantic import BaseModel

from arcp.errors import InvalidRequest
from arcp.runtime.doors.mcp.results import Value

NEXT = "arcp/next"
OFFSET = "?offset="

_LARGEST_EVENT = 1_000_000  # The official Python client drops a stream at an event over 1 MiB.
_PART = 640 * 1024
_PART_OF_CONTROLS = _LARGEST_EVENT // len(r"\u0000") - 1024


def fit_an_event(*models: BaseModel) -> bool:
    return sum(len(one.model_dump_json().encode()) for one in models) <= _LARGEST_EVENT


def needed_for(uri: str, what: str) -> InvalidRequest:
    return InvalidRequest(
        f"{what} is too large for one reply; read it in parts from the resource {uri}{OFFSET}0"
    )


def part(
    value: Value, uri: str, offset: int
) -> list[types.TextResourceContents | types.BlobResourceContents]:
    """Text is cut between characters. A second content names the next part, if there is one."""
    is_text = value.text is not None
    for size in (_PART, _PART_OF_CONTROLS):
        data = value.data[offset : offset + size]
        if is_text:
            decoder = codecs.getincrementaldecoder("utf-8")("ignore")
            decoder.decode(data)
            data = data[: len(data) - len(decoder.getstate()[0])]
        content = Value(data, value.content_type).as_resource(f"{uri}{OFFSET}{offset}")
        if fit_an_event(content):
            break
    if (end := offset + len(data)) >= len(value.data):
        return [content]
    following = f"{uri}{OFFSET}{end}"
    content.meta = {NEXT: following}
    return [content, types.TextResourceContents(uri=following, text=f"Next part: {following}")]
