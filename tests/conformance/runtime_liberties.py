"""What the texts let a runtime do, and the verdict that a check must then give.

A check also skips, rather than passes, where the runtime leaves it nothing to prove.
"""

import json

from tests.conformance.mangling import DELETE, Rule, answer, drop, put, swap
from tests.conformance.runtime_faults import (
    ERROR,
    after,
    forgets_after,
    listed,
    mentions,
    when,
)

INVALID = ERROR | {"code": "INVALID_REQUEST"}


def next_number(old, hop):
    return 1 + max(frame.get("event_seq", 0) for frame in hop.seen)


def hangs_up(frame, hop):
    hop.hang_up = True
    return [frame]


def ends_the_job(code):
    error = ERROR | {"code": code, "final_status": "error", "retryable": False}
    fatal = Rule("job.result", lambda f, hop: [f | {"type": "job.error", "payload": error}])
    return when(mentions(code), fatal)


def in_details(body, hop):
    return {"phase": body["phase"], "details": body}


def streams_the_value(frame, hop):
    body = {"result_id": "r", "chunk_seq": 0, "encoding": "utf8", "more": False}
    chunk = {
        "kind": "result_chunk",
        "body": body | {"data": json.dumps(frame["payload"]["result"])},
    }
    end = {"final_status": "success", "result_id": "r"}
    return [hop.make("job.event", chunk, job_id=frame["job_id"]), frame | {"payload": end}]


def names_its_job_in_the_payload(frame, hop):
    return [frame] if "job_id" in frame["payload"] else []


NUMBERED_CANCELLED = (
    put("job.cancelled", "event_seq", next_number),
    *(
        when(after("job.cancelled"), put(type, "event_seq", lambda seq, hop: seq + 1))
        for type in ("job.event", "job.error")
    ),
)
CLOSES_AFTER_A_REFUSAL = Rule("session.error", hangs_up)
RESUMES_ONLY_BY_MESSAGE = put("session.hello", "payload/resume", DELETE)
WANTS_A_TRACEPARENT = when(
    lambda frame, hop: "-" not in frame["trace_id"], answer("job.submit", "session.error", INVALID)
)
SHOWS_NO_CHILD = when(mentions('"delegate_id"'), drop("job.accepted"))
OBEYS_NO_CANCEL = drop("job.cancel")

LIBERTIES = {
    "envelope.version: answers in 1.1": ("skip", put("session.welcome", "arcp", "1.1")),
    "envelope.version: stays silent": ("skip", drop("session.hello")),
    "input.bad-payload: closes": ("pass", CLOSES_AFTER_A_REFUSAL),
    "features.requests: closes": ("pass", CLOSES_AFTER_A_REFUSAL),
    "idempotency.conflict: closes": ("pass", CLOSES_AFTER_A_REFUSAL),
    "expiry.not-utc: closes": ("pass", CLOSES_AFTER_A_REFUSAL),
    "budget.malformed: closes": ("pass", CLOSES_AFTER_A_REFUSAL),
    "credentials.private: closes": ("pass", CLOSES_AFTER_A_REFUSAL),
    "close.bye: unknown": ("skip", answer("session.bye", "session.error", INVALID)),
    "resume.running-job: a numbered job.cancelled": ("pass", *NUMBERED_CANCELLED),
    "resume.running-job: only by message": ("pass", RESUMES_ONLY_BY_MESSAGE),
    "ack.keeps-the-rest: only by message": ("pass", RESUMES_ONLY_BY_MESSAGE),
    "ack.outlasts-window: no old session resumes": ("skip", forgets_after(5, event=0)),
    "cancel.acknowledged: names no job": (
        "pass",
        put("job.cancelled", "job_id", DELETE),
        put("job.cancelled", "payload", {}),
    ),
    "cancel.ends-job: by the payload": ("pass", Rule("job.cancel", names_its_job_in_the_payload)),
    "job.result: streamed": ("pass", Rule("job.result", streams_the_value)),
    "stream.chunks: a cap": (
        "pass",
        when(mentions('"bytes": 600000'), put("job.submit", "payload/agent", "fail")),
    ),
    "subscribe.live: events only": ("pass", drop("job.error", connection=2)),
    "cancel.other-session: nobody can": ("skip", OBEYS_NO_CANCEL),
    "list.entries: numbers from 0": (
        "pass",
        put("job.event", "event_seq", lambda seq, hop: seq - 1),
        listed(lambda jobs: [job | {"last_event_seq": 1} for job in jobs]),
    ),
    "list.other-principal: lists nothing": ("skip", put("session.jobs", "payload/jobs", [])),
    "subscribe.other-principal: not visible": (
        "pass",
        put("PERMISSION_DENIED", "payload/code", "JOB_NOT_FOUND"),
    ),
    "stream.never-mixed: no chunk": ("skip", drop("result_chunk")),
    "trace.kept: only a traceparent": ("pass", WANTS_A_TRACEPARENT),
    "lease.enforced: fatal": ("pass", ends_the_job("PERMISSION_DENIED")),
    "budget.counted: fatal": ("pass", ends_the_job("BUDGET_EXHAUSTED")),
    "budget.counted: a smaller grant": ("skip", swap("job.submit", "USD:1.00", "USD:0.50")),
    "delegation.budget: no child shown": ("pass", SHOWS_NO_CHILD),
    "delegation.expiry: no child shown": ("skip", SHOWS_NO_CHILD),
    "credentials.rotation: in details": ("pass", put("status", "payload/body", in_details)),
}
