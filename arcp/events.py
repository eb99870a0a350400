"""What a job reports while it runs (§8.2). Each event has `kind` and its time, `ts`."""

from datetime import datetime
from typing import Any, ClassVar

from msgspec import Struct

__all__ = [
    "Answered",
    "ArtifactRef",
    "Delegate",
    "Event",
    "InputRequired",
    "Log",
    "Metric",
    "Progress",
    "Received",
    "ResultChunk",
    "Rewind",
    "Status",
    "Text",
    "Thought",
    "ToolCall",
    "ToolResult",
    "Unknown",
    "Withdrawn",
]


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    ts: datetime | None = None


class Log(_Event, frozen=True):
    """A line of the job's log. `level` is a word such as `debug`, `info`, `warn` or `error`."""

    kind: ClassVar[str] = "log"
    level: str
    message: str


class Thought(_Event, frozen=True):
    """A piece of the agent's reasoning."""

    kind: ClassVar[str] = "thought"
    text: str


class ToolCall(_Event, frozen=True):
    """The job called a tool or used its lease. A `ToolResult` with this `call_id` follows."""

    kind: ClassVar[str] = "tool_call"
    tool: str
    call_id: str
    args: Any = None


class ToolResult(_Event, frozen=True):
    """How a `ToolCall` ended; `error` has `code`, `message` and `retryable`."""

    kind: ClassVar[str] = "tool_result"
    call_id: str
    result: Any = None
    error: Any = None


class Status(_Event, frozen=True):
    """The job has entered a phase: one that its agent names, or the runtime's `retrying`."""

    kind: ClassVar[str] = "status"
    phase: str
    message: str | None = None


class Metric(_Event, frozen=True):
    """A measurement. One named `cost.*` is charged to the budget whose currency is `unit`.

    `cost.budget.remaining` is the exception: it reports what is left.
    """

    kind: ClassVar[str] = "metric"
    name: str
    value: int | float
    unit: str | None = None
    dimensions: dict[str, Any] | None = None


class ArtifactRef(_Event, frozen=True):
    """The job stored an artifact. Pass this event to `fetch_artifact`."""

    kind: ClassVar[str] = "artifact_ref"
    uri: str
    content_type: str
    byte_size: int | None = None
    sha256: str | None = None
    name: str | None = None


class Delegate(_Event, frozen=True):
    """The job started a child; watch it with `session.subscribe(child_job_id)`."""

    kind: ClassVar[str] = "delegate"
    agent: str
    delegate_id: str | None = None
    child_job_id: str | None = None
    input: Any = None
    lease_request: dict[str, list[str]] | None = None


class Progress(_Event, frozen=True):
    """How far the job has come. `total` is `None` if the agent does not know it."""

    kind: ClassVar[str] = "progress"
    current: int | float
    total: int | float | None = None
    units: str | None = None
    message: str | None = None


class ResultChunk(_Event, frozen=True):
    """A piece of a streamed result. `data` is decoded; `encoding` says how it travelled."""

    kind: ClassVar[str] = "result_chunk"
    result_id: str
    chunk_seq: int
    data: bytes
    encoding: str
    more: bool


class InputRequired(_Event, frozen=True):
    """The job waits for `job.answer(request_id, value)`; `schema` describes the value.

    If it has `approvers`, only those principals may answer.
    """

    kind: ClassVar[str] = "input_required"
    request_id: str
    prompt: str
    schema: dict[str, Any] | None = None
    approvers: list[str] | None = None


class Answered(_Event, frozen=True):
    """The principal `by` has answered the `InputRequired` with this `request_id`.

    Only the job's owner, a policy's `inspect` and `by` itself get the `value`, with its secrets
    masked. For the rest it is `None`.
    """

    kind: ClassVar[str] = "input_answered"
    request_id: str
    value: Any = None
    by: str | None = None


class Received(_Event, frozen=True):
    """The agent has taken a message. Only the owner and a policy's `inspect` get its `value`."""

    kind: ClassVar[str] = "message_received"
    value: Any = None


class Withdrawn(_Event, frozen=True):
    """The job no longer asks the `InputRequired` with this `request_id`, and takes no answer."""

    kind: ClassVar[str] = "input_withdrawn"
    request_id: str


class Text(_Event, frozen=True):
    """A piece of what the agent says to a person. Join the pieces with nothing between them."""

    kind: ClassVar[str] = "text"
    text: str


class Rewind(_Event, frozen=True):
    """Of all the `Text` so far, only the first `keep` characters stand: `said = said[:keep]`."""

    kind: ClassVar[str] = "rewind"
    keep: int


class Unknown(_Event, frozen=True):
    """A vendor's event, as from `ctx.emit`, with its `body` as plain JSON values.

    It also stands for a kind that this version does not know, or a body that does not fit its kind.
    """

    kind: str
    body: Any


Event = (
    Log
    | Thought
    | ToolCall
    | ToolResult
    | Status
    | Metric
    | ArtifactRef
    | Delegate
    | Progress
    | ResultChunk
    | InputRequired
    | Answered
    | Withdrawn
    | Received
    | Text
    | Rewind
    | Unknown
)
"""Any event, as `arcp.Job.events` gives them."""
