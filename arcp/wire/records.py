"""Entries of a job's log: a tag byte, then the v1.1 payload, encoded once for every reader.

This is a stored format: tags and payloads may be added, never changed.
"""

from typing import Any

import msgspec

from arcp.values import Status
from arcp.wire.messages import Failure, JobEnd, JobEvent

EVENT = ord("e")
PROGRESS = ord("p")
CHUNK = ord("c")
DELEGATE = ord("d")
ROTATION = ord("k")  # a credential's rotation; its value is added for the submitter alone
TEXT = ord("t")  # what an agent says; a peer without the conversation feature gets a thought
REWIND = ord("w")
TOLD = ord("a")  # an answer or a message, whose value not every watcher may see
RESULT = ord("r")
ERROR = ord("f")
TERMINAL = (RESULT, ERROR)
SPOKEN = (TEXT, REWIND)

TEXT_KIND = "x-vendor.arcp.text"
# It stands in for a record that a caller may not see. It is never stored.
HIDDEN_KIND = "x-vendor.arcp.hidden"
HIDDEN = b'%c{"kind":"%b","body":{}}' % (EVENT, HIDDEN_KIND.encode())
# These are phases of status events.
INPUT_REQUIRED = "input_required"
INPUT_WITHDRAWN = "input_withdrawn"
INPUT_ANSWERED = "input_answered"
MESSAGE_RECEIVED = "message_received"
CANCELLED = "cancelled"
REWOUND = "rewind"
CREDENTIAL_ROTATED = "credential_rotated"

# The id of a result that is one JSON value in chunks, and may be joined for a peer, starts so.
JOINABLE = "res_value"
_JOINABLE_FIELD = f'"result_id":"{JOINABLE}_'.encode()
_STREAMED_END = b'r{"final_status":"success","result_id":'

_encode = msgspec.json.encode
_decode_event = msgspec.json.Decoder(JobEvent).decode
_decode_end = msgspec.json.Decoder(JobEnd).decode


def event(tag: int, kind: bytes, stamp: bytes, body: bytes) -> bytes:
    return b'%c{"kind":"%b","ts":"%b","body":%b}' % (tag, kind, stamp, body)


def chunk(
    stamp: bytes, result_id: str, index: int, data: str | bytes | bytearray | memoryview, more: bool
) -> bytes:
    body = {
        "result_id": result_id,
        "chunk_seq": index,
        "encoding": "utf8" if isinstance(data, str) else "base64",
        "more": more,
        "data": data,
    }
    return event(CHUNK, b"result_chunk", stamp, _encode(body))


def default_type(*, is_text: bool) -> str:
    """That of a streamed result whose agent has named none."""
    return "text/plain; charset=utf-8" if is_text else "application/octet-stream"


def inline_result(stamp: bytes, value: bytes) -> bytes:
    return b'r{"final_status":"success","completed_at":"%b","result":%b}' % (stamp, value)


def streamed_result(stamp: bytes, result_id: str, size: int, content_type: str) -> bytes:
    return b"r" + _encode(
        JobEnd(
            final_status="success",
            result_id=result_id,
            result_size=size,
            content_type=content_type,
            completed_at=stamp.decode(),
        )
    )


def error(stamp: bytes, status: Status, failure: Failure) -> bytes:
    return b"f" + _encode(
        JobEnd(
            final_status=status,
            code=failure.code,
            message=failure.message,
            retryable=failure.retryable,
            details=failure.details,
            completed_at=stamp.decode(),
        )
    )


def is_joinable(record: bytes) -> bool:
    """Whether it is a chunk of such a result, or its end."""
    streamed = record[0] == CHUNK or record.startswith(_STREAMED_END)
    return streamed and record.find(_JOINABLE_FIELD, 0, 128) >= 0


def read_event(record: bytes) -> JobEvent:
    return _decode_event(memoryview(record)[1:])


def read_end(record: bytes) -> JobEnd:
    return _decode_end(memoryview(record)[1:])


def read_body(record: bytes) -> dict[str, Any]:
    return dict(msgspec.json.decode(read_event(record).body))


def in_standard_form(record: bytes) -> bytes:
    """A `TEXT` as a thought, or a `REWIND` as a plain status."""
    found, body = read_event(record), read_body(record)
    if record[0] == TEXT:
        found.kind, body = "thought", {"text": body["text"]}
    else:
        del body["keep"]  # It counts text, which such a peer cannot tell from other thoughts.
    found.body = msgspec.Raw(_encode(body))
    return b"%c%b" % (EVENT, _encode(found))


def with_body(record: bytes, body: dict[str, Any]) -> bytes:
    found = read_event(record)
    found.body = msgspec.Raw(_encode(body))
    return record[:1] + _encode(found)
