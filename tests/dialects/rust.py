"""A model of the Rust SDK's decoder (2.0.0), written from its source. It uses nothing of ours.

`check` raises on every frame that would end that SDK's read loop. It is stricter in one way: it
also refuses a field that the SDK would ignore.
"""

import json
import math
import re
from datetime import datetime


class Rejected(AssertionError):
    pass


def _test(name, accepts):
    def check(value, path):
        if not accepts(value):
            raise Rejected(f"{path} must be {name}, not {value!r:.80}")

    return check


def _is_time(value):
    form = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
    return isinstance(value, str) and re.fullmatch(form, value) and datetime.fromisoformat(value)


def _is_amount(value):
    currency, _, amount = value.partition(":") if isinstance(value, str) else ("", "", "")
    try:
        return currency and 0 <= float(amount) < math.inf
    except ValueError:
        return False


def one_of(words):
    return _test(f"one of {words}", lambda value: value in words.split())


def prefixed(prefix):
    return _test(f"{prefix}_...", lambda v: isinstance(v, str) and re.match(f"{prefix}_.", v))


def many(item):
    def check(values, path):
        _test("an array", lambda v: isinstance(v, list))(values, path)
        for index, value in enumerate(values):
            item(value, f"{path}[{index}]")

    return check


def option(inner):
    return lambda value, path: value is None or inner(value, path)


def struct(*, flatten=False, **fields):
    """A name that ends in `_` may be absent. Only an `option` may be null."""
    checks = {name.removesuffix("_"): inner for name, inner in fields.items()}
    required = {name for name in fields if not name.endswith("_")}

    def check(value, path):
        _test("an object", lambda v: isinstance(v, dict))(value, path)
        if missing := required - value.keys():
            raise Rejected(f"{path} lacks {sorted(missing)}")
        if not flatten and (unknown := value.keys() - checks.keys()):
            raise Rejected(f"{path} has unknown fields {sorted(unknown)}")
        for name in value.keys() & checks.keys():
            checks[name](value[name], f"{path}.{name}")

    return check


ANY = _test("anything", lambda value: True)
TEXT = _test("text", lambda value: isinstance(value, str))
FREE_ID = _test("text that is not empty", lambda value: isinstance(value, str) and value)
BOOL = _test("a boolean", lambda value: isinstance(value, bool))
U32 = _test("a u32", lambda value: type(value) is int and 0 <= value < 2**32)
U64 = _test("a u64", lambda value: type(value) is int and 0 <= value < 2**64)
F64 = _test("a number", lambda value: type(value) in (int, float))
TIME = _test("an RFC 3339 time", _is_time)
NOTE = option(TEXT)
MESSAGE, SESSION, JOB, STREAM, SUBSCRIPTION, ARTIFACT = map(
    prefixed, ("msg", "sess", "job", "str", "sub", "art")
)
PRIORITY = one_of("low normal high critical")
CODE = one_of(
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT INVALID_REQUEST DEADLINE_EXCEEDED TIMEOUT NOT_FOUND "
    "JOB_NOT_FOUND ALREADY_EXISTS DUPLICATE_KEY PERMISSION_DENIED RESOURCE_EXHAUSTED RATE_LIMITED "
    "FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL INTERNAL_ERROR UNAVAILABLE "
    "DATA_LOSS UNAUTHENTICATED HEARTBEAT_LOST RESUME_WINDOW_EXPIRED LEASE_EXPIRED LEASE_REVOKED "
    "BACKPRESSURE_OVERFLOW BUDGET_EXHAUSTED LEASE_SUBSET_VIOLATION AGENT_NOT_AVAILABLE "
    "AGENT_VERSION_NOT_AVAILABLE"
)
BUDGET = option(many(_test("CURRENCY:AMOUNT", _is_amount)))
LEASE = option(
    struct(
        flatten=True, cost_budget_=BUDGET, model_use_=option(many(TEXT)), expires_at_=option(TIME)
    )
)
FLAGS = (
    "streaming durable_jobs checkpoints binary_streams agent_handoff model_use artifacts "
    "provisioned_credentials subscriptions scheduled_jobs interrupt anonymous"
)
AGENT = struct(name=TEXT, versions_=many(TEXT), default_=NOTE)
CAPABILITIES = struct(
    **{f"{flag}_": option(BOOL) for flag in FLAGS.split()},
    extensions_=many(TEXT),
    agents_=option(lambda v, path: many(TEXT if v and isinstance(v[0], str) else AGENT)(v, path)),
)
REFERENCE = struct(
    artifact_id=ARTIFACT,
    uri=TEXT,
    media_type=TEXT,
    size=U64,
    sha256_=NOTE,
    expires_at_=option(TIME),
)
CREDENTIAL = struct(
    id=TEXT, scheme=one_of("bearer"), value=TEXT, endpoint=TEXT, profile_=NOTE, constraints_=LEASE
)
LISTED = struct(
    job_id=JOB,
    agent=TEXT,
    status=TEXT,
    parent_job_id_=option(JOB),
    created_at=TIME,
    trace_id_=NOTE,
    last_event_seq=U64,
)

