"""The caps that keep one caller from exhausting a runtime."""

from dataclasses import dataclass, fields

from arcp.errors import InvalidRequest
from arcp.wire.bounds import Bounds

_MIB, _GIB = 1024**2, 1024**3


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The caps that `Runtime(limits=...)` takes. A refusal names the limit that caused it.

    Each is a positive number: sizes are bytes and times are seconds. Anything else raises
    `InvalidRequest`. The manual's page on limits says what each one caps.
    """

    frame_size: int = 64 * _MIB
    hello_size: int = 128 * 1024  # This caps a frame from a caller who is not known yet.
    input_size: int = 32 * _MIB
    depth: int = 200  # An input's arrays and objects may nest this deep.
    id_size: int = 256  # An envelope's id may take this much, as JSON.
    field_length: int = 1024  # Any other id, name or short text may have this many characters.
    field_items: int = 20_000  # A frame may have this many keys and list items outside its value.
    fields_size: int = 1024**2  # A frame may take this much, less its input or other value.
    result_size: int = 16 * _GIB
    artifact_size: int = 16 * _GIB
    step_size: int = 512 * _MIB
    model_request_size: int = 32 * _MIB
    model_response_size: int = 64 * _MIB
    run_output_size: int = 1024**2  # `ctx.run` keeps this much of each of stdout and stderr.
    inbox_messages: int = 1000  # A job may have this many that it has not received.
    inbox_size: int = 64 * _MIB
    open_questions: int = 1000  # A job may have this many at once.
    sessions: int = 20_000  # Each principal may have this many on each node.
    queued_jobs: int = 100_000  # This counts for each principal.
    stored_bytes: int = 100 * _GIB  # This counts for each principal.
    held_bytes: int = 2 * _GIB  # Each principal's live jobs may keep this much memory on each node.
    delegation_depth: int = 8
    unacknowledged_spans: int = 50_000  # A session can replay this many runs of events.
    unsent_size: int = 32 * _MIB  # A principal's links may hold this much of jobs' frames.
    tombstones: int = 100_000
    buffered_bytes: int = 32 * _MIB  # A principal's links may hold this in requests and replies.
    handshakes: int = 1024  # Each door may have this many links of callers not known yet.
    handshake_timeout: float = 10.0
    credential_timeout: float = 15.0
    credential_lifetime: float = 30 * 86400.0  # In memory, this ends a key that nothing else does.
    cancel_grace: float = 5.0  # A cancelled agent may take this long to stop.
    hook_timeout: float = 30.0  # A call of a hook counts as failed after this long.
    hook_grace: float = 3.0  # A drain, and then a stop, each wait this long for hooks' calls.
    hook_patience: float = 3 * 86400.0  # Calls are given up after failing, or waiting, this long.

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise InvalidRequest(f"the limit {field.name} must be a number, not {value!r}")
            if not value > 0:
                raise InvalidRequest(f"the limit {field.name} must be positive, not {value!r}")


def bounds_of(limits: Limits) -> Bounds:
    return Bounds(
        id_size=limits.id_size,
        field_length=limits.field_length,
        field_items=limits.field_items,
        fields_size=limits.fields_size,
        depth=limits.depth,
    )
