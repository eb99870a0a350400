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
    inline_limit: int | None = None  # set where the submitter cannot take a streamed result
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
    children: dict[str, bool] | None = None  # by id: whether its budget has been settled
    questions: list[str] | None = None  # the ids of the open ones
    streamed: bool = False
    artifacts: bool = False
    artifact_ttls: dict[str, float] | None = None  # by id, of those that do not share the job's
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


class Signal(Struct, omit_defaults=True):
    """A cancel, or with `question_id` an answer."""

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
decode_signal = msgspec.json.Decoder(Signal).decode
