"""The plain values that calls return."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from arcp.errors import ARCPError, InvalidRequest

Status = Literal[
    "pending", "running", "input_required", "success", "error", "cancelled", "timed_out"
]
LIVE: tuple[Status, ...] = ("pending", "running", "input_required")
TERMINAL: tuple[Status, ...] = ("success", "error", "cancelled", "timed_out")
WaitingFor = Literal["answer", "message", "timer", "child"]

NO_REASON = "cancelled by the caller"
ARTIFACT_SCHEME = "arcp://artifacts/"
_MAX_PRIORITY = 2**53 - 1  # JavaScript reads no larger integer exactly.


class AgentInfo(Struct, frozen=True, omit_defaults=True):
    """An agent that a runtime offers. The description, schemas and needs are its default version's.

    `needs` is the lease that the agent asks for, and a caller may pass it as `lease=`. A version
    that asks for another one is in `needs_by_version`.
    """

    name: str
    versions: list[str]
    default: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    needs: dict[str, list[str]] = {}
    needs_by_version: dict[str, dict[str, list[str]]] = {}


class JobInfo(Struct, frozen=True, kw_only=True):
    """A job at one moment. What a runtime does not report is `None` or empty.

    `budget` is what remains, `children` has job ids, and `questions` the `request_id` of each
    question that is open. `waiting_for` says what the job waits for. If that is a message,
    `message_schema` describes it.

    `spent` is the job's own spending by currency, without its children's. `approvers` has the names
    for each open question that names any. `start_at` is set for a job with a delayed start, and
    `rerun_of` for one that repeats another.
    """

    id: str
    agent: str
    status: Status
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: ARCPError | None = None
    lease: dict[str, list[str]] = {}
    expires_at: datetime | None = None
    budget: dict[str, Decimal] = {}
    principal: str | None = None
    parent_id: str | None = None
    trace_id: str | None = None
    attempt: int | None = None
    children: list[str] = []
    questions: list[str] = []
    waiting_for: WaitingFor | None = None
    message_schema: dict[str, Any] | None = None
    labels: dict[str, str] = {}
    spent: dict[str, Decimal] = {}
    approvers: dict[str, list[str]] = {}
    start_at: datetime | None = None
    rerun_of: str | None = None


class Usage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A row of `arcp.Session.usage`. What the rows are not grouped by is `None`.

    `jobs` counts those that were accepted, and `spent` is by currency. `agent` has no version, and
    `month` is the first day of one.
    """

    principal: str | None = None
    agent: str | None = None
    day: date | None = None
    month: date | None = None
    jobs: int = 0
    spent: dict[str, Decimal] = {}


class QuotaInfo(Struct, frozen=True, kw_only=True):
    """One currency of a principal's quota, in the day or the month that ends at `resets_at`."""

    period: Literal["day", "month"]
    currency: str
    limit: Decimal
    spent: Decimal
    resets_at: datetime


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    """A schedule, with its latest tick and its next.

    `last_job_id` is the latest job that it has started, and `last_job_status` is `None` once that
    has expired. `last_problem` says why the tick at `last_at` started none.
    """

    name: str
    agent: str
    principal: str
    cron: str
    timezone: str
    overlap: str
    next_at: datetime | None = None
    last_at: datetime | None = None
    last_job_id: str | None = None
    last_job_status: Status | None = None
    last_problem: str | None = None


class NodeInfo(Struct, frozen=True, kw_only=True):
    """One process of a runtime.

    `agents` has each `name@version` that it runs, `running` counts the slots that are taken, and
    `seen_at` is its latest heartbeat.
    """

    id: str
    host: str
    agents: list[str]
    running: int
    max_running: int
    sessions: int
    draining: bool
    started_at: datetime
    seen_at: datetime


class ArtifactRef(Struct, frozen=True):
    """Names stored bytes. Pass it in a job's input or return it in a result."""

    uri: str
    sha256: str | None = None
    size: int | None = None
    content_type: str = "application/octet-stream"


class Credential(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A key to an upstream service, issued for one job (§9.8.1). Its `repr` hides `value`."""

    id: str
    scheme: str
    value: str
    endpoint: str
    profile: str | None = None
    constraints: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Credential(id={self.id!r}, endpoint={self.endpoint!r}, value=<hidden>)"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("id", self.id), ("endpoint", self.endpoint)]


def checked_priority(priority: object) -> int:
    if isinstance(priority, bool) or not isinstance(priority, int):
        raise InvalidRequest(f"priority must be a whole number, not {priority!r}")
    if abs(priority) > _MAX_PRIORITY:
        raise InvalidRequest(f"priority must be from -{_MAX_PRIORITY} to {_MAX_PRIORITY}")
    return int(priority)


def artifact_ref(ref: object) -> ArtifactRef:
    """A reference from any form that it travels in: itself, its URI, its JSON or its event."""
    if isinstance(ref, ArtifactRef):
        return ref
    if isinstance(ref, str):
        return ArtifactRef(ref)
    if isinstance(ref, dict) and isinstance(ref.get("uri"), str):
        return ArtifactRef(ref["uri"], ref.get("sha256"))
    if isinstance(uri := getattr(ref, "uri", None), str):
        return ArtifactRef(uri, getattr(ref, "sha256", None))
    raise InvalidRequest(f"expected an ArtifactRef or its URI, not {type(ref).__name__}")


def artifact_id(ref: ArtifactRef) -> str:
    return ref.uri.rpartition("/")[2]
