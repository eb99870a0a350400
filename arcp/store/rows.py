"""What the tables hold. The JSON of these structs is a stored format: only add to it."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct

from arcp.store.requests import KeptRequest
from arcp.values import TERMINAL, Status
from arcp.wire.messages import ABSENT, Failure

_DEPTHS = 16  # A rank tells so many generations apart. This is a stored format.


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
    durable: bool = False
    ordered: bool = False  # Its calls have been in an ordered log from the start, if in any.
    wakes_parent: bool = False  # Its parent is durable, and so may not be there to see it end.
    priority: int = 0
    max_running: int | None = None  # This was its principal's cap at the submit.
    sampled: bool = True  # This and the next came with `parent_span_id`.
    tracestate: str | None = None
    ancestors_deadline: float | None = None  # By then a run limit ends one of its ancestors.
    zeros: list[str] | None = None  # A zero of these currencies stops this child at once.
    labels: dict[str, str] | None = None
    start_at: float | None = None
    quota: dict[str, dict[str, Decimal]] | None = None  # By period, and then by currency.
    request: KeptRequest | None = None
    input: msgspec.Raw = ABSENT  # Only a small one stands here, and the rest are memos.
    rerun_of: str | None = None

    @property
    def recorded(self) -> bool:
        """Whether it may be run again."""
        return self.durable or self.retries > 0

    @property
    def rank(self) -> int:
        """Its principal's lowest goes first: by priority, and then children before parents."""
        return -self.priority * _DEPTHS - min(self.depth, _DEPTHS - 1)


def priority_of(rank: int) -> int:
    return -rank // _DEPTHS


class JobState(Struct, omit_defaults=True, gc=False):
    """What changes while the job lives."""

    attempt: int = 0
    started_at: float | None = None
    budget: dict[str, Decimal] | None = None
    children: dict[str, bool] | None = None  # These are only the latest; see `children.py`.
    questions: list[str] | None = None  # These are the ids of the open ones.
    streamed: bool = False
    artifacts: bool = False
    artifact_ttls: dict[str, float] | None = None  # These artifacts do not share the job's ttl.
    credentials: bool = False
    renew_at: float | None = None  # Its credential is near its expiry from then on.
    error: Failure | None = None
    waiting: list[str] | None = None  # It does nothing but wait for these, as in `waiting_for`.
    beside: bool = False  # But some task of it may work beside that wait.
    resuming: bool = False  # It has been woken, and is on its way back to where it waited.
    free: int = 0  # This many of its attempts do not count against its retries.
    crashes: int = 0  # It was running at this many, since it last recorded something.
    began_at: float | None = None  # The latest attempt began then, unless it is the first.
    lasted: float | None = None  # Its attempt was at most this old at the latest crash.
    bystander: bool = False  # It has outlasted its trial, and another job is on trial.
    emitted: tuple[int, int, int] | None = None  # See `calls/echo.py`.
    said: bool = False
    content_type: str | None = None  # This is that of its streamed result.
    messages: int = 0
    message_schema: dict[str, Any] | None = None  # This is that of its latest `receive`.
    unread: tuple[int, int] | None = None  # This is how many messages, and of how many bytes.
    unannounced: set[str] | None = None  # Its log has no `delegate` event for these children yet.
    child_pages: int = 0
    unbilled: dict[str, Decimal] | None = None  # Its open calls of each model likely cost this.
    spent: dict[str, Decimal] | None = None
    approvers: dict[str, list[str]] | None = None  # These are by the id of each open question.
    ever_approvers: list[str] | None = None  # Some question has named each of these.
    wakes_at: float | None = None  # This was its first deadline when it last began `waiting`.
    running_steps: list[str] | None = None  # See `calls/long_steps.py`.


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
    wake_at: float | None = None  # Only a job that is set aside, or delayed, has one.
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
    by: str | None = None


class AnswerSignal(Struct, omit_defaults=True):
    question_id: str
    value: bytes
    reference: bytes | None = None  # The value is stored in parts, and the signal's row lacks it.
    by: str | None = None  # A parent job is nobody, and release 0.1.0 named nobody.
    only_if_named: bool = False  # Its sender is no more than an approver of some question.


class MessageSignal(Struct, omit_defaults=True):
    message_id: str
    value: bytes
    reference: bytes | None = None


class ChildEnded(Struct):
    child_id: str
    unspent: dict[str, Decimal] | None


Signal = CancelSignal | AnswerSignal | MessageSignal | ChildEnded


class _StoredSignal(Struct):
    """The JSON has no tag: the id that a signal has tells its kind, and a cancel has none."""

    reason: str | None = None
    question_id: str | None = None
    message_id: str | None = None
    child_id: str | None = None
    value: bytes = b""
    reference: bytes | None = None
    unspent: dict[str, Decimal] | None = None
    by: str | None = None
    only_if_named: bool = False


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
    name: str | None = None


encode = msgspec.json.encode
decode_spec = msgspec.json.Decoder(JobSpec).decode
decode_state = msgspec.json.Decoder(JobState).decode


def encode_signal(signal: Signal) -> bytes:
    if isinstance(signal, AnswerSignal | MessageSignal) and signal.reference:
        signal = msgspec.structs.replace(signal, value=b"")
    return encode(signal)


def decode_signal(data: bytes) -> Signal:
    stored = msgspec.json.decode(data, type=_StoredSignal)
    if stored.question_id is not None:
        return AnswerSignal(
            stored.question_id, stored.value, stored.reference, stored.by, stored.only_if_named
        )
    if stored.message_id is not None:
        return MessageSignal(stored.message_id, stored.value, stored.reference)
    if stored.child_id is not None:
        return ChildEnded(stored.child_id, stored.unspent)
    return CancelSignal(stored.reason, stored.by)
