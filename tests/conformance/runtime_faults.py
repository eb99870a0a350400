"""For each runtime check, a fault that it must catch, and words of the complaint it must make."""

import json

from arcp_conformance.frames import timestamp

from tests.conformance.mangling import (
    DELETE,
    HIDE_THE_END,
    Rule,
    answer,
    drop,
    follow,
    put,
    swap,
    twice,
)

ERROR = {"code": "INTERNAL_ERROR", "message": "broken on purpose", "retryable": True}
LATE_END = ERROR | {"code": "LEASE_EXPIRED", "final_status": "error"}
LATE_LOG = {"kind": "log", "ts": timestamp(), "body": {"level": "info", "message": "late"}}
GOOD_AUTH = {"scheme": "bearer", "token": "secret"}


def recode(code, connection=None):
    return put(code, "payload/code", "INTERNAL_ERROR", connection)


def all_features(connection=None):
    everything = ["progress", "result_chunk", "list_jobs", "subscribe"]
    return put("session.hello", "payload/capabilities/features", everything, connection)


def resume_from(seq):
    return put("session.hello", "payload/resume/last_event_seq", seq, connection=2)


def listed(change):
    return put("session.jobs", "payload/jobs", lambda jobs, hop: change(jobs))


def of_first(type, path):
    return lambda old, hop: hop.first(type, path)


def of_child(path, value):
    change = put("job.accepted", path, value).act
    return Rule(
        "job.accepted", lambda f, hop: change(f, hop) if f["payload"].get("parent_job_id") else [f]
    )


def as_failure(frame, hop):
    return [frame | {"type": "job.error", "payload": LATE_END}]


def stays_hidden(*replacement):
    """The runtime sees a wider lease than the client asked for or is told of."""
    old, new = (json.dumps(text) for text in replacement)
    return [swap("job.submit", f"[{old}]", f"[{new}]"), swap("job.accepted", new, old)]


SAME_PRINCIPAL = put("session.hello", "payload/auth", GOOD_AUTH)
LISTED_AS_ENDED = listed(lambda jobs: [job | {"status": "cancelled"} for job in jobs])
FORGETS_JOBS = listed(lambda jobs: [])
ALLOWS_ALL = swap("job.result", "PERMISSION_DENIED", "ok")
NEVER_EXHAUSTED = swap("job.result", "BUDGET_EXHAUSTED", "ok")
NEVER_VIOLATED = swap("job.result", "LEASE_SUBSET_VIOLATION", "ok")
NO_KEY = put("job.submit", "payload/idempotency_key", DELETE)
NO_EXPIRY = put("job.submit", "payload/lease_constraints", DELETE)
FIRST_CREDENTIALS = of_first("job.accepted", "payload.credentials")


def forwards_cancel(frame, hop):
    """A runtime that takes any subscriber's cancel, as the owner sees it."""
    return as_failure(frame, hop) if hop.all("job.cancel") else [frame]


def refuses(frame, hop):
    hop.back.append(hop.make("session.error", ERROR))
    return []


