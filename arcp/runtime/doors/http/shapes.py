"""The JSON that the door reads and writes. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct, field

from arcp.values import AgentInfo, JobInfo, Status
from arcp.wire.messages import Count

Name = Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # Any language must be able to read its pattern.
Seconds = Annotated[float, Meta(ge=0, description="Seconds")]
Positive = Annotated[float, Meta(gt=0, description="Seconds")]
Time = Annotated[
    str,
    Meta(examples=["2040-01-31T12:00:00Z"], extra_json_schema={"format": "date-time"}),
]


class Given(Struct, forbid_unknown_fields=True):
    """A misspelt field is refused, since the request would do something else without it."""


class Submit(Given):
    """A job to start. The options are those of the Python client's `submit`."""

    agent: str
    input: Raw = field(default_factory=Raw)
    lease: dict[str, list[str] | str] | None = None
    budget: Annotated[str, Meta(examples=["USD:5"])] | list[str] | dict[str, str | float] | None = (
        None
    )
    expires_in: Positive | None = None
    expires_at: Time | None = None
    max_runtime: Positive | None = None
    idempotency_key: Name | None = None
    ttl: Seconds | None = None
    trace_id: str | None = None
    priority: int | None = None
    labels: dict[str, str] | None = None
    start_at: Time | None = None
    delay: Seconds | None = None


class Rerun(Given):
    """With `keep_steps`, a durable job takes the values of the steps that had succeeded."""

    keep_steps: bool = False


class Cancel(Given):
    """The reason becomes the message of the job's error."""

    reason: str | None = None


class Answer(Given):
    """The value must fit the `schema` of the question with that `request_id`."""

    request_id: Name
    value: Raw


class Send(Given):
    """A message for the job's inbox."""

    value: Raw


class NoQuery(Given):
    pass


class JobsQuery(Given):
    status: Annotated[list[Status], Meta(description="Any of these")] = []
    agent: Name | None = None
    created_after: Time | None = None
    label: Annotated[list[str], Meta(description="KEY=VALUE; a job must have all")] = []
    principal: Annotated[Name, Meta(description="The jobs' owner")] | None = None
    roots: Annotated[bool, Meta(description="Leave out children")] = False
    answerable: Annotated[bool, Meta(description="Only jobs with a question for you")] = False
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    cursor: Annotated[Name, Meta(description="The `next_cursor` of the page before")] | None = None


class ResultQuery(Given):
    timeout: Annotated[float, Meta(ge=0, le=86400, description="Seconds until a 202")] | None = None


class EventsQuery(Given):
    after: Annotated[Count, Meta(description="An event's id; `Last-Event-ID` goes first")] = 0


class UploadQuery(Given):
    name: Annotated[str, Meta(description="A plain file name")] | None = None
    ttl: Positive | None = None
    sha256: Annotated[str, Meta(description="The upload is refused unless it matches")] | None = (
        None
    )


class Jobs(Struct):
    """Newest first. There are more for as long as there is a `next_cursor`."""

    jobs: list[JobInfo]
    next_cursor: str | None


class Agents(Struct):
    """Those that you may run."""

    agents: list[AgentInfo]


class Question(Struct):
    """A question that is open. If it has `approvers`, only they may answer."""

    request_id: str
    prompt: str
    schema: dict[str, Any] | None
    approvers: list[str] | None
    answerable: bool


class Questions(Struct):
    """Newest first."""

    questions: list[Question]


class Error(Struct):
    """`retryable` says whether the same request may succeed later."""

    code: str
    message: str
    retryable: bool
    details: dict[str, Any]
    job_id: str | None


class Problem(Error):
    """An error by RFC 9457. `detail` repeats `message`."""

    type: Literal["about:blank"]
    title: str
    status: int
    detail: str


class End(Struct, omit_defaults=True):
    """A job's last event. A streamed result has a `content_type` and a `size`, and no `result`."""

    kind: Literal["end"]
    ts: str | None
    status: Status
    result: Any = UNSET
    content_type: str | None = None
    size: int | None = None
    error: Error | None = None
