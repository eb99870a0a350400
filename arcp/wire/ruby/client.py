"""Our client's side, once a welcome has shown that the runtime is Ruby's."""

from typing import Any

import msgspec

from arcp.wire import messages as m
from arcp.wire import v1
from arcp.wire.ruby import leases
from arcp.wire.ruby.payloads import Fields, Respelled, fields_of, read


def _reply(fields: Fields) -> None:
    fields["request_id"] = fields.get("reply_to")


def _reply_with_lease(fields: Fields) -> None:
    _reply(fields)
    if read(fields, "lease", dict) is not None:
        fields["lease"] = leases.to_ours(fields_of(fields["lease"]), known_only=False)


def _listing(fields: Fields) -> None:
    _reply(fields)
    fields["jobs"] = jobs = read(fields, "jobs", list[dict[str, Any]])
    for job in jobs or ():
        job["budget"] = job.get("budget_remaining")
        job["lease_constraints"] = {"expires_at": job.get("lease_expires_at")}


class ClientSide(v1.ClientSide):
    payloads = dict(v1.ClientSide.payloads) | {
        "session.error": Respelled(m.Failure, _reply),
        "session.jobs": Respelled(m.Jobs, _listing),
        "job.accepted": Respelled(m.Accepted, _reply_with_lease),
        "job.subscribed": Respelled(m.Subscribed, _reply_with_lease),
        "job.error": Respelled(m.JobEnd, _reply),
    }

    def encode(
        self, message: m.Message, id: str, job_id: str | None = None, trace_id: str | None = None
    ) -> bytes:
        frame = fields_of(super().encode(message, id, job_id, trace_id))
        frame["payload"] = payload = fields_of(frame["payload"])
        if isinstance(message, m.Submit):
            payload.pop("lease_request", None)
            if message.lease_request:
                payload["lease_request"] = leases.to_theirs(message.lease_request)
        elif isinstance(message, m.Hello) and message.resume is not None:
            payload["resume"] = fields_of(payload["resume"])
            payload["resume"]["token"] = message.resume.resume_token
        return msgspec.json.encode(frame)

    def decode(self, data: bytes) -> m.Frame:
        frame = super().decode(data)
        message = frame.message
        if isinstance(message, m.JobEnd) and message.code and message.request_id is not None:
            # This refuses a cancel or a subscription. The job itself has not failed.
            frame.message = m.Failure(
                message.code,
                message.message or "",
                message.retryable,
                message.details,
                message.request_id,
            )
        return frame
