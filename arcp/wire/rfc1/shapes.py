"""The dialect's payloads. Each writes what the Rust SDK requires, and little that it lacks."""

from typing import Any, Literal

from msgspec import Raw, Struct, field

from arcp.wire.messages import ABSENT, Auth, Count, Name


class Shape(Struct, omit_defaults=True):
    pass


class Reason(Shape):
    reason: str | None = None


class Error(Shape):
    code: str
    message: str
    retryable: bool | None = None  # not in a nack
    details: Any = None


# Sessions


class Identity(Shape):
    kind: str
    version: str


class Open(Shape):
    auth: Auth
    client: Identity | None = None
    capabilities: dict[str, Any] = field(default_factory=dict)


class SessionAccepted(Shape):
    session_id: str
    runtime: Identity | None = None
    capabilities: dict[str, Any] | None = None
    resume_token: str | None = None


class Resume(Shape):
    resume_token: str
    last_event_seq: Count


class Resumed(Shape):
    session_id: str
    resume_token: str
    replayed_from: int
    replayed: bool


# Jobs


class Invoke(Shape):
    tool: str
    arguments: Raw = ABSENT
    cost_budget: list[str] | None = None
    lease_request: dict[str, Any] | None = None


class JobAccepted(Shape):
    job_id: str
    lease: dict[str, Any] | None = None
    credentials: list[dict[str, Any]] | None = None


class Started(Shape):
    description: str | None = None


class Log(Shape):
    level: Literal["trace", "debug", "info", "warn", "error", "critical"]
    message: str


class Progress(Shape):
    current: int | float
    total: int | float | None = None
    units: str | None = None
    message: str | None = None


class Metric(Shape):
    name: str
    value: int | float
    unit: str
    dims: Any = None


class Emit(Shape):
    name: str
    data: Raw = ABSENT


class Artifact(Shape):
    artifact_id: str
    uri: str
    media_type: str
    size: int
    sha256: str | None = None


class Completed(Shape):
    value: Raw = ABSENT
    result_ref: Artifact | None = None
    result_id: str | None = None
    result_size: int | None = None
    summary: str | None = None
    result: Raw = ABSENT  # Swift and Kotlin have this name for `value`. Rust ignores it.


class Cancel(Shape):
    target: str
    target_id: Name
    reason: str | None = None


class CancelRefused(Shape):
    target_id: str
    reason: str


class ListFilter(Shape):
    status: list[str] | None = None
    agent: Name | None = None
    created_after: str | None = None
    created_before: str | None = None


class ListJobs(Shape):
    filter: ListFilter | None = None
    limit: Count | None = None
    cursor: Name | None = None


class ListEntry(Shape):
    job_id: str
    agent: str
    status: str
    created_at: str | None
    last_event_seq: int
    parent_job_id: str | None = None
    trace_id: str | None = None


class Jobs(Shape):
    request_id: str | None
    jobs: list[ListEntry]
    next_cursor: str | None = None


# Subscriptions


class JobSubscribe(Shape):
    job_id: Name
    history: bool = False
    from_event_seq: Count | None = None


class JobSubscribed(Shape):
    job_id: str
    current_status: str
    agent: str
    subscribed_from: int
    replayed: bool = False
    parent_job_id: str | None = None
    trace_id: str | None = None


class Filter(Shape):
    session_id: frozenset[str] = frozenset()
    trace_id: frozenset[str] = frozenset()
    job_id: frozenset[str] = frozenset()
    stream_id: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    min_priority: Literal["low", "normal", "high", "critical"] = "low"


class Subscribe(Shape):
    filter: Filter = field(default_factory=Filter)
    since: dict[str, Any] | None = None


class Subscription(Shape):
    subscription_id: str


# Artifacts


class ArtifactPut(Shape):
    media_type: Name
    data: bytes
    sha256: str | None = None
    retain_seconds: Count | None = None


class ArtifactRef(Shape):
    artifact: Artifact | None = None  # the TypeScript SDK has its fields in the payload itself


class ArtifactId(Shape):
    artifact_id: Name