# The types that either of our sides has a use for. Rust knows some more; we must send none.
PAYLOADS = {
    "session.open": struct(
        auth=struct(scheme=one_of("bearer signed_jwt none mtls oauth2"), token_=NOTE),
        client=struct(kind=TEXT, version=TEXT, fingerprint_=NOTE, principal_=NOTE),
        capabilities_=CAPABILITIES,
    ),
    "session.accepted": struct(
        session_id=SESSION,
        runtime=struct(kind=TEXT, version=TEXT, fingerprint_=NOTE, trust_level_=NOTE),
        capabilities=CAPABILITIES,
        lease_=option(struct(expires_at=TIME)),
        resume_token_=NOTE,
    ),
    "session.rejected": struct(code=CODE, message=TEXT),
    "session.close": struct(reason_=NOTE),
    "session.closed": struct(reason_=NOTE),
    "session.resume": struct(resume_token=TEXT, last_event_seq=U64),
    "session.resumed": struct(
        session_id=SESSION, resume_token=TEXT, replayed_from=U64, replayed=BOOL
    ),
    "session.ping": struct(nonce=TEXT, sent_at=TIME),
    "session.pong": struct(ping_nonce=TEXT, received_at=TIME),
    "session.ack": struct(last_processed_seq=U64),
    "session.list_jobs": struct(
        filter_=option(
            struct(
                status_=many(TEXT),
                agent_=NOTE,
                created_after_=option(TIME),
                created_before_=option(TIME),
            )
        ),
        limit_=option(U32),
        cursor_=NOTE,
    ),
    "session.jobs": struct(request_id=TEXT, jobs=many(LISTED), next_cursor_=NOTE),
    "ping": struct(nonce_=NOTE),
    "pong": struct(nonce_=NOTE),
    "ack": struct(note_=NOTE),
    "nack": struct(code=CODE, message=TEXT, details_=ANY),
    "cancel": struct(
        target=one_of("job stream session"), target_id=TEXT, reason_=NOTE, deadline_ms_=option(U64)
    ),
    "cancel.accepted": struct(target_id_=NOTE),
    "cancel.refused": struct(target_id=TEXT, reason=TEXT),
    "tool.invoke": struct(tool=TEXT, arguments=ANY, cost_budget_=BUDGET, lease_request_=LEASE),
    "job.accepted": struct(job_id=JOB, credentials_=many(CREDENTIAL), lease_=LEASE),
    "job.started": struct(description_=NOTE),
    "job.progress": struct(current=F64, total_=option(F64), units_=NOTE, message_=NOTE),
    "job.completed": struct(
        value_=ANY,
        result_=ANY,  # This is for Swift. Rust ignores it.
        result_ref_=option(REFERENCE),
        result_id_=NOTE,
        result_size_=option(U64),
        summary_=NOTE,
    ),
    "job.failed": struct(code=CODE, retryable_=option(BOOL), message=TEXT, details_=ANY),
    "job.cancelled": struct(reason_=NOTE),
    "job.result_chunk": struct(
        result_id=TEXT, chunk_seq=U64, data=TEXT, encoding=one_of("utf8 base64"), more=BOOL
    ),
    "subscribe.accepted": struct(subscription_id=SUBSCRIPTION),
    "subscribe.event": struct(event=lambda value, path: _check_envelope(value, path)),
    "job.subscribe": struct(job_id=JOB, from_event_seq_=option(U64), history_=BOOL),
    "job.subscribed": struct(
        job_id=JOB,
        current_status=TEXT,
        agent=TEXT,
        parent_job_id_=option(JOB),
        trace_id_=NOTE,
        subscribed_from=U64,
        replayed_=BOOL,
    ),
    "job.unsubscribe": struct(job_id=JOB),
    "artifact.put": struct(media_type=TEXT, data=TEXT, sha256_=NOTE, retain_seconds_=option(U64)),
    "artifact.fetch": struct(artifact_id=ARTIFACT),
    "artifact.ref": struct(artifact=REFERENCE),
    "artifact.release": struct(artifact_id=ARTIFACT),
    "event.emit": struct(name=TEXT, data_=ANY),
    "log": struct(
        level=one_of("trace debug info warn error critical"), message=TEXT, attributes_=ANY
    ),
    "metric": struct(name=TEXT, value=F64, unit=TEXT, dims_=ANY),
}
ENVELOPE = struct(
    arcp=TEXT,
    id=MESSAGE,
    timestamp=TIME,
    type=one_of(" ".join(PAYLOADS)),
    payload=ANY,
    session_id_=option(SESSION),
    job_id_=option(JOB),
    stream_id_=option(STREAM),
    subscription_id_=option(SUBSCRIPTION),
    trace_id_=option(FREE_ID),
    correlation_id_=option(MESSAGE),
    causation_id_=option(MESSAGE),
    idempotency_key_=option(FREE_ID),
    priority_=PRIORITY,
    extensions_=ANY,
    event_seq_=option(U64),
)
_RECURSION_LIMIT = 128  # serde_json's


def _check_envelope(frame, path):
    ENVELOPE(frame, path)
    PAYLOADS[frame["type"]](frame["payload"], f"{path}<{frame['type']}>.payload")


def _depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, inner), default=0) if isinstance(value, dict | list) else 0


def check(text):
    """The frame, decoded."""
    if not isinstance(text, str):
        raise Rejected("a binary frame would be skipped")
    frame = json.loads(text)
    _check_envelope(frame, "frame")
    if _depth(frame) >= _RECURSION_LIMIT:
        raise Rejected("the frame is nested too deeply")
    return frame
