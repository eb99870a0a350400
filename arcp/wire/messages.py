"""The one set of messages that the client and the runtime see, in the shape of v1.1 payloads.

Fields beyond the specification are marked with the feature that they belong to.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from arcp.values import Credential

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(pattern=r"^[^\x00]*+$")]  # `bounds` limits its length.
ABSENT = Raw(b"")
NULL = Raw(b"null")

ASSUMED_FRAME_SIZE = 1024 * 1024  # of a peer that names no limit
# Above this, a result sent under two names would not fit such a frame.
MAX_REPEATED_RESULT = ASSUMED_FRAME_SIZE // 2 - 4096


class Message(Struct, omit_defaults=True):
    pass


class Frame(Struct, omit_defaults=True, gc=False):
    """An envelope. A codec's `decode` fills `message` from `payload`, unless it is ignored.

    In the runtime, the `payload` of a large frame is all of it, since the message keeps that alive.
    """

    type: str
    arcp: str | None = None
    id: str | None = None
    session_id: str | None = None
    job_id: str | None = None
    trace_id: str | None = None
    event_seq: int | None = None
    pos: int | None = None  # POSITIONS
    payload: Raw = ABSENT
    message: Message | None = None
    timestamp: Raw = ABSENT  # It is not in v1.1, and only tells one kind of peer from another.


# Sessions


class Software(Message):
    name: str = ""
    version: str = ""


class Auth(Message):
    scheme: str
    token: str | None = None

    def __repr__(self) -> str:
        return f"Auth(scheme={self.scheme!r})"


class Capabilities(Message):
    encodings: list[str] | None = None
    features: list[str] | None = None
    agents: list[Any] | None = None
    max_frame_size: Count | None = None


class Resume(Message):
    resume_token: str
    last_event_seq: Count
    session_id: str | None = None
    # POSITIONS: the last submit or subscription that was answered, if no event has come since
    last_request_id: str | None = None

    def __repr__(self) -> str:
        return f"Resume(session_id={self.session_id!r}, last_event_seq={self.last_event_seq})"


class Hello(Message):
    client: Software | None = None
    auth: Auth | None = None
    capabilities: Capabilities | None = None
    resume: Resume | None = None
    client_name: str | None = None  # Ruby's client sends this instead of `client`.


class Welcome(Message):
    runtime: Software | None = None
    session_id: str | None = None
    resume_token: str | None = None
    resume_window_sec: int | float | None = None
    heartbeat_interval_sec: int | float | None = None
    capabilities: Capabilities | None = None
    accepted_at: str | None = None
    store_id: str | None = None  # DURABLE_KEYS: keys hold for as long as this is the same
    principal: str | None = None  # TEAMS
    runtime_name: str | None = None  # Ruby's runtime sends this instead of `runtime`.

    def __repr__(self) -> str:
        return f"Welcome(runtime={self.runtime!r}, session_id={self.session_id!r})"


class Failure(Message):
    """An error's body. Alone it is a nack: `session.error`."""

    code: str
    message: str = ""
    retryable: bool | None = None
    details: dict[str, Any] | None = None
    request_id: str | None = None


class Ping(Message):
    nonce: str | None = None
    sent_at: str | None = None


class Pong(Message):
    ping_nonce: str | None = None
    received_at: str | None = None


class Ack(Message):
    last_processed_seq: Count


class Bye(Message):
    reason: str | None = None


class Close(Message):
    reason: str | None = None
    final: bool = False  # POSITIONS: the session will never be resumed


class Closed(Message):
    reason: str | None = None


# Jobs


class Constraints(Message):
    expires_at: str | None = None
    expires_in: float | None = None  # DETAILS


class Submit(Message):
    agent: str
    input: Raw = ABSENT
    lease_request: dict[str, list[str]] | None = None
    lease_constraints: Constraints | None = None
    idempotency_key: Name | None = None
    max_runtime_sec: int | float | None = None
    ttl_sec: float | None = None  # TTL
    minted: bool = False  # DURABLE_KEYS: the key was made for this submit
    resent: bool = False  # DURABLE_KEYS
    parent_span_id: str | None = None  # DETAILS
    priority: int = 0  # PRIORITY
    sampled: bool = True  # DETAILS
    tracestate: str | None = None  # DETAILS
    # TEAMS
    labels: dict[str, str] | None = None
    start_at: str | None = None
    delay_sec: float | None = None
    rerun_of: Name | None = None  # The request is that job's, with this one's key.
    keep_steps: bool = False
    for_needs: bool = False  # With no lease, it asks for those needs that a policy grants.


class Accepted(Message):
    job_id: str
    agent: str = ""
    lease: dict[str, list[str]] | None = None
    accepted_at: str | None = None
    lease_constraints: Constraints | None = None
    budget: dict[str, Any] | None = None
    credentials: list[Credential] | None = None
    trace_id: str | None = None
    parent_job_id: str | None = None
    delegate_id: str | None = None
    request_id: str | None = None


class JobEvent(Message, gc=False):
    kind: str
    ts: datetime | None = None
    body: Raw = ABSENT


