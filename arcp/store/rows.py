"""What the tables hold. The JSON of these structs is a stored format: only add to it."""

from decimal import Decimal

import msgspec
from msgspec import Struct

from arcp.values import TERMINAL, Status
from arcp.wire.messages import Failure


class JobSpec(Struct, omit_defaults=True, gc=False):
    """What is fixed at acceptance."""

    trace_id: str
    ttl: float
    lease: dict[str, list[str]] | None = None
    expires_at: str | None = None
    lease_deadline: float | None = None
    max_runtime: float | None = None
    runtime_deadline: float | None = None
    retries: int = 0
    inline_limit: int | None = None  # It is set where the submitter cannot take a streamed result.
    parent_span_id: str | None = None
    parent_id: str | None = None
    delegate_id: str | None = None
    depth: int = 0
    pins: bool = False


class JobState(Struct, omit_defaults=True, gc=False):
    """What changes while the job lives."""

    attempt: int = 0
    started_at: float | None = None
    budget: dict[str, Decimal] | None = None
    children: dict[str, bool] | None = None  # Each id maps to whether its budget is settled.
    questions: list[str] | None = None  # These are the ids of the open ones.
    streamed: bool = False
    artifacts: bool = False
    artifact_ttls: dict[str, float] | None = None  # These artifacts do not share the job's ttl.
    credentials: bool = False
    error: Failure | None = None


class JobRow(Struct, gc=False):
    id: str
    principal: str
    agent: str
    idempotency_key: str | None
    fingerprint: bytes | None
    session_id: str | None
    created_at: float
    spec: JobSpec
    status: Status
    node: str | None
    due_at: float | None
    state: JobState
    finished_at: float | None = None
    retain_until: float | None = None
    log_length: int = 0
    wake_at: float | None = None  # Only a durable job that is set aside has one.
    stranded: int | None = None  # It is 1 once the log says that no node has the agent.

    @property
    def ended(self) -> bool:
        return self.status in TERMINAL


class Tombstone(Struct):
    id: str
    principal: str
    idempotency_key: str | None
    fingerprint: bytes | None
    finished_at: float
    retain_until: float


class CancelSignal(Struct, omit_defaults=True):
    reason: str | None = None


class AnswerSignal(Struct):
    question_id: str
    value: bytes


Signal = CancelSignal | AnswerSignal


class _StoredSignal(Struct):
    """The JSON has no tag: a signal with a `question_id` is an answer."""

    reason: str | None = None
    question_id: str | None = None
    value: bytes = b""


class SessionRow(Struct):
    id: str
    epoch: int
    expires_at: float | None
    terms: bytes


class ArtifactRow(Struct):
    id: str
    principal: str
    job_id: str | None
    content_type: str | None
    size: int
    sha256: str | None
    expires_at: float | None


encode = msgspec.json.encode
decode_spec = msgspec.json.Decoder(JobSpec).decode
decode_state = msgspec.json.Decoder(JobState).decode


def decode_signal(data: bytes) -> Signal:
    stored = msgspec.json.decode(data, type=_StoredSignal)
    if stored.question_id is None:
        return CancelSignal(stored.reason)
    return AnswerSignal(stored.question_id, stored.value)
