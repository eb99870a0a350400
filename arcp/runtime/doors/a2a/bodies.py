"""A request's body, cut into a message's content and the small rest that the SDK parses.

The SDK would hold the loop up with large content, and would round its numbers.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct

from arcp.errors import InvalidRequest
from arcp.runtime.doors.visit import Visit
from arcp.wire.messages import ABSENT, NULL

QUESTION_ID, INBOX = "questionId", "inbox"  # These are keys of the metadata.

_MOST_PARTS = 64
_LARGEST_REST = 16 * 1024
_STAND_IN = [{"kind": "text", "text": "-"}]  # Both versions of the protocol take it.


class Malformed(InvalidRequest):
    """The body is not JSON."""


class Unversioned(InvalidRequest):
    """A request of version 1.0 lacks its header."""


class _OldFile(Struct, rename="camel"):
    data: Raw = msgspec.field(default=ABSENT, name="bytes")
    uri: str | None = None
    name: str | None = None
    mime_type: str | None = None


class _OldMarks(Struct):
    data_part_compat: bool = False  # Version 0.3 takes only objects, so the SDK wraps other data.


class Wrapped(Struct, forbid_unknown_fields=True):
    value: Raw


class _Part(Struct):
    """As either version spells it."""

    text: Raw = ABSENT
    data: Raw = ABSENT
    raw: Raw = ABSENT
    url: str | None = None
    filename: str | None = None
    mediaType: str | None = None
    media_type: str | None = None
    file: _OldFile | None = None
    metadata: _OldMarks | None = None


# A list would be built whole before its length was checked.
_Parts = msgspec.defstruct(
    "_Parts",
    [(f"part{index}", _Part, None) for index in range(_MOST_PARTS + 1)],
    array_like=True,
)


class _Message(Struct):
    parts: Raw = ABSENT


class _Request(Struct):
    message: _Message | None = None
    params: "_Request | None" = None


@dataclass
class File:
    base64: Raw
    name: str | None
    media_type: str | None


@dataclass
class Content:
    """A message's parts by kind. Each text and each data is JSON as the caller wrote it."""

    texts: list[Raw] = field(default_factory=list)
    data: list[Raw] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    has_url: bool = False


def split(visit: Visit, body: bytes) -> tuple[Any, Raw]:
    """The request without what the door ignores, and the parts of its message."""
    try:
        cut = visit.parts(body, _parts_in)
        request = msgspec.json.decode(cut.fields)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Malformed(f"the body is not JSON: {error}") from None
    except InvalidRequest as error:
        if isinstance(error.__context__, msgspec.DecodeError | ValueError):
            raise Malformed(error.message) from None
        raise
    parts = cut.value or Raw(_parts_in(cut.fields) or b"")
    params = request.get("params", request) if isinstance(request, dict) else None
    if isinstance(params, dict):
        outer = _marks(params)
        if isinstance(message := params.get("message"), dict):
            message["metadata"] = _marks(message) or outer
            if parts:
                message["parts"] = _STAND_IN
    return request, parts


def _marks(holder: dict[str, Any]) -> dict[str, Any]:
    found = holder.pop("metadata", None)
    return {k: found[k] for k in (QUESTION_ID, INBOX) if isinstance(found, dict) and k in found}


def check_version(request: Any, version: str | None, *, is_rpc: bool) -> None:
    """Name the usual mix-ups of the two versions, which the SDK's errors do not."""
    fields = request if isinstance(request, dict) else {}
    if is_rpc and not str(fields.get("method", ""))[:1].isupper():  # Those of 0.3 are lowercase.
        return
    if not version:
        raise Unversioned("this request of version 1.0 needs the header A2A-Version: 1.0")
    with suppress(KeyError, TypeError):
        if fields.get("params", fields)["message"]["role"] == "user":
            raise InvalidRequest('in version 1.0 the role is "ROLE_USER", not "user"')


def for_the_sdk(request: Any) -> bytes:
    if len(rest := msgspec.json.encode(request)) > _LARGEST_REST:
        raise InvalidRequest(
            f"apart from its parts and its metadata, a request takes at most {_LARGEST_REST} bytes"
        )
    return rest


def _parts_in(fields: bytes) -> bytes | None:
    try:
        request = msgspec.json.decode(fields, type=_Request)
    except msgspec.ValidationError:  # The SDK will say what is wrong.
        return None
    message = (request.params or request).message
    return bytes(message.parts) if message else None


def content_of(parts: Raw) -> Content:
    content = Content()
    try:
        *listed, one_more = msgspec.structs.astuple(msgspec.json.decode(parts, type=_Parts))
        if one_more is not None or listed[0] is None:
            raise InvalidRequest(f"a message takes 1 to {_MOST_PARTS} parts")
        for part in filter(None, listed):
            _add(content, part)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the message's parts: {error}") from None
    return content


def _add(content: Content, part: _Part) -> None:
    old = part.file or _OldFile()
    text, raw = _string(part.text, "text"), _string(part.raw or old.data, "file")
    has_url = part.url is not None or old.uri is not None
    others = bool(text) + bool(raw) + has_url
    has_data = bool(part.data) and not (others and part.data == NULL)
    if others + has_data != 1:
        raise InvalidRequest("each part of a message has one of text, data, raw and url")
    content.has_url |= has_url
    if text:
        content.texts.append(text)
    elif raw:
        media_type = part.mediaType or part.media_type or old.mime_type
        content.files.append(File(raw, part.filename or old.name, media_type))
    elif has_data and part.metadata and part.metadata.data_part_compat:
        content.data.append(msgspec.json.decode(part.data, type=Wrapped).value)
    elif has_data:
        content.data.append(part.data)


def _string(value: Raw, what: str) -> Raw:
    if not value or value == NULL:
        return ABSENT
    if memoryview(value)[0] != ord('"'):
        raise InvalidRequest(f"a part's {what} is a JSON string")
    return value
