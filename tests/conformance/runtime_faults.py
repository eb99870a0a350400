"""For each runtime check, a fault that it must catch, and words of the complaint it must make.

A fault breaks its check's rule and as little else as it can. `ID: words` is a further fault.
"""

import json
import time
import uuid

from arcp_conformance.frames import Frame, parse_time, timestamp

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
EXPIRED = ERROR | {"code": "RESUME_WINDOW_EXPIRED"}
LATE_LOG = {"kind": "log", "ts": timestamp(), "body": {"level": "info", "message": "late"}}
RETRYABLE_REFUSAL = {"kind": "tool_result", "body": {"error": ERROR | {"code": "BUDGET_EXHAUSTED"}}}
GOOD_AUTH = {"scheme": "bearer", "token": "secret"}


def recode(code, connection=None):
    return put(code, "payload/code", "INTERNAL_ERROR", connection)


def all_features(connection=None):
    everything = ["progress", "result_chunk", "list_jobs", "subscribe"]
    return put("session.hello", "payload/capabilities/features", everything, connection)


def resume_from(seq):
    return put("session.hello", "payload/resume/last_event_seq", seq, connection=2)


def takes_any_token(connection):
    def latest(token, hop):
        return hop.all("session.welcome")[-1]["payload"]["resume_token"]

    return put("session.hello", "payload/resume/resume_token", latest, connection)


def listed(change):
    return put("session.jobs", "payload/jobs", lambda jobs, hop: change(jobs))


def of_first(type, path):
    return lambda old, hop: hop.first(type, path)


def of_child(path, value):
    change = put("job.accepted", path, value).act
    return Rule(
        "job.accepted", lambda f, hop: change(f, hop) if f["payload"].get("parent_job_id") else [f]
    )


def when(holds, rule):
    """The rule, for those frames of which `holds(frame, hop)`."""

    def act(frame, hop):
        return rule.act(frame, hop) if holds(frame, hop) else [frame]

    return Rule(rule.selects, act, rule.connection)


def mentions(text):
    return lambda frame, hop: text in json.dumps(frame)


def after(type):
    return lambda frame, hop: hop.all(type)


def before_a_session(frame, hop):
    return "session_id" not in frame


def first_submit_has(field):
    return lambda frame, hop: hop.first("job.submit", f"payload.{field}")


def follows_expiring_jobs(frame, hop):
    expiring = hop.first("job.submit", "payload.lease_constraints")
    return expiring and "lease_constraints" not in frame["payload"]


def also_offers(feature, connection=None):
    """The runtime acts on a feature that the client never offered."""
    path = "payload/capabilities/features"
    return put("session.hello", path, lambda old, hop: [*old, feature], connection)


def first_job(hop):
    return hop.first("job.accepted", "payload.job_id")


def cancel_of_the_first_job(hop):
    return hop.make("job.cancel", job_id=first_job(hop))


def cancels_when_unanswered(frame, hop):
    hop.back.append(cancel_of_the_first_job(hop))
    return [frame]


def ends_again(frame, hop):
    hop.back.append(hop.make("job.error", LATE_END, job_id=frame.get("job_id") or first_job(hop)))
    return [frame]


def forgets_after(seconds, event, last_event_seq=None):
    """A resume is refused once the first (0) or last (-1) event is this old."""

    def holds(frame, hop):
        resume = frame["payload"].get("resume")
        if not resume or last_event_seq not in (None, resume["last_event_seq"]):
            return False
        made = parse_time(hop.all("job.event")[event]["payload"]["ts"])
        return time.time() - made.timestamp() > seconds

    return when(holds, answer("session.hello", "session.error", EXPIRED))


def tells_of_the_job(where, code, message):
    """A listing that names an existing job in this place gets this error."""

    def holds(frame, hop):
        return Frame(json.dumps(frame)).get(f"payload.{where}") == first_job(hop)

    error = ERROR | {"code": code, "message": message}
    return when(holds, answer("session.list_jobs", "session.error", error))


