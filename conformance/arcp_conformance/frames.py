"""Frames as plain JSON: building them, and reading them without trusting their shape."""

import builtins
import json
import secrets
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from arcp_conformance.check import Failure, require, same, show

T = TypeVar("T")
Json = dict[str, Any]

FEATURES = (
    "heartbeat",
    "ack",
    "list_jobs",
    "subscribe",
    "lease_expires_at",
    "cost.budget",
    "model.use",
    "provisioned_credentials",
    "progress",
    "result_chunk",
    "agent_versions",
)
TERMINAL = ("job.result", "job.error")
SEQUENCED = ("job.event", *TERMINAL)

_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_JSON_NAMES = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}


def ulid() -> str:
    number = time.time_ns() // 1_000_000 << 80 | secrets.randbits(80)
    return "".join(_CROCKFORD[number >> shift & 31] for shift in range(125, -1, -5))


def timestamp(seconds_from_now: float = 0) -> str:
    moment = datetime.now(UTC) + timedelta(seconds=seconds_from_now)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise Failure("an ISO 8601 time", show(text)) from None


def present(**fields: Any) -> Json:
    """The fields that have a value: some peers refuse a null."""
    return {name: value for name, value in fields.items() if value is not None}


class Frame:
    """One received message. Text that is no JSON object is a frame without fields."""

    def __init__(self, raw: str | bytes) -> None:
        self.raw = raw
        try:
            decoded = json.loads(raw)
        except (ValueError, RecursionError):
            decoded = None
        self.data: Json = decoded if isinstance(decoded, dict) else {}

    def __str__(self) -> str:
        code = self.get("payload.code")
        if code is None:
            return self.type or f"the frame {self.raw[:80]!r}"
        return f"{self.type} {code} {show(self.get('payload.message'), 120)}"

    @property
    def type(self) -> str:
        return str(self.data.get("type", ""))

    @property
    def job_id(self) -> Any:
        return self.get("job_id") or self.get("payload.job_id")

    @property
    def kind(self) -> Any:
        return self.get("payload.kind") if self.type == "job.event" else None

    def get(self, path: str) -> Any:
        """The value at a dotted path, or None."""
        value: Any = self.data
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def need(self, path: str, json_type: builtins.type[T]) -> T:
        """The value at a dotted path, which has to be of that type."""
        value = self.get(path)
        if not isinstance(value, json_type) or isinstance(value, bool) != (json_type is bool):
            name = _JSON_NAMES[json_type]
            raise Failure(f"{path} of {self.type or 'a frame'} to be a JSON {name}", show(value))
        return value

    def has(self, path: str, expected: object) -> None:
        same(f"{path} of {self.type}", self.get(path), expected)

    def is_a(self, *types: str) -> "Frame":
        require(self.type in types, " or ".join(types), str(self))
        return self


def require_envelopes(frames: Iterable[Frame], session_id: str) -> None:
    """v1.0 §5.1, which binds both roles alike."""
    seen: set[str] = set()
    for frame in frames:
        require(frame.data, "every frame to be one JSON object", str(frame))
        require(isinstance(frame.raw, str), "UTF-8 text frames", f"a binary {frame.type}")
        for name in ("arcp", "id", "type"):
            frame.need(name, str)
        frame.need("payload", dict)
        require(frame.data["id"] not in seen, "a fresh id on each frame", frame.data["id"])
        seen.add(frame.data["id"])
        if frame.type not in ("session.hello", "session.welcome"):
            frame.has("session_id", session_id)
        if frame.type in SEQUENCED:
            frame.need("job_id", str)
            number = frame.need("event_seq", int)
            require(abs(number) < 2**63, "event_seq to fit in 64 signed bits", number)
