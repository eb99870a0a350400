"""Our runtime's side, for Ruby's client. Its fields go beside those of the specification."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw

from arcp.errors import LeaseSubsetViolation
from arcp.lease import BUDGET, parse_budget
from arcp.wire import messages as m
from arcp.wire import records, v1
from arcp.wire.bounds import nests_beyond
from arcp.wire.codec import BadFrame, Route
from arcp.wire.ruby import leases
from arcp.wire.ruby.payloads import Fields, Respelled, fields_of, read

_DEEPEST_PAYLOAD = 99  # Ruby reads JSON to a depth of 100, and the envelope takes one level.
_LARGEST_MEASURED = 2 * 1024 * 1024  # A larger record would hold up the event loop.
_TOO_DEEP = "is nested too deeply for Ruby's JSON parser; flatten it, or send it as text"

_encode = msgspec.json.encode


def _hello(fields: Fields) -> None:
    """Ruby's client does not show a program its event numbers, so a resume may name none."""
    resume = read(fields, "resume", dict[str, Any])
    if resume is not None and "token" in resume:
        after = resume.get("last_event_seq") or 0
        token = resume["token"]
        fields["resume"] = {"resume_token": token, "last_event_seq": after} if token else None


def _submit(fields: Fields) -> None:
    if read(fields, "lease_request", dict) is None:
        return
    asked = fields_of(fields["lease_request"])
    fields["lease_request"] = lease = leases.to_ours(asked, known_only=True)
    constraints = read(fields, "lease_constraints", dict[str, Any]) or {}
    if constraints.get("expires_at") is None and "expires_at" in asked:
        fields["lease_constraints"] = {"expires_at": asked["expires_at"]}
    if (most := constraints.get("max_budget")) is not None:
        limits = parse_budget(msgspec.convert(most, list[str]))
        for currency, amount in parse_budget(lease.get(BUDGET, ())).items():
            if currency not in limits or amount > limits[currency]:
                raise LeaseSubsetViolation(f"the budget in {currency} is over max_budget")


def _list_jobs(fields: Fields) -> None:
    filter = read(fields, "filter", dict[str, Any])
    if filter and isinstance(status := filter.get("status"), str):
        fields["filter"] = filter | {"status": [status]}


class RuntimeSide(v1.RuntimeSide):
    payloads = dict(v1.RuntimeSide.payloads) | {
        "session.hello": Respelled(m.Hello, _hello),
        "session.list_jobs": Respelled(m.ListJobs, _list_jobs),
        "job.submit": Respelled(m.Submit, _submit),
    }

    def __init__(self) -> None:
        super().__init__()
        self._subscribing: dict[str, str] = {}  # It has the job of each unanswered subscription.

    def decode(self, data: bytes) -> m.Frame:
        try:
            frame = super().decode(data)
        except LeaseSubsetViolation as error:
            refusal = BadFrame.of_envelope(data, error)
            refusal.forget_long_id(self.bounds)
            raise refusal from None
        except BadFrame as bad:
            if bad.envelope is not None:
                self._note_subscription(bad.envelope)
            raise
        self._note_subscription(frame)
        return frame

    def _note_subscription(self, frame: m.Frame) -> None:
        if frame.type == "job.subscribe" and frame.id and frame.job_id:
            self._subscribing[frame.id] = frame.job_id

    def encode(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes:
        request_id = getattr(message, "request_id", None)
        job_id = self._subscribing.pop(request_id or "", job_id)
        frame = fields_of(super().encode(message, job_id, trace_id))
        frame["payload"] = payload = fields_of(frame["payload"])
        if request_id is not None:
            payload["reply_to"] = request_id
        if job_id is not None:
            payload["job_id"] = job_id
        if isinstance(message, m.Accepted):
            payload["lease"] = _granted(message)
        elif isinstance(message, m.Failure) and job_id is not None:
            # A subscriber waits for no reply. Only a job's end stops it reading.
            frame["type"], payload["final_status"] = "job.error", "error"
        elif isinstance(message, m.Jobs):
            payload["jobs"] = [_listed(job) for job in message.jobs or ()]
        elif isinstance(message, m.Welcome) and message.runtime is not None:
            payload["runtime_name"] = message.runtime.name
            payload["runtime_version"] = message.runtime.version
        return _encode(frame)

    def encode_records(
        self, route: Route, log: Sequence[bytes], seq: int, pos: int, /
    ) -> list[bytes]:
        log = [_readable(_with_fields(record)) for record in log]
        frames = super().encode_records(route, log, seq, pos)
        if log and log[-1][0] in records.TERMINAL:  # The payload is the frame's last field.
            frames[-1] = b'%b,"job_id":%b}}' % (frames[-1][:-2], _encode(route.job_id))
        return frames


def _granted(accepted: m.Accepted) -> dict[str, Any]:
    return leases.to_theirs(accepted.lease or {}) | {
        "id": f"lse_{accepted.job_id}",
        "issued_at": accepted.accepted_at,
        "expires_at": accepted.lease_constraints and accepted.lease_constraints.expires_at,
    }


def _listed(job: m.JobSummary) -> Fields:
    return fields_of(_encode(job)) | {
        "lease_expires_at": job.lease_constraints and job.lease_constraints.expires_at,
        "budget_remaining": job.budget and {name: str(left) for name, left in job.budget.items()},
    }


def _readable(record: bytes) -> bytes:
    """One frame that Ruby cannot parse ends its reader, and with it all the session's calls."""
    if len(record) > _LARGEST_MEASURED or not nests_beyond(record, _DEEPEST_PAYLOAD):
        return record
    if record[0] in records.TERMINAL:
        lost = m.Failure("INTERNAL_ERROR", f"the job's outcome {_TOO_DEEP}", retryable=False)
        return records.error((records.read_end(record).completed_at or "").encode(), "error", lost)
    event = records.read_event(record)
    body = {"level": "warn", "message": f"a {event.kind} event {_TOO_DEEP}"}
    return b"%c%b" % (records.EVENT, _encode(m.JobEvent("log", event.ts, Raw(_encode(body)))))


def _with_fields(record: bytes) -> bytes:
    """Ruby shows the rest of a status, such as a rotated credential, only if it is in `fields`."""
    if record[0] in records.SPOKEN or not record.startswith(b'{"kind":"status"', 1):
        return record
    body = fields_of(records.read_event(record).body)
    rest = {name: value for name, value in body.items() if name not in ("phase", "message")}
    return records.with_body(record, {"fields": rest} | body) if rest else record
