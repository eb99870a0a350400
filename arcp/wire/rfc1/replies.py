"""A runtime's replies to requests that succeed, to the dialect and back."""

import msgspec

from arcp.wire import messages as m
from arcp.wire import teams
from arcp.wire.rfc1 import reports, shapes, vocabulary
from arcp.wire.rfc1.envelope import NODES, TEAMS_NAMES, TEAMS_REPLIES, Form, Received

_SAID = ("job_id", "request_id")


def write(message: m.Message) -> Form:
    match message:
        case m.Accepted():
            lease = vocabulary.write_lease(message.lease, message.lease_constraints)
            credentials = vocabulary.write_credentials(message.credentials)
            accepted = shapes.JobAccepted(message.job_id, lease, credentials)
            return Form("job.accepted", accepted, (*_SAID, "lease", "lease_constraints"))
        case m.CancelAccepted():
            return Form("cancel.accepted", {}, _SAID)
        case m.Subscribed():
            subscribed = shapes.JobSubscribed(
                message.job_id,
                vocabulary.write_status(message.current_status),
                message.agent,
                message.subscribed_from or 0,
                bool(message.replayed),
                message.parent_job_id,
                message.trace_id,
            )
            return Form("job.subscribed", subscribed, (*_SAID, "agent", "trace_id"))
        case m.Jobs():
            entries = [_write_entry(job) for job in message.jobs or ()]
            page = shapes.Jobs(message.request_id, entries, message.next_cursor)
            return Form("session.jobs", page, (*_SAID, "next_cursor"))
        case m.ArtifactStored():
            id = message.uri.rpartition("/")[2]
            made = shapes.Artifact(
                id, message.uri, message.content_type, message.size, message.sha256
            )
            return Form("artifact.ref", shapes.ArtifactRef(made), message.__struct_fields__)
        case m.ArtifactData():
            put = shapes.ArtifactPut(message.content_type, message.data, message.sha256)
            return Form("artifact.put", put, (*_SAID, "data", "content_type", "sha256"))
        case m.Done():
            return Form("ack", {}, _SAID)
        case m.Nodes():
            return Form("event.emit", shapes.Emit(NODES), _SAID)
        case m.Ping():
            return Form("session.ping", message, message.__struct_fields__)
        case m.Closed() | m.Bye():
            return Form("session.closed", shapes.Reason(message.reason), ("reason",))
    if name := TEAMS_NAMES.get(type(message)):
        return Form("event.emit", shapes.Emit(name))
    raise TypeError(f"the rfc1 dialect has no form for {type(message).__name__}")


def _write_entry(job: m.JobSummary) -> shapes.ListEntry:
    return shapes.ListEntry(
        job.job_id,
        job.agent,
        vocabulary.write_status(job.status),
        job.created_at,
        job.last_event_seq or 0,
        job.parent_job_id,
        job.trace_id,
    )


def read(frame: Received, request: m.Message, request_id: str) -> m.Message | None:
    """The reply that `frame` is to `request`, if it is one."""
    match frame.type, request:
        case "job.accepted", m.Submit(agent=agent):
            accepted = frame.read(shapes.JobAccepted)
            lease, constraints = vocabulary.read_lease(accepted.lease)
            return m.Accepted(
                accepted.job_id,
                agent,
                lease,
                lease_constraints=constraints,
                credentials=vocabulary.read_credentials(accepted.credentials),
                trace_id=frame.trace_id,
                request_id=request_id,
            )
        case "cancel.accepted", m.Cancel():
            return m.CancelAccepted(None, request_id)
        case "job.subscribed", m.Subscribe():
            found = frame.read(shapes.JobSubscribed)
            return m.Subscribed(
                found.job_id,
                vocabulary.read_status(found.current_status),
                found.agent,
                parent_job_id=found.parent_job_id,
                trace_id=found.trace_id,
                subscribed_from=found.subscribed_from,
                replayed=found.replayed,
                request_id=request_id,
            )
        case "session.jobs", m.ListJobs():
            page = frame.read(shapes.Jobs)
            return m.Jobs([_read_entry(job) for job in page.jobs], page.next_cursor, request_id)
        case "artifact.ref", m.PutArtifact():
            made = reports.read_artifact(frame)
            return m.ArtifactStored(made.uri, made.size, made.media_type, made.sha256, request_id)
        case "artifact.put", m.FetchArtifact():
            put = frame.read(shapes.ArtifactPut)
            return m.ArtifactData(put.data, len(put.data), put.media_type, put.sha256, request_id)
        case "pong", m.Ping(nonce=nonce):
            return m.Pong(nonce)  # the Rust runtime does not echo it
        case "ack" | "pong", m.Answer() | m.Send() | m.ReleaseArtifact() | teams.DeleteJob():
            return m.Done(request_id)
        case "event.emit", m.ListNodes():
            return m.Nodes([], request_id)
        case "event.emit", _ if kind := TEAMS_REPLIES.get(frame.read(shapes.Emit).name):
            return msgspec.convert({"request_id": request_id}, kind)
    return None


def _read_entry(job: shapes.ListEntry) -> m.JobSummary:
    return m.JobSummary(
        job.job_id,
        job.agent,
        vocabulary.read_status(job.status),
        created_at=job.created_at,
        last_event_seq=job.last_event_seq,
        parent_job_id=job.parent_job_id,
        trace_id=job.trace_id,
    )
