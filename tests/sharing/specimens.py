"""A frame of every type that a client can send, with every field filled in from its declaration."""

import ast
import inspect
import json
from datetime import UTC, datetime
from textwrap import dedent

import msgspec
from msgspec import inspect as types

from arcp.errors import InvalidRequest
from arcp.wire import messages as m
from arcp.wire import v1
from arcp.wire.rfc1 import envelope, requests, runtime, shapes

_OLDER_PAYLOADS = {
    "tool.invoke": shapes.Invoke,
    "session.ack": m.Ack,
    "ping": m.Ping,
    "session.ping": m.Ping,
    "pong": m.Message,
    "session.pong": m.Message,
    "ack": m.Message,
    "cancel": shapes.Cancel,
    "job.subscribe": shapes.JobSubscribe,
    "job.unsubscribe": m.Unsubscribe,
    "session.list_jobs": shapes.ListJobs,
    "subscribe": shapes.Subscribe,
    "unsubscribe": shapes.Subscription,
    "artifact.put": shapes.ArtifactPut,
    "artifact.fetch": shapes.ArtifactId,
    "artifact.release": shapes.ArtifactId,
    "event.emit": shapes.Emit,
    "session.close": shapes.Reason,
    "session.open": shapes.Open,
    "session.resume": m.Resume,
}
# A codec would refuse any other value of these. `None` leaves a field out.
_READABLE = {
    "arcp": "1.1",
    "job_id": "job_1",
    "artifact_id": "art_1",
    "target": "job",
    "name": envelope.SEND,
    "lease_request": {"tool.call": ["a"]},
    "created_before": None,
    "since": None,
    "extensions": None,
}
_SCALARS = {
    types.StrType: "a",
    types.IntType: 1,
    types.FloatType: 1.5,
    types.BoolType: True,
    types.BytesType: "YWJj",
    types.DateTimeType: datetime(2030, 1, 1, tzinfo=UTC).isoformat(),
    types.RawType: ["a"],
    types.AnyType: "a",
}


def _specimen(kind, given):
    match kind:
        case types.StructType():
            fields = {field.encode_name: _field(field, given) for field in kind.fields}
            return {name: value for name, value in fields.items() if value is not None}
        case types.UnionType():
            return _specimen(kind.types[0], given)
        case types.LiteralType():
            return kind.values[0]
        case types.CollectionType():
            return [_specimen(kind.item_type, given)]
        case types.DictType():
            return {"a": _specimen(kind.value_type, given)}
    return _SCALARS[type(kind)]


def _field(field, given):
    if field.name not in given:
        return _specimen(field.type, given)
    value = given[field.name]
    return [value] if isinstance(field.type, types.CollectionType) else value


def _frames(envelope, payloads, given):
    for name, payload in payloads.items():
        content = {"type": name, "payload": _specimen(types.type_info(payload), given)}
        yield _specimen(types.type_info(envelope), given | content | {"message": None})


def _types_compared_in(function):
    """The texts that a function holds `frame.type` against."""
    for node in ast.walk(ast.parse(dedent(inspect.getsource(function)))):
        if isinstance(node, ast.MatchValue):
            yield node.value.value
        elif isinstance(node, ast.Compare) and ast.unparse(node.left) == "frame.type":
            yield from (one.value for one in ast.walk(node) if isinstance(one, ast.Constant))


def frames(dialect, **given):
    """`given` has the value for each field of some name."""
    given = _READABLE | given
    if dialect == "v1":
        yield from _frames(m.Frame, v1._FROM_CLIENT, given)
        return
    readers = requests.read, runtime.RuntimeSide._read
    assert {name for one in readers for name in _types_compared_in(one)} == set(_OLDER_PAYLOADS)
    yield from _frames(envelope.Received, _OLDER_PAYLOADS, given)
    # Our own client adds the fields that the dialect lacks.
    for kind in v1._FROM_CLIENT.values():
        message = msgspec.json.decode(
            json.dumps(_specimen(types.type_info(kind), given)), type=kind
        )
        try:
            form = requests.write(message, given["job_id"])
        except InvalidRequest:
            continue
        frame = envelope.enclose(form, "a", "a")
        frame.extensions = envelope.Extensions(envelope.remaining_fields(message, form))
        yield json.loads(msgspec.json.encode(frame))


def places(value, path=()):
    """The path to each value in a frame, with that value."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key), inner
            yield from places(inner, (*path, key))


def replaced(value, path, new):
    copy, key = value.copy(), path[0]
    copy[key] = replaced(copy[key], path[1:], new) if path[1:] else new
    return copy
