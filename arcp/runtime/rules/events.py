"""The body of an agent's event, within what any peer can take."""

from contextlib import suppress
from typing import Any

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.piecewise import weighing
from arcp.typed.kinds import remembered
from arcp.wire.messages import ASSUMED_FRAME_SIZE

MAX_RECORD = ASSUMED_FRAME_SIZE - 8192  # With its envelope, it fits any peer's frame.

_LARGEST_SCHEMA = 64 * 1024

schema = remembered(typed.schema)  # Each replay of a question needs it again.


@remembered
def storable_schema(kind: Any) -> dict[str, Any] | None:
    """Only plain JSON of a modest size may go into a job's row."""
    with suppress(InvalidRequest, TypeError, ValueError, RuntimeError):
        if len(data := typed.encode(typed.schema(kind), "the schema")) <= _LARGEST_SCHEMA:
            plain: dict[str, Any] | None = typed.decode(data, Any, "the schema")
            return plain
    return None


def encode(fields: dict[str, Any]) -> bytes:
    body = typed.encode(fields, "the event")
    if len(body) > MAX_RECORD:
        raise too_large(body)
    return body


def require_room_for(value: Any) -> None:
    """Refuse millions of values without encoding them. Each takes two bytes at least."""
    if weighing.weigh([value], most := MAX_RECORD // 2) > most:
        raise InvalidRequest(f"an event takes at most {MAX_RECORD} bytes; use an artifact")


def too_large(body: bytes) -> InvalidRequest:
    return InvalidRequest(
        f"an event takes at most {MAX_RECORD} bytes, not {len(body)}; use an artifact"
    )