def stays_hidden(*replacement):
    """The runtime sees a wider lease than the client asked for or is told of."""
    old, new = (json.dumps(text) for text in replacement)
    return [swap("job.submit", f"[{old}]", f"[{new}]"), swap("job.accepted", new, old)]


def stands_in(jobs, hop):
    return [{"job_id": "hidden", "status": "running"} for _ in hop.all("job.accepted")]


def copies_the_acceptance(frame, hop):
    return [frame, hop.all("job.accepted")[0]]


def rotations(hop):
    events = [frame["payload"] for frame in hop.all("job.event")]
    return [event for event in events if event["body"].get("phase") == "credential_rotated"]


SAME_PRINCIPAL = put("session.hello", "payload/auth", GOOD_AUTH)
ANY_SESSION_CANCELS = "x-vendor.arcp.control"
SPENDS_NOTHING = when(mentions("delegator"), put("job.submit", "payload/input/spend", 0))
NO_KEY = put("job.submit", "payload/idempotency_key", DELETE)
NO_EXPIRY = put("job.submit", "payload/lease_constraints", DELETE)
FIRST_CREDENTIALS = of_first("job.accepted", "payload.credentials")


def as_both(frame, hop):
    payload = {"final_status": "success", "result": 1, "result_id": "r"}
    return [frame | {"type": "job.result", "payload": payload}]


def obeys(frame, hop):
    hop.back.append(hop.make("job.cancelled", job_id=frame["job_id"]))
    return []


def refuses(frame, hop):
    hop.back.append(hop.make("session.error", ERROR))
    return []


