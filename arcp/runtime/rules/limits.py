"""The caps that keep one caller from exhausting a runtime."""

from dataclasses import dataclass, fields

from arcp.errors import InvalidRequest

_MIB, _GIB = 1024**2, 1024**3


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The caps that `Runtime(limits=...)` takes. A refusal names the limit that caused it.

    Sizes are bytes and times are seconds. A value that is not positive raises `InvalidRequest`.
    """

    frame_size: int = 64 * _MIB
    input_size: int = 32 * _MIB
    depth: int = 200  # of nested arrays and objects in an input
    result_size: int = 16 * _GIB
    artifact_size: int = 16 * _GIB
    sessions: int = 20_000  # connected to one node, for each principal
    queued_jobs: int = 100_000  # for each principal
    stored_bytes: int = 100 * _GIB  # for each principal
    delegation_depth: int = 8
    unacknowledged_spans: int = 50_000  # runs of one job's events that a session can replay
    tombstones: int = 100_000
    handshake_timeout: float = 10.0
    credential_timeout: float = 15.0
    cancel_grace: float = 5.0  # how long a cancelled agent may take to stop

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
                raise InvalidRequest(f"the limit {field.name} must be positive, not {value!r}")