FAULTS = {
    "envelope.fields": ("event_seq of job.result", put("job.result", "event_seq", DELETE)),
    "envelope.text": ("the echo", swap("job.result", "\\u00ef", "?")),
    "envelope.version": ("arcp of job.accepted", put("job.accepted", "arcp", "1.1")),
    "envelope.unknown-fields": (
        "job.accepted",
        Rule("job.submit", lambda f, hop: refuses(f, hop) if "x_future" in f else [f]),
    ),
    "input.bad-payload": ("INVALID_REQUEST", recode("INVALID_REQUEST")),
    "input.not-json": ("INVALID_REQUEST", answer("not an object", "session.error", ERROR)),
    "input.unknown-type": ("INVALID_REQUEST", answer("job.levitate", "session.error", ERROR)),
    "input.before-hello": ("session.error only", answer("job.submit", "job.accepted")),
    "auth.bad-token": ("session.error", SAME_PRINCIPAL),
    "auth.no-token": ("to close the connection", HIDE_THE_END),
    "welcome.fields": ("resume_token", put("session.welcome", "payload/resume_token", DELETE)),
    "welcome.token-entropy": (
        "128 random bits",
        put("session.welcome", "payload/resume_token", lambda token, hop: token[:16]),
    ),
    "features.events": ("no progress event", all_features()),
    "features.requests": ("neither session.jobs", all_features()),
    "heartbeat.pong": ("ping_nonce", put("session.pong", "payload/ping_nonce", "another")),
    "heartbeat.idle": ("session.ping", drop("session.ping")),
    "heartbeat.loss": ("listed as running", LISTED_AS_ENDED),
    "close.acknowledged": ("session.closed", answer("session.close", "session.error", ERROR)),
    "close.keeps-jobs": ("listed as running", LISTED_AS_ENDED),
    "close.bye": ("what follows session.bye", answer("session.bye", "session.bye")),
    "resume.replay": ("the replay", resume_from(1)),
    "resume.message": ("the replay", put("session.resume", "payload/last_event_seq", 3)),
    "resume.running-job": ("event_seq", resume_from(1)),
    "resume.token-rotates": (
        "a new resume token",
        put(
            "session.welcome",
            "payload/resume_token",
            of_first("session.welcome", "payload.resume_token"),
        ),
    ),
    "resume.wrong-token": (
        "session.error",
        put(
            "session.hello",
            "payload/resume/resume_token",
            of_first("session.welcome", "payload.resume_token"),
            connection=2,
        ),
    ),
    "resume.within-window": (
        "session.welcome",
        put("session.hello", "payload/resume/resume_token", "forgotten", connection=2),
    ),
    "resume.expired": ("RESUME_WINDOW_EXPIRED", recode("RESUME_WINDOW_EXPIRED")),
    "ack.keeps-the-rest": ("the replay", resume_from(4)),
    "ack.outlasts-window": ("the replay", resume_from(4)),
    "job.result": ("the result", swap("job.result", "two", "three")),
    "job.failure": ("retryable", put("job.error", "payload/retryable", False)),
    "job.unknown-agent": ("AGENT_NOT_AVAILABLE", recode("AGENT_NOT_AVAILABLE")),
    "job.every-submit-answered": ("AGENT_NOT_AVAILABLE", drop("AGENT_NOT_AVAILABLE")),
    "job.timeout": ("final_status", put("job.error", "payload/final_status", "cancelled")),
    "cancel.ends-job": ("job.error", put("job.error", "type", "job.result")),
    "cancel.acknowledged": ("one job.cancelled", drop("job.cancelled")),
    "cancel.unknown-job": ("JOB_NOT_FOUND", answer("job.cancel", "job.cancelled")),
    "idempotency.same-acceptance": (
        "the second acceptance",
        put("job.accepted", "payload/accepted_at", lambda old, hop: timestamp(len(hop.seen))),
    ),
    "idempotency.running": ("log events", drop("job.event", connection=2)),
    "idempotency.finished": ("the job id", NO_KEY),
    "idempotency.conflict": ("DUPLICATE_KEY", NO_KEY),
    "idempotency.per-principal": ("second principal's own", SAME_PRINCIPAL),
    "version.default": (
        "the version that ran",
        swap("session.welcome", '"default": "', '"default": "v'),
    ),
    "version.pinned": ("payload.agent", swap("job.submit", "versioned@1", "versioned@2")),
    "version.unavailable": ("AGENT_VERSION_NOT_AVAILABLE", swap("job.submit", "@999.0.0", "")),
    "trace.generated": ("a W3C trace id", put("job.accepted", "payload/trace_id", "trace-1")),
    "trace.kept": ("the trace", put("job.submit", "trace_id", DELETE)),
    "end.distant-expiry": ("job.result or job.error", drop("job.result")),
    "end.lease-timer": ("nothing after", follow("job.result", "job.error", LATE_END)),
    "end.runtime-timer": ("nothing after", follow("TIMEOUT", "job.event", LATE_LOG)),
    "end.cancel-stops-agent": ("nothing after", follow("CANCELLED", "job.event", LATE_LOG)),
    "end.race": ("nothing after", twice("job.error"), twice("job.result")),
    "retention.finished-job": ("job.subscribed", put("job.subscribe", "payload/job_id", "job_0")),
    "retention.live-job": ("listed as running", FORGETS_JOBS),
    "retention.from-finish": ("listed status", put("job.submit", "payload/ttl_sec", 0.01)),
    "events.order": ("the ticks", swap("log", " 7", " 8")),
    "events.sequence": ("event_seq", put("job.result", "event_seq", lambda seq, hop: seq + 1)),
    "events.progress": ("`current`", put("progress", "payload/body/current", -1)),
    "stream.chunks": ("chunk_seq", put("result_chunk", "payload/body/chunk_seq", 1)),
    "stream.never-mixed": (
        "the inline result",
        put("job.error", "payload", {"final_status": "success", "result": 1, "result_id": "r"}),
        put("job.error", "type", "job.result"),
    ),
    "list.entries": ("last_event_seq", listed(lambda js: [j | {"last_event_seq": 0} for j in js])),
    "list.filter": ("this check's jobs", put("session.list_jobs", "payload/filter", DELETE)),
    "list.pages": ("at most 2 jobs", put("session.list_jobs", "payload/limit", DELETE)),
    "list.other-principal": ("a listing without", SAME_PRINCIPAL),
    "subscribe.live": ("no history", put("job.subscribe", "payload/history", True)),
    "subscribe.history": ("subscriber's events", put("job.subscribe", "payload/from_event_seq", 0)),
    "subscribe.own-sequence": (
        "session_id",
        put("job.event", "session_id", of_first("session.welcome", "session_id")),
    ),
    "subscribe.unsubscribe": ("after unsubscribing", drop("job.unsubscribe")),
    "subscribe.unknown-job": ("JOB_NOT_FOUND", recode("JOB_NOT_FOUND")),
    "subscribe.other-principal": ("PERMISSION_DENIED", SAME_PRINCIPAL),
    "subscribe.cannot-cancel": ("log events", Rule("job.event", forwards_cancel, connection=1)),
    "lease.not-expanded": ("a lease within", swap("job.submit", "/data/a.txt", "/data/**")),
    "lease.enforced": ("/other/b.txt", *stays_hidden("/data/**", "/**")),
    "lease.anchored": ("/data-old/a", ALLOWS_ALL),
    "lease.one-segment": ("/data/a/b", *stays_hidden("/data/*", "/data/**")),
    "lease.canonical": ("%2e%2e", swap("job.submit", "%2e%2e", "dots")),
    "lease.model": ("tier-slow/large", *stays_hidden("tier-fast/*", "tier-*/*")),
    "expiry.echoed": ("expires_at", NO_EXPIRY),
    "expiry.past": ("INVALID_REQUEST", NO_EXPIRY),
    "expiry.not-utc": ("INVALID_REQUEST", swap("job.submit", "+02:00", "Z")),
    "expiry.enforced": ("retryable", put("LEASE_EXPIRED", "payload/retryable", True)),
    "budget.echoed": ("payload.budget", put("job.accepted", "payload/budget/USD", "USD:0.50")),
    "budget.counted": ("USD 0 left", swap("job.submit", '"spend": 0.25', '"spend": 0')),
    "budget.negative-cost": ("USD 0 left", NEVER_EXHAUSTED),
    "budget.not-retryable": ("retryable", put("BUDGET_EXHAUSTED", "payload/retryable", True)),
    "budget.malformed": ("INVALID_REQUEST", swap("job.submit", "USD:NaN", "USD:1")),
    "delegation.child": ("payload.lease", of_child("payload/lease", {"fs.read": ["/data/**"]})),
    "delegation.subset": ("LEASE_SUBSET_VIOLATION", NEVER_VIOLATED),
    "delegation.violation-event": ("a tool_result", drop("tool_result")),
    "delegation.budget": ("LEASE_SUBSET_VIOLATION", put("job.submit", "payload/input/spend", 0)),
    "delegation.expiry": (
        "an expiry no later",
        of_child("payload/lease_constraints/expires_at", timestamp(86400)),
    ),
    "delegation.model": ("LEASE_SUBSET_VIOLATION", *stays_hidden("tier-fast/*", "**")),
    "delegation.trace": ("on the child", of_child("payload/trace_id", "1" * 32)),
    "credentials.fields": (
        "endpoint",
        put("job.accepted", "payload/credentials/0/endpoint", DELETE),
    ),
    "credentials.per-job": (
        "a fresh value",
        put("job.accepted", "payload/credentials", FIRST_CREDENTIALS),
    ),
    "credentials.private": (
        "no credential value",
        put("session.jobs", "payload/credentials", FIRST_CREDENTIALS),
    ),
    "credentials.child": (
        "constraints within",
        of_child("payload/credentials/0/constraints", {"cost.budget": ["USD:1.00"]}),
    ),
    "credentials.rotation": ("credential_rotated", drop("status")),
    "rfc1.invoke": ("one end, at the end", twice("job.completed")),
    "rfc1.bad-token": ("session.rejected", put("session.open", "payload/auth", GOOD_AUTH)),
    "rfc1.before-open": ("what the command led to", answer("tool.invoke", "job.accepted")),
    "rfc1.failure": ("job.failed", put("job.failed", "type", "job.completed")),
    "rfc1.unknown-type": ("UNIMPLEMENTED", recode("UNIMPLEMENTED")),
    "rfc1.repeated-id": (
        "the number of jobs",
        Rule("job.accepted", lambda f, hop: [f, f | {"job_id": "job_second"}]),
    ),
    "rfc1.idempotency": ("the job id", put("tool.invoke", "idempotency_key", DELETE)),
    "rfc1.cancel": ("job.cancelled", put("job.cancelled", "type", "job.completed")),
    "rfc1.ping": ("pong", answer("ping", "nack", ERROR)),
    "rfc1.artifacts": ("payload.data", put("artifact.put", "payload/data", "AAAA")),
    "rfc1.subscribe": ("payload.event", put("subscribe", "payload/filter", {})),
    "rfc1.resume": ("replayed log frames", drop("log", connection=3)),
}