FAULTS = {
    "envelope.fields": ("event_seq of job.result", put("job.result", "event_seq", DELETE)),
    "envelope.events": ("payload.body", put("log", "payload/body", DELETE)),
    "envelope.text": ("the echo", swap("job.result", "\\u00ef", "?")),
    "envelope.version": ("arcp of job.accepted", put("job.accepted", "arcp", "1.1")),
    "envelope.unknown-fields": (
        "job.accepted",
        Rule("job.submit", lambda f, hop: refuses(f, hop) if "x_future" in f else [f]),
    ),
    "input.bad-payload": ("INVALID_REQUEST", recode("INVALID_REQUEST")),
    "input.not-json": ("INVALID_REQUEST", answer("not an object", "session.error", ERROR)),
    "input.unknown-type": ("INVALID_REQUEST", answer("job.levitate", "session.error", ERROR)),
    "input.before-hello": (
        "session.error only",
        when(before_a_session, answer("job.submit", "job.accepted")),
    ),
    "auth.bad-token": ("UNAUTHENTICATED", SAME_PRINCIPAL),
    "auth.no-token": ("UNAUTHENTICATED", SAME_PRINCIPAL),
    "auth.closes": ("to close the connection", HIDE_THE_END),
    "welcome.fields": ("resume_token", put("session.welcome", "payload/resume_token", DELETE)),
    "welcome.token-entropy": (
        "128 random bits",
        put("session.welcome", "payload/resume_token", lambda token, hop: token[:16]),
    ),
    "welcome.token-entropy: a UUID": (
        "128 random bits",
        put("session.welcome", "payload/resume_token", lambda token, hop: str(uuid.uuid4())),
    ),
    "features.events": ("no progress event", all_features()),
    "features.requests": ("neither session.jobs", all_features()),
    "features.pings": ("pings", also_offers("heartbeat", connection=2)),
    "heartbeat.pong": ("ping_nonce", put("session.pong", "payload/ping_nonce", "another")),
    "heartbeat.pong: late": (
        "a pong within",
        put("session.welcome", "payload/heartbeat_interval_sec", 1e-6),
    ),
    "heartbeat.idle": ("session.ping", answer("session.ping", "session.pong")),
    "heartbeat.loss": ("the job to run on", Rule("session.ping", cancels_when_unanswered, 1)),
    "close.acknowledged": ("session.closed", answer("session.close", "session.error", ERROR)),
    "close.keeps-jobs": (
        "the job to run on",
        Rule("session.close", lambda f, hop: [cancel_of_the_first_job(hop), f]),
    ),
    "close.bye": ("the answer to session.bye", answer("session.bye", "session.bye")),
    "close.bye: ignored": ("no events after", drop("session.bye")),
    "resume.replay": ("the replay", resume_from(1)),
    "resume.message": ("the replay", put("session.resume", "payload/last_event_seq", 3)),
    "resume.running-job": ("event_seq", resume_from(2)),
    "resume.running-job: no right to cancel": (
        "job.result or job.error",
        drop("job.cancel", connection=2),
    ),
    "resume.no-gap": (
        "every event in the replay",
        put("session.hello", "payload/resume/last_event_seq", 1000, connection=2),
    ),
    "resume.token-rotates": (
        "a new resume token",
        put(
            "session.welcome",
            "payload/resume_token",
            of_first("session.welcome", "payload.resume_token"),
        ),
    ),
    "resume.token-rotates: an old one works": ("a spent token", takes_any_token(connection=4)),
    "resume.wrong-token": ("a wrong token", takes_any_token(connection=3)),
    "resume.within-window": ("session.welcome", forgets_after(4.5, event=0)),
    "resume.within-window: too short": ("session.welcome", forgets_after(2, event=-1)),
    "resume.expired": ("RESUME_WINDOW_EXPIRED", recode("RESUME_WINDOW_EXPIRED")),
    "resume.expired-closes": ("to close the connection", HIDE_THE_END),
    "ack.keeps-the-rest": ("session.welcome", put("session.ack", "payload/last_processed_seq", 4)),
    "ack.outlasts-window": ("session.welcome", forgets_after(5, event=0, last_event_seq=2)),
    "job.result": ("the result", swap("job.result", "two", "three")),
    "job.failure": ("retryable", put("job.error", "payload/retryable", False)),
    "job.unknown-agent": ("AGENT_NOT_AVAILABLE", recode("AGENT_NOT_AVAILABLE")),
    "job.every-submit-answered": ("AGENT_NOT_AVAILABLE", drop("AGENT_NOT_AVAILABLE")),
    "job.timeout": ("final_status", put("job.error", "payload/final_status", "cancelled")),
    "cancel.ends-job": ("job.error", put("job.error", "type", "job.result")),
    "cancel.acknowledged": ("a job.cancelled", drop("job.cancelled")),
    "cancel.unknown-job": (
        "JOB_NOT_FOUND",
        when(lambda f, hop: not hop.all("job.accepted"), answer("job.cancel", "job.cancelled")),
    ),
    "idempotency.same-acceptance": (
        "the second acceptance",
        put("job.accepted", "payload/accepted_at", lambda old, hop: timestamp(len(hop.seen))),
    ),
    "idempotency.running": (
        "log events",
        when(first_submit_has("idempotency_key"), drop("job.event", connection=2)),
    ),
    "idempotency.finished": (
        "job.result or job.error",
        when(first_submit_has("idempotency_key"), drop("job.result", connection=2)),
    ),
    "idempotency.finished: in the old session": (
        "the new session's id",
        put("job.result", "session_id", of_first("session.welcome", "session_id")),
    ),
    "idempotency.reordered": (
        "job.accepted",
        when(
            mentions('{"delay'),
            answer("job.submit", "session.error", ERROR | {"code": "DUPLICATE_KEY"}),
        ),
    ),
    "idempotency.conflict": ("DUPLICATE_KEY", NO_KEY),
    "idempotency.per-principal": ("second principal's own", SAME_PRINCIPAL),
    "version.default": (
        "the version that ran",
        swap("session.welcome", '"default": "', '"default": "v'),
    ),
    "version.pinned": ("payload.agent", swap("job.submit", "versioned@1", "versioned@2")),
    "version.unavailable": ("AGENT_VERSION_NOT_AVAILABLE", swap("job.submit", "@999.0.0", "")),
    "trace.generated": ("a W3C trace id", put("job.accepted", "payload/trace_id", "trace-1")),
    "trace.kept": ("the submit's trace", put("job.submit", "trace_id", DELETE)),
    "end.distant-expiry": (
        "job.result or job.error",
        when(first_submit_has("lease_constraints"), drop("job.result")),
    ),
    "end.lease-timer": (
        "nothing after",
        when(follows_expiring_jobs, Rule("job.submit", ends_again)),
    ),
    "end.runtime-timer": ("nothing after", follow("TIMEOUT", "job.event", LATE_LOG)),
    "end.cancel-stops-agent": ("nothing after", follow("CANCELLED", "job.event", LATE_LOG)),
    "end.race": ("nothing after", when(after("job.result"), Rule("job.cancel", ends_again))),
    "retention.finished-job": (
        "job.subscribed",
        when(after("job.result"), put("job.subscribe", "payload/job_id", "job_0")),
    ),
    "retention.live-job": (
        "listed as running",
        when(first_submit_has("ttl_sec"), listed(lambda jobs: [])),
    ),
    "retention.from-finish": ("listed status", put("job.submit", "payload/ttl_sec", 0.01)),
    "events.order": ("the ticks", swap("log", " 7", " 8")),
    "events.sequence": ("event_seq", put("job.result", "event_seq", lambda seq, hop: seq + 1)),
    "events.progress": ("`current`", put("progress", "payload/body/current", -1)),
    "stream.chunks": ("chunk_seq", put("result_chunk", "payload/body/chunk_seq", 1)),
    "stream.never-mixed": (
        "the inline result",
        when(
            lambda f, hop: hop.first("job.submit", "payload.agent") == "mixed",
            Rule("job.error", as_both),
        ),
    ),
    "list.entries": ("last_event_seq", listed(lambda js: [j | {"last_event_seq": 0} for j in js])),
    "list.filter": ("this check's jobs", put("session.list_jobs", "payload/filter", DELETE)),
    "list.pages": ("at most 2 jobs", put("session.list_jobs", "payload/limit", DELETE)),
    "list.other-principal": ("a listing without", SAME_PRINCIPAL),
    "list.other-principal: counted": (
        "a total",
        put("session.jobs", "payload/total", lambda old, hop: 1, connection=2),
    ),
    "list.other-principal: beside the entries": (
        "a listing without",
        put("session.jobs", "payload/scanned_to", lambda old, hop: first_job(hop), connection=2),
    ),
    "list.other-principal: once it has finished": (
        "finished job",
        put("session.jobs", "payload/jobs", lambda old, hop: [{"job_id": first_job(hop)}], 2),
    ),
    "list.other-principal: by a stand-in": (
        "no entry that stands for",
        put("session.jobs", "payload/jobs", stands_in, connection=2),
    ),
    "list.hides-existence": (
        "the answer .* as filter.job_id",
        tells_of_the_job("filter.job_id", "PERMISSION_DENIED", "no"),
    ),
    "list.hides-existence: by its message": (
        "the message .* as filter.job_id",
        tells_of_the_job("filter.job_id", "JOB_NOT_FOUND", "it is not yours"),
    ),
    "list.hides-existence: as a cursor": (
        "the answer .* as cursor",
        tells_of_the_job("cursor", "PERMISSION_DENIED", "no"),
    ),
    "list.hides-existence: looked up": ("the answer .* as filter.job_id", SAME_PRINCIPAL),
    "subscribe.live": ("no history", put("job.subscribe", "payload/history", True)),
    "subscribe.end": ("final_status", put("job.error", "payload/final_status", "error", 2)),
    "subscribe.history": ("subscriber's events", put("job.subscribe", "payload/from_event_seq", 0)),
    "subscribe.own-sequence": (
        "session_id",
        put("job.event", "session_id", of_first("session.welcome", "session_id")),
    ),
    "subscribe.own-sequence: the owner's numbers": (
        "event_seq",
        when(
            after("job.subscribe"),
            put("job.event", "event_seq", lambda seq, hop: seq - 4, connection=2),
        ),
    ),
    "subscribe.unsubscribe": ("after unsubscribing", drop("job.unsubscribe")),
    "subscribe.unknown-job": ("JOB_NOT_FOUND", recode("JOB_NOT_FOUND")),
    "subscribe.other-principal": ("PERMISSION_DENIED", SAME_PRINCIPAL),
    "subscribe.other-principal: by a claim": (
        "what a stranger gets",
        put("session.hello", "payload/auth", GOOD_AUTH, connection=3),
    ),
    "subscribe.other-principal: once it has finished": (
        "PERMISSION_DENIED",
        put("session.hello", "payload/auth", GOOD_AUTH, connection=4),
    ),
    "subscribe.cannot-cancel: after unsubscribing": (
        "former",
        also_offers(ANY_SESSION_CANCELS, connection=5),
    ),
    "subscribe.cannot-cancel: after a resume": ("has resumed", Rule("job.cancel", obeys, 7)),
    "subscribe.cannot-cancel": ("from a subscriber$", also_offers(ANY_SESSION_CANCELS)),
    "subscribe.cannot-cancel: by a claim": ("that claims", also_offers("x-vendor.arcp.positions")),
    "subscribe.cannot-cancel: by a session's id": (
        "that names",
        when(
            lambda f, hop: (
                hop.connection > 1 and f["session_id"] == hop.first("session.welcome", "session_id")
            ),
            Rule("job.cancel", obeys),
        ),
    ),
    "subscribe.cannot-cancel: an orphan": (
        "has gone",
        also_offers(ANY_SESSION_CANCELS, connection=8),
    ),
    "cancel.other-session": ("from another session", also_offers(ANY_SESSION_CANCELS)),
    "cancel.other-principal": (
        "from another principal",
        SAME_PRINCIPAL,
        also_offers(ANY_SESSION_CANCELS),
    ),
    "lease.not-expanded": ("a lease within", swap("job.submit", "/data/a.txt", "/data/**")),
    "lease.enforced": ("/other/b.txt", *stays_hidden("/data/**", "/**")),
    "lease.anchored": ("/data-old/a", *stays_hidden("/data/**", "/data*/**")),
    "lease.one-segment": ("/data/a/b", *stays_hidden("/data/*", "/data/**")),
    "lease.canonical": ("%2e%2e", swap("job.submit", "%2e%2e", "dots")),
    "lease.model": ("tier-slow/large", *stays_hidden("tier-fast/*", "tier-*/*")),
    "expiry.echoed": ("expires_at", NO_EXPIRY),
    "expiry.past": ("INVALID_REQUEST", NO_EXPIRY),
    "expiry.not-utc": ("INVALID_REQUEST", swap("job.submit", "+02:00", "Z")),
    "expiry.enforced": ("job.error", NO_EXPIRY),
    "expiry.enforced: not for tools": (
        "a late tool.call",
        when(mentions('"namespace": "tool.call"'), NO_EXPIRY),
    ),
    "expiry.enforced: retryable": ("retryable", put("LEASE_EXPIRED", "payload/retryable", True)),
    "budget.echoed": ("payload.budget", put("job.accepted", "payload/budget/USD", "USD:0.50")),
    "budget.counted": ("USD 0 left", swap("job.submit", '"spend": 0.25', '"spend": 0')),
    "budget.counted: the first currency only": (
        "credits 0 left",
        swap("job.submit", '"currency": "credits"', '"currency": "EUR"'),
    ),
    "budget.counted: tools are free": (
        "tool.call with USD 0",
        when(
            mentions('"namespace": "tool.call"'), swap("job.submit", '"spend": 0.25', '"spend": 0')
        ),
    ),
    "budget.counted: exactly zero only": (
        "USD -1 left",
        swap("job.submit", '"spend": 1.25', '"spend": 0'),
    ),
    "budget.starts-at-zero": ("a job with", swap("job.submit", '"USD:0"', '"USD:1"')),
    "budget.child": (
        "a child that is given .'USD:0'",
        when(mentions('"USD:0"'), put("job.submit", "payload/input/lease/cost.budget", DELETE)),
    ),
    "budget.child: spends its parent's": (
        "USD 0 left",
        when(
            mentions("delegator"),
            put("job.submit", "payload/input/lease/cost.budget", ["USD:5", "credits:10"]),
        ),
    ),
    "budget.stops-delegation": ("BUDGET_EXHAUSTED", SPENDS_NOTHING),
    "budget.negative-cost": ("USD 0 left", *stays_hidden("USD:1.00", "USD:6")),
    "budget.negative-cost: taken as positive": (
        "USD 1 left",
        swap("job.submit", '"spend": -5', '"spend": 5'),
    ),
    "budget.not-retryable": ("retryable", put("BUDGET_EXHAUSTED", "payload/retryable", True)),
    "budget.not-retryable: in an event": (
        "a tool_result's",
        follow("metric", "job.event", RETRYABLE_REFUSAL),
    ),
    "budget.malformed": ("INVALID_REQUEST", swap("job.submit", "USD:NaN", "USD:1")),
    "delegation.child": ("a lease within", of_child("payload/lease", {"fs.read": ["/data/**"]})),
    "delegation.leased": ("PERMISSION_DENIED", *stays_hidden("sleep", "**")),
    "delegation.subset": ("/other/a", *stays_hidden("/data/*", "/**")),
    "delegation.subset: any tool": ("tool.call", swap("job.submit", '"tool.call": ["search"]', "")),
    "delegation.one-segment": ("LEASE_SUBSET_VIOLATION", *stays_hidden("/data/*", "/data/**")),
    "delegation.violation-event": ("a tool_result", drop("tool_result")),
    "delegation.budget": ("LEASE_SUBSET_VIOLATION", SPENDS_NOTHING),
    "delegation.budget: the first currency only": (
        "credits:11",
        swap("job.submit", "credits:11", "credits:1"),
    ),
    "delegation.expiry": (
        "an expiry no later",
        of_child("payload/lease_constraints/expires_at", timestamp(86400)),
    ),
    "delegation.model": ("LEASE_SUBSET_VIOLATION", *stays_hidden("tier-fast/*", "**")),
    "delegation.trace": ("on the child", of_child("payload/trace_id", "1" * 32)),
    "credentials.fields": (
        "endpoint",
        when(
            mentions("credentials"), put("job.accepted", "payload/credentials/0/endpoint", DELETE)
        ),
    ),
    "credentials.negotiated": (
        "no credentials",
        also_offers("provisioned_credentials", connection=2),
    ),
    "credentials.authenticated": ("without a token", SAME_PRINCIPAL),
    "credentials.per-job": (
        "a fresh value",
        put("job.accepted", "payload/credentials", FIRST_CREDENTIALS),
    ),
    "credentials.private": (
        "no credential value",
        put("session.jobs", "payload/credentials", FIRST_CREDENTIALS),
    ),
    "credentials.private: a rotated value": (
        "no credential value",
        put("session.jobs", "payload/events", lambda old, hop: rotations(hop)),
    ),
    "credentials.subscriber": (
        "the submitter's job.accepted",
        Rule("job.subscribed", copies_the_acceptance, connection=2),
    ),
    "credentials.subscriber: without the feature": (
        "without the feature",
        put("session.jobs", "payload/events", lambda old, hop: rotations(hop)),
    ),
    "credentials.child": (
        "constraints within",
        of_child("payload/credentials/0/constraints", {"cost.budget": ["USD:1.00"]}),
    ),
    "credentials.rotation": ("credential_rotated", drop("status")),
    "rfc1.invoke": ("one end, at the end", twice("job.completed")),
    "rfc1.bad-token": ("session.rejected", put("session.open", "payload/auth", GOOD_AUTH)),
    "rfc1.before-open": (
        "what the command led to",
        when(before_a_session, answer("tool.invoke", "job.accepted")),
    ),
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
    "rfc1.resume": ("replayed log frames", when(after("session.resume"), drop("log"))),
}
