"""What a job reports, its events and its end, to the dialect and back."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw

from arcp import events
from arcp.values import ArtifactRef
from arcp.wire import messages as m
from arcp.wire.rfc1 import shapes, vocabulary
from arcp.wire.rfc1.envelope import Form, Received

_SAME_BODY = {"log": "log", "job.progress": "progress", "job.result_chunk": "result_chunk"}
_OTHER_EVENTS = ("stream.open", "stream.chunk", "stream.close", "stream.error")
ENDS = ("job.completed", "job.failed", "job.cancelled", "tool.result", "tool.error")
EVENTS = frozenset(
    {*_SAME_BODY, *_OTHER_EVENTS, "job.started", "metric", "event.emit", "artifact.ref"}
)


def write_event(event: m.JobEvent) -> Form:
    """An event that fits none of the dialect's types is an `event.emit` named after its kind."""
    with suppress(msgspec.ValidationError):
        if event.kind == "log":
            return Form("log", msgspec.json.decode(event.body, type=shapes.Log))
        if event.kind == "progress":
            return Form("job.progress", msgspec.json.decode(event.body, type=shapes.Progress))
        if event.kind == "result_chunk":
            return Form("job.result_chunk", event.body)
        if event.kind == "metric":
            one = msgspec.json.decode(event.body, type=events.Metric)
            metric = shapes.Metric(one.name, one.value, one.unit or "", one.dimensions)
            return Form("metric", metric)
    return Form("event.emit", shapes.Emit(event.kind, event.body))


def read_event(frame: Received) -> m.JobEvent:
    kind = _SAME_BODY.get(frame.type, frame.type)
    body: Any = frame.payload
    if frame.type == "event.emit":
        emitted = frame.read(shapes.Emit)
        kind, body = emitted.name, emitted.data
    elif frame.type == "job.started":
        kind, body = "status", events.Status("running", frame.read(shapes.Started).description)
    elif frame.type == "metric":
        with suppress(msgspec.ValidationError):
            one = frame.read(shapes.Metric)
            body = events.Metric(one.name, one.value, one.unit or None, one.dims)
    elif frame.type == "artifact.ref":
        made = read_artifact(frame)
        kind = "artifact_ref"
        body = events.ArtifactRef(made.uri, made.media_type, made.size, made.sha256)
    return m.JobEvent(kind, _time(frame), body if type(body) is Raw else _raw(body))


def read_artifact(frame: Received) -> shapes.Artifact:
    return frame.read(shapes.ArtifactRef).artifact or frame.read(shapes.Artifact)


def write_end(end: m.JobEnd, *, extended: bool) -> Form:
    if end.code is None:
        completed = shapes.Completed(end.result, None, end.result_id, end.result_size, end.summary)
        if not extended and len(end.result) <= m.MAX_REPEATED_RESULT:
            completed.result = end.result
        return Form("job.completed", completed, ("result", "result_id", "result_size", "summary"))
    if end.final_status == "cancelled":
        return Form("job.cancelled", shapes.Reason(end.message), ("message",))
    return Form("job.failed", vocabulary.write_error(end), ("message", "details"))


def read_end(frame: Received) -> m.JobEnd:
    if frame.type == "job.cancelled":
        reason = frame.read(shapes.Reason).reason
        return m.JobEnd("cancelled", code="CANCELLED", message=reason or "the job was cancelled")
    if frame.type in ("job.failed", "tool.error"):
        error = vocabulary.read_error(frame.read(shapes.Error), None)
        return m.JobEnd(
            "timed_out" if error.code == "TIMEOUT" else "error",
            code=error.code,
            message=error.message,
            retryable=error.retryable,
            details=error.details,
        )
    done = frame.read(shapes.Completed)
    done.value = done.value or done.result
    if not done.value and (ref := done.result_ref) is not None:
        done.value = _raw(ArtifactRef(ref.uri, ref.sha256, ref.size, ref.media_type))
    return m.JobEnd(
        "success",
        done.value,
        result_id=done.result_id,
        result_size=done.result_size,
        summary=done.summary,
    )


def _raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def _time(frame: Received) -> datetime | None:
    try:
        return msgspec.convert(frame.timestamp, datetime)
    except msgspec.ValidationError:
        return None
