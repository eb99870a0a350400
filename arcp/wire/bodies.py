"""Event bodies to typed events, in the spellings that the official SDKs use too."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import force_setattr

from arcp import events
from arcp.wire.messages import JobEvent
from arcp.wire.records import (
    INPUT_ANSWERED,
    INPUT_REQUIRED,
    INPUT_WITHDRAWN,
    MESSAGE_RECEIVED,
    REWOUND,
    TEXT_KIND,
)

_Reader = Callable[[Raw], events.Event]


def to_event(message: JobEvent) -> events.Event:
    """Never raises: what cannot be typed arrives as `Unknown`."""
    try:
        event = _READERS[message.kind](message.body)
    except (KeyError, ValueError, msgspec.DecodeError, RecursionError):
        event = events.Unknown(message.kind, _anything(message.body))
    force_setattr(event, "ts", message.ts)
    return event


def _anything(body: Raw) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def _spelled(kind: type[events.Event], **other_names: tuple[str, ...]) -> _Reader:
    def read(body: Raw) -> events.Event:
        fields = _decode_object(body)
        for name, others in other_names.items():
            for other in others:
                if other in fields:
                    fields.setdefault(name, fields[other])
        return msgspec.convert(fields, kind, strict=False)

    return read


def _read_status(body: Raw) -> events.Event:
    fields = _decode_object(body)
    phase = fields.get("phase")
    if phase == INPUT_REQUIRED and "request_id" in fields:
        return msgspec.convert({"prompt": fields.get("message"), **fields}, events.InputRequired)
    if phase == INPUT_WITHDRAWN and "request_id" in fields:
        return msgspec.convert(fields, events.Withdrawn)
    if phase == INPUT_ANSWERED and "request_id" in fields:
        return msgspec.convert(fields, events.Answered)
    if phase == MESSAGE_RECEIVED and "message_id" in fields:
        return msgspec.convert(fields, events.Received)
    if phase == REWOUND and "keep" in fields:
        return msgspec.convert(fields, events.Rewind)
    return msgspec.convert(fields, events.Status)


class _Chunk(Struct, tag_field="encoding"):
    result_id: str
    chunk_seq: int
    more: bool


class _TextChunk(_Chunk, tag="utf8"):
    data: str


class _BinaryChunk(_Chunk, tag="base64"):
    data: bytes  # decoded by msgspec, twice as fast as by the base64 module


_decode_chunk = msgspec.json.Decoder(_TextChunk | _BinaryChunk, strict=False).decode


def _read_chunk(body: Raw) -> events.Event:
    chunk = _decode_chunk(body)
    data = chunk.data
    data, encoding = (data.encode(), "utf8") if isinstance(data, str) else (data, "base64")
    return events.ResultChunk(chunk.result_id, chunk.chunk_seq, data, encoding, chunk.more)


_READERS: dict[str, _Reader] = {
    "log": msgspec.json.Decoder(events.Log).decode,
    "thought": msgspec.json.Decoder(events.Thought).decode,
    TEXT_KIND: msgspec.json.Decoder(events.Text).decode,
    "progress": msgspec.json.Decoder(events.Progress).decode,
    "status": _read_status,
    "result_chunk": _read_chunk,
    "delegate": _spelled(events.Delegate),
    "metric": _spelled(events.Metric, dimensions=("dims", "attributes")),
    "tool_call": _spelled(
        events.ToolCall, tool=("name",), args=("arguments",), call_id=("tool_call_id",)
    ),
    "tool_result": _spelled(events.ToolResult, call_id=("tool_call_id",), result=("output",)),
    "artifact_ref": _spelled(
        events.ArtifactRef, content_type=("media_type",), byte_size=("size_bytes",)
    ),
}
