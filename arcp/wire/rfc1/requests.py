"""What a client sends, to the dialect and back."""

import math

from arcp.errors import ARCPError, ArtifactNotFound, InvalidRequest, JobNotFound
from arcp.wire import messages as m
from arcp.wire.rfc1 import capabilities, shapes, vocabulary
from arcp.wire.rfc1.envelope import (
    ANSWER,
    FRAME_SIZE,
    NODES,
    SEND,
    TEAMS_NAMES,
    TEAMS_REQUESTS,
    Form,
    Received,
)

_BINARY = "application/octet-stream"


def unimplemented(what: str) -> ARCPError:
    return ARCPError(f"this runtime does not support {what}", code="UNIMPLEMENTED")


def write(message: m.Message, job_id: str | None) -> Form:
    """Raises an `ARCPError` for what would make the Rust SDK drop the link."""
    match message:
        case m.Submit():
            if message.idempotency_key == "":
                raise InvalidRequest("an idempotency key cannot be empty")
            lease = vocabulary.write_lease(message.lease_request, message.lease_constraints)
            invoke = shapes.Invoke(message.agent, message.input or m.NULL, None, lease)
            return Form("tool.invoke", invoke, ("agent", "input", "idempotency_key"))
        case m.Ack():
            return Form("session.ack", message, ("last_processed_seq",))
        case m.Ping():
            return Form("ping", m.Ping(message.nonce), ("nonce",))
        case m.Pong():
            return Form("session.pong", message, ("ping_nonce", "received_at"))
        case m.Cancel():
            cancel = shapes.Cancel("job", _job(job_id or message.job_id), message.reason)
            return Form("cancel", cancel, ("reason", "job_id"))
        case m.Subscribe():
            wanted = shapes.JobSubscribe(_job(message.job_id), message.history)
            wanted.from_event_seq = message.from_event_seq
            return Form("job.subscribe", wanted, ("job_id", "history", "from_event_seq"))
        case m.Unsubscribe():
            return Form("job.unsubscribe", {"job_id": _job(message.job_id)}, ("job_id",))
        case m.ListJobs():
            by = message.filter or m.JobFilter()
            states = vocabulary.write_statuses(by.status or []) or None
            filter = shapes.ListFilter(states, by.agent, by.created_after)
            listing = shapes.ListJobs(filter, message.limit, message.cursor)
            return Form("session.list_jobs", listing, ("limit", "cursor"))
        case m.PutArtifact():
            keep = None if message.ttl_sec is None else math.ceil(message.ttl_sec)
            media_type = message.content_type or _BINARY
            put = shapes.ArtifactPut(media_type, message.data, message.sha256, keep)
            return Form("artifact.put", put, ("data", "content_type", "sha256"))
        case m.FetchArtifact():
            return Form("artifact.fetch", _artifact(message.artifact_id), ("artifact_id",))
        case m.ReleaseArtifact():
            return Form("artifact.release", _artifact(message.artifact_id), ("artifact_id",))
        case m.Answer():
            return Form("event.emit", shapes.Emit(ANSWER, message.value or m.NULL), ("value",))
        case m.Send():
            return Form("event.emit", shapes.Emit(SEND, message.value or m.NULL), ("value",))
        case m.ListNodes():
            return Form("event.emit", shapes.Emit(NODES))
        case m.Close():
            return Form("session.close", shapes.Reason(message.reason), ("reason",))
        case m.Hello():
            return _write_hello(message)
    if name := TEAMS_NAMES.get(type(message)):
        return Form("event.emit", shapes.Emit(name))
    raise InvalidRequest(f"the rfc1 dialect has no form for {type(message).__name__}")


def _write_hello(hello: m.Hello) -> Form:
    if hello.resume is not None:
        resume = shapes.Resume(hello.resume.resume_token, hello.resume.last_event_seq)
        return Form("session.resume", resume)
    client = hello.client or m.Software()
    opening = shapes.Open(m.Auth("none"), shapes.Identity(client.name, client.version))
    if hello.auth is not None and hello.auth.token:
        opening.auth, opening.capabilities = hello.auth, capabilities.OURS
    else:
        opening.capabilities = capabilities.OURS | {"anonymous": True}
    return Form("session.open", opening, ("auth", "client"))


