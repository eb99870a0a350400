"""The kind and body of an agent's event, within what any peer can take."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.piecewise import weighing
from arcp.typed import masking
from arcp.typed.kinds import remembered
from arcp.wire.bounds import depth_of, nests_beyond, pieces_of
from arcp.wire.decoding import UNREADABLE, describe
from arcp.wire.features import VENDOR
from arcp.wire.messages import ASSUMED_FRAME_SIZE

MAX_RECORD = ASSUMED_FRAME_SIZE - 8192  # With its envelope, it fits any peer's frame.

_LARGEST_SCHEMA = 64 * 1024
_LARGEST_SHOWN = 16 * 1024
_ANY_VENDOR = "x-vendor."
_LONGEST_KIND = 256
_DEEPEST_BODY = 64  # Common JSON parsers give up at 100 levels, and the envelope adds some.

schema = remembered(typed.schema)  # Each replay of a question needs it again.


@remembered
def storable_schema(kind: Any) -> dict[str, Any] | None:
    """Only plain JSON of a modest size may go into a job's row."""
    with suppress(InvalidRequest, TypeError, ValueError, RuntimeError):
        if len(data := typed.encode(typed.schema(kind), "the schema")) <= _LARGEST_SCHEMA:
            plain: dict[str, Any] | None = typed.decode(data, Any, "the schema")
            return plain
    return None


def encode(fields: object, redact: Callable[[bytes], bytes]) -> bytes:
    body = redact(typed.encode(fields, "the event"))  # A mask may be longer than its key.
    if len(body) > MAX_RECORD:
        raise too_large(body)
    return body


def shown_value(data: bytes, kind: Any) -> Any:
    """What the log shows of the JSON that a caller has sent for a `kind`."""
    if len(data) > _LARGEST_SHOWN:
        return {"omitted": f"{len(data)} bytes"}
    try:
        if nests_beyond(data, _DEEPEST_BODY):
            return {"omitted": "it is nested too deeply"}
        msgspec.json.decode(data)  # A type that skips a field does not find what is wrong there.
        one_line = msgspec.json.format(data, indent=-1)
    except UNREADABLE:
        return {"omitted": "it is not plain JSON"}
    return msgspec.Raw(masking.masked(one_line, masking.schema_if_secret(kind)))


def vendor_kind(kind: object) -> bytes:
    """The kind as it stands between its quotes in JSON."""
    if not isinstance(kind, str) or not kind.startswith(_ANY_VENDOR) or kind == _ANY_VENDOR:
        raise InvalidRequest(
            f"emit takes a kind like 'x-vendor.acme.found', not {kind!r:.80}; "
            "the standard kinds have calls of their own, such as ctx.log"
        )
    if f"{kind.lower()}.".startswith(VENDOR):
        raise InvalidRequest(
            f"the kinds under {VENDOR} are the runtime's own; use a name of yours, "
            "like 'x-vendor.acme.found'"
        )
    if len(kind) > _LONGEST_KIND or not kind.isprintable():
        raise InvalidRequest(f"an event's kind has at most {_LONGEST_KIND} printable characters")
    return msgspec.json.encode(str.__str__(kind))[1:-1]


def vendor_body(body: object, redact: Callable[[bytes], bytes]) -> msgspec.Raw:
    """A JSON object, since some peers take nothing else. It is checked as they will get it."""
    require_room_for(body)
    data = encode({} if body is None else body, redact).strip()
    if not data.startswith(b"{"):
        raise InvalidRequest(
            f"an event's body is a JSON object, not a {type(body).__name__}; "
            'put the value in a dict, like {"value": ...}'
        )
    may_be_deep = data.count(b"[") + data.count(b"{") > _DEEPEST_BODY
    if may_be_deep and depth_of(b"".join(pieces_of(data)[::2])) > _DEEPEST_BODY:
        raise InvalidRequest(
            f"an event's body nests at most {_DEEPEST_BODY} levels deep; use an artifact"
        )
    try:  # A `msgspec.Raw` in it may hold anything.
        data.decode()
        return msgspec.json.decode(data, type=msgspec.Raw)
    except UNREADABLE as error:
        raise InvalidRequest(f"the event's body is not JSON: {describe(error)}") from None


def require_room_for(value: Any) -> None:
    """Refuse millions of values without encoding them. Each takes two bytes at least."""
    if weighing.weigh([value], most := MAX_RECORD // 2) > most:
        raise InvalidRequest(f"an event takes at most {MAX_RECORD} bytes; use an artifact")


def too_large(body: bytes) -> InvalidRequest:
    return InvalidRequest(
        f"an event takes at most {MAX_RECORD} bytes, not {len(body)}; use an artifact"
    )