class JobEnd(Message):
    """`job.result` or `job.error`: peers disagree on which carries what, so go by the fields."""

    final_status: str | None = None
    result: Raw = ABSENT
    output: Raw = ABSENT
    result_id: str | None = None
    result_size: int | None = None
    content_type: str | None = None
    summary: str | None = None
    code: str | None = None
    message: str | None = None
    retryable: bool | None = None
    details: dict[str, Any] | None = None
    completed_at: str | None = None
    request_id: str | None = None


class Cancel(Message):
    reason: str | None = None
    job_id: str | None = None  # Ruby, C# and F# read it here, and not in the envelope.


class CancelAccepted(Message):
    reason: str | None = None
    request_id: str | None = None


class Subscribe(Message):
    job_id: Name | None = None
    history: bool = False
    from_event_seq: Count | None = None
    after: Count | None = None  # POSITIONS: start after this place in the log
    after_ts: datetime | None = None  # POSITIONS: the `ts` of the event that the caller had there
    reattach: bool = False  # POSITIONS: the caller followed this job in a session that it lost
    submitter: bool = False  # POSITIONS: and had submitted it


class JobSummary(Message):
    """An entry of a listing."""

    job_id: str
    agent: str = ""
    status: str | None = None
    lease: dict[str, list[str]] | None = None
    lease_constraints: Constraints | None = None
    budget: dict[str, Any] | None = None
    created_at: str | None = None
    submitted_at: str | None = None
    last_event_seq: int | None = None
    parent_job_id: str | None = None
    trace_id: str | None = None
    # DETAILS
    started_at: str | None = None
    finished_at: str | None = None
    error: Failure | None = None
    principal: str | None = None
    attempt: int | None = None
    children: list[str] | None = None
    questions: list[str] | None = None
    log_length: int | None = None
    waiting_for: str | None = None
    message_schema: dict[str, Any] | None = None
    # TEAMS
    labels: dict[str, str] | None = None
    spent: dict[str, Any] | None = None
    approvers: dict[str, list[str]] | None = None
    start_at: str | None = None
    rerun_of: str | None = None
    wakes_at: str | None = None
    answerable: list[str] | None = None
    may: list[str] | None = None
    said: bool = False
    streamed: bool = False
    running_steps: list[str] | None = None
    input_preview: str | None = None


class Subscribed(Message):
    job_id: str
    current_status: str | None = None
    agent: str = ""
    lease: dict[str, list[str]] | None = None
    lease_constraints: Constraints | None = None
    budget: dict[str, Any] | None = None
    credentials: list[Credential] | None = None
    parent_job_id: str | None = None
    trace_id: str | None = None
    subscribed_from: int | None = None
    replayed: bool | int | None = None
    request_id: str | None = None
    after: int | None = None  # POSITIONS


class Unsubscribe(Message):
    job_id: str | None = None


class JobFilter(Message):
    status: list[str] | None = None
    agent: Name | None = None
    created_after: str | None = None
    job_id: Name | None = None  # DETAILS: this job alone, or the error that says why not
    # TEAMS
    labels: dict[str, str] | None = None
    principal: Name | None = None
    roots: bool = False
    answerable: bool = False


class ListJobs(Message):
    filter: JobFilter | None = None
    limit: Count | None = None
    cursor: Name | None = None
    previews: bool = False  # TEAMS


class Jobs(Message, omit_defaults=False):  # a strict client needs `next_cursor`, even as null
    jobs: list[JobSummary] | None = None
    next_cursor: str | None = None
    request_id: str | None = None


# Extensions


class Answer(Message):
    question_id: Name
    value: Raw = ABSENT


class Send(Message):
    """A message for a job's inbox. The job takes each `message_id` once."""

    message_id: Name
    value: Raw = ABSENT


class Done(Message):
    """The reply to a request that returns nothing."""

    request_id: str | None = None


class PutArtifact(Message):
    """One piece of an upload. The last, without `more`, describes the whole."""

    data: bytes
    artifact_id: str | None = None
    offset: Count = 0
    more: bool = False
    content_type: Name | None = None
    sha256: str | None = None
    ttl_sec: float | None = None
    name: str | None = None  # TEAMS


class ArtifactStored(Message):
    uri: str
    size: int
    content_type: str
    sha256: str | None = None
    request_id: str | None = None


class FetchArtifact(Message):
    artifact_id: Name
    offset: Count = 0
    whole: bool = False  # for a dialect that cannot ask piece by piece


class ArtifactData(Message):
    data: bytes
    size: int
    content_type: str
    sha256: str | None = None
    request_id: str | None = None
    name: str | None = None  # TEAMS


class ReleaseArtifact(Message):
    artifact_id: Name


class ListNodes(Message):
    pass


class NodeSummary(Message):
    id: str
    host: str
    agents: list[str]
    running: int
    max_running: int
    sessions: int
    draining: bool
    started_at: str
    seen_at: str


class Nodes(Message):
    nodes: list[NodeSummary]
    request_id: str | None = None