def _has_prefix(id: object, prefix: str) -> bool:
    return isinstance(id, str) and id.startswith(prefix) and id != prefix


def _job(id: str | None) -> str:
    if id is None or not _has_prefix(id, "job_"):
        raise JobNotFound(f"there is no job {id!r}: a job's id starts with job_")
    return id


def _artifact(id: str) -> shapes.ArtifactId:
    if not _has_prefix(id, "art_"):
        raise ArtifactNotFound(f"there is no artifact {id!r}: an artifact's id starts with art_")
    return shapes.ArtifactId(id)


def read(frame: Received, *, extended: bool) -> m.Message:
    """Raises an `ARCPError` for what is not supported, and msgspec's for what is malformed."""
    match frame.type:
        case "tool.invoke":
            return _read_invoke(frame)
        case "session.ack":
            return frame.read(m.Ack)
        case "ping" | "session.ping":
            return frame.read(m.Ping)
        case "pong" | "session.pong" | "ack":
            return m.Pong()
        case "cancel":
            cancel = frame.read(shapes.Cancel)
            if cancel.target != "job":
                raise unimplemented(f"a cancel whose target is {cancel.target[:80]!r}")
            return m.Cancel(cancel.reason, cancel.target_id)
        case "job.subscribe":
            wanted = frame.read(shapes.JobSubscribe)
            return m.Subscribe(wanted.job_id, wanted.history, wanted.from_event_seq)
        case "job.unsubscribe":
            return frame.read(m.Unsubscribe)
        case "session.list_jobs":
            return _read_listing(frame.read(shapes.ListJobs))
        case "artifact.put":
            put = frame.read(shapes.ArtifactPut)
            return m.PutArtifact(
                put.data, content_type=put.media_type, sha256=put.sha256, ttl_sec=put.retain_seconds
            )
        case "artifact.fetch":
            return m.FetchArtifact(frame.read(shapes.ArtifactId).artifact_id, whole=not extended)
        case "artifact.release":
            return m.ReleaseArtifact(frame.read(shapes.ArtifactId).artifact_id)
        case "event.emit" if request := _read_emitted(frame.read(shapes.Emit)):
            return request
        case "session.close":
            return m.Close(frame.read(shapes.Reason).reason)
        case "session.open":
            opening = frame.read(shapes.Open)
            client = m.Software(who.kind, who.version) if (who := opening.client) else None
            offered = capabilities.of_client(opening.capabilities)
            return m.Hello(client, opening.auth, m.Capabilities(None, offered, None, FRAME_SIZE))
        case "session.resume":
            resume = frame.read(m.Resume)
            return m.Hello(resume=resume) if frame.extended else resume
    raise unimplemented(f"messages of type {frame.type[:80]!r}")


def _read_emitted(emitted: shapes.Emit) -> m.Message | None:
    """One of our own requests. The envelope's extension has the rest of its fields."""
    if emitted.name == ANSWER:
        return m.Answer("", emitted.data)
    if emitted.name == SEND:
        return m.Send("", emitted.data)
    if kind := TEAMS_REQUESTS.get(emitted.name):
        return kind()
    return m.ListNodes() if emitted.name == NODES else None


def _read_invoke(frame: Received) -> m.Submit:
    invoke = frame.read(shapes.Invoke)
    asked = invoke.lease_request or {}
    if invoke.cost_budget is not None and asked.get("cost_budget") is None:
        asked["cost_budget"] = invoke.cost_budget
    lease, constraints = vocabulary.read_lease(asked)
    return m.Submit(invoke.tool, invoke.arguments, lease, constraints, frame.idempotency_key)


def _read_listing(listing: shapes.ListJobs) -> m.ListJobs:
    by = listing.filter or shapes.ListFilter()
    if by.created_before is not None:
        raise unimplemented("the filter created_before")
    filter = m.JobFilter(vocabulary.read_statuses(by.status or []), by.agent, by.created_after)
    return m.ListJobs(filter, listing.limit, listing.cursor)
