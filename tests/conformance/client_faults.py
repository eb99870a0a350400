"""For each client check, a fault that it must catch, and words of the complaint it must make.

The proxy sits on the client's side of the wire: to the suite, what it does is the client's doing.
"""

from tests.conformance.mangling import DELETE, HIDE_THE_END, Rule, answer, drop, put, swap

ERROR = {"code": "INTERNAL_ERROR", "message": "broken on purpose", "retryable": True}


def hangs(op):
    """A client that does not notice the end of its connection."""
    return f"the client's {op} to return or raise", HIDE_THE_END


def fails_the_job(selects):
    """A client that gives up its latest job on seeing such a frame."""

    def act(frame, hop):
        job_id = hop.all("job.accepted")[-1]["job_id"]
        seq = {"event_seq": frame["event_seq"]} if "event_seq" in frame else {}
        return [hop.make("job.error", ERROR | {"final_status": "error"}, job_id=job_id, **seq)]

    return Rule(selects, act)


def refuses_if(selects, offends):
    """A client that takes such a frame for an error."""

    def act(frame, hop):
        return [hop.make("session.error", ERROR) if offends(frame) else frame]

    return Rule(selects, act)


def leaks(type, path):
    return put("job.submit", "note", lambda old, hop: hop.all(type) and hop.first(type, path))


def recode(code):
    return put(code, "payload/code", "INTERNAL_ERROR")


def takes_repeat_as_new(frame, hop):
    """A client that matches acceptances by order alone."""
    return put("", "payload/request_id", hop.all("job.submit")[-1]["id"]).act(frame, hop)


def forgets_the_end(frame, hop):
    """A client that goes on listening after a job's first end."""
    if len(hop.all("job.result")) > 1:
        return [frame]
    return [frame | {"type": "job.event", "payload": {"kind": "thought", "body": {"text": ""}}}]


def stops_reading(frame, hop):
    """A client whose reader dies, unnoticed, of a frame that is no JSON object."""
    return [] if hop.all("not an object") else [frame]


def reorders(frame, hop):
    """A client that hands on a job's second and third events the other way round."""
    body = frame["payload"]["body"]
    body["message"] = {"2": "4", "4": "2"}.get(body["message"], body["message"])
    return [frame]


def ends_the_stream(frame, hop):
    """A client whose event stream ends as if its job had."""
    end = {"type": "job.result", "payload": {"final_status": "success"}}
    return [frame, frame | end | {"event_seq": frame["event_seq"] + 1}]


def closes_the_gap(frame, hop):
    return [frame | {"event_seq": len(hop.all("job.event"))}]


def assumes(feature):
    """A client that uses a feature whatever the welcome says."""
    return put("session.welcome", "payload/capabilities/features", [feature])


FAULTS = {
    "client.hello": ("the caller's token", put("session.hello", "payload/auth/token", DELETE)),
    "client.envelope": ("session_id", put("job.submit", "session_id", DELETE)),
    "client.submit": ("lease_request", put("job.submit", "payload/lease_request", DELETE)),
    "client.plain-frames": (
        "connect to succeed",
        refuses_if("session.welcome", lambda frame: "session_id" not in frame["payload"]),
    ),
    "client.unknown-fields": (
        "submit to succeed",
        refuses_if("job.accepted", lambda frame: "x_future" in frame),
    ),
    "client.features": ("outside the negotiated features", assumes("list_jobs")),
    "client.lease-features": ("no cost.budget", assumes("cost.budget")),
    "client.version-feature": ("no version", assumes("agent_versions")),
    "client.pong": ("ping_nonce", put("session.pong", "payload/ping_nonce", "another")),
    "client.close": ("^session.close$", put("session.close", "type", "session.bye")),
    "client.bye": ("the runtime's session.bye", answer("session.bye", "session.bye")),
    "client.bad-token": ("UNAUTHENTICATED", recode("UNAUTHENTICATED")),
    "client.unknown-type": ("result to succeed", fails_the_job("x-vendor.weather")),
    "client.bad-frames": (
        "result to return or raise",
        Rule("job.result", stops_reading),
        drop("not an object"),
    ),
    "client.events": ("the log messages", Rule("log", reorders)),
    "client.unknown-kind": ("logs to succeed|the log messages", fails_the_job("x-vendor.weather")),
    "client.job-error": ("retryable", put("job.error", "payload/retryable", True)),
    "client.vendor-error": ("ACME_OUT_OF_PAPER", recode("ACME_OUT_OF_PAPER")),
    "client.timed-out": ("result to return or raise", drop("TIMEOUT")),
    "client.cancel": ("that job.cancel names", put("job.cancel", "job_id", "job_another")),
    "client.budget": (
        "submit to succeed",
        refuses_if("job.accepted", lambda frame: frame["payload"]["budget"]),
    ),
    "client.unknown-scheme": (
        "submit to succeed",
        refuses_if("job.accepted", lambda frame: "signed_url" in str(frame)),
    ),
    "client.private-token": ("stay private", leaks("session.welcome", "payload.resume_token")),
    "client.private-credential": ("stay private", leaks("job.accepted", "payload.credentials")),
    "client.chunks": ("the base64 result", put("result_chunk", "payload/body/encoding", "utf8")),
    "client.broken-stream": (
        "result to raise",
        swap("result_chunk", '"chunk_seq": 2', '"chunk_seq": 1'),
    ),
    "client.after-the-end": ("the log messages", Rule("job.result", forgets_the_end)),
    "client.lost.handshake": hangs("connect"),
    "client.lost.submit": hangs("submit"),
    "client.lost.result": hangs("result"),
    "client.lost.events": ("logs to raise", Rule("log", ends_the_stream)),
    "client.lost.list": hangs("list"),
    "client.lost.subscribe": hangs("subscribe"),
    "client.refused.submit": ("AGENT_NOT_AVAILABLE", recode("AGENT_NOT_AVAILABLE")),
    "client.refused.by-job-error": ("submit to return or raise", drop("job.error")),
    "client.refused.alone": (
        "submit to succeed",
        Rule("session.error", lambda frame, hop: [frame, hop.make("session.error", ERROR)]),
    ),
    "client.instant-result": ("result to return or raise", drop("job.result")),
    "client.stray-replies": ("the second submit", Rule("job.accepted", takes_repeat_as_new)),
    "client.resume": (
        "last_event_seq",
        put("session.hello", "payload/resume/last_event_seq", 0, connection=2),
    ),
    "client.gap": ("to connect again", Rule("job.event", closes_the_gap)),
    "client.rfc1.invoke": ("timestamp", put("tool.invoke", "timestamp", DELETE)),
    "client.rfc1.nack": ("submit to return or raise", drop("nack")),
    "client.rfc1.early-failure": ("submit to return or raise", drop("job.failed")),
    "client.rfc1.lost": hangs("submit"),
}
