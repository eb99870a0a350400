"""Every field of a client's frame has a limit of length, count and depth."""

import itertools
import json
import logging
import tracemalloc

import msgspec
import pytest

import arcp
from arcp import units
from arcp.runtime.service import directory
from arcp.wire import bounds, decoding, features, v1
from arcp.wire.codec import BadFrame
from arcp.wire.rfc1 import runtime as rfc1
from tests.sharing import specimens
from tests.support.waiting import soon, until

MIB = 1024**2
CODECS = {"v1": v1.RuntimeSide, "rfc1": rfc1.RuntimeSide}
ERRORS = ("session.error", "nack", "job.failed")
SMALL = {"id_size": 40, "field_length": 50, "field_items": 100, "fields_size": 2000, "depth": 10}
# Only these may be large. Each has limits of its own, in the service.
VALUES = {
    "job.submit": "input",
    "x-vendor.arcp.answer": "value",
    "x-vendor.arcp.send": "value",
    "x-vendor.arcp.artifact.put": "data",
    "tool.invoke": "arguments",
    "event.emit": "data",
    "artifact.put": "data",
}
# Only these may be as long as `fields_size` allows. A lease has limits of its own, and the runtime
# keeps none of the others whole.
LONG = {"lease_request", "token", "client", "capabilities", "nonce", "reason", "message", "details"}

each_dialect = pytest.mark.parametrize("dialect", list(CODECS))


def decode(dialect, frame):
    codec = CODECS[dialect]()
    codec.bounds = bounds.Bounds(**SMALL)
    return codec.decode(json.dumps(frame).encode())


def fields_of(dialect):
    """Each frame with each place in it, and with a place that no message declares."""
    for frame in specimens.frames(dialect):
        decode(dialect, frame)
        paths = [path for path, _ in specimens.places(frame)]
        for path in [*paths, ("unknown",), ("payload", "unknown")]:
            if path[:2] != ("payload", VALUES.get(frame["type"])):
                yield frame, path


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


async def welcomed(served, dialect):
    if dialect == "v1":
        return await served.raw(features=features.ALL)
    raw = await served.raw(hello=False)
    opening = {"auth": {"scheme": "none"}, "capabilities": {"artifacts": True}}
    await raw.send("session.open", opening, extensions={"arcpx.arcp.fields.v1": {}})
    await raw.expect("session.accepted")
    return raw


@each_dialect
@pytest.mark.parametrize(
    ("limit", "value"),
    [
        ("fields_size", "a" * 2000),
        ("field_items", [0] * 101),
        ("field_items", dict.fromkeys(map(str, range(101)), 0)),
        ("depth", nested(20)),
    ],
    ids=["size", "items", "keys", "depth"],
)
def test_no_field_of_any_message_escapes(dialect, limit, value):
    for frame, path in fields_of(dialect):
        with pytest.raises(BadFrame) as bad:
            decode(dialect, specimens.replaced(frame, path, value))
        if path not in (("type",), ("payload",)):  # These are read to find the user's value.
            assert f"{limit} limit of {SMALL[limit]}" in bad.value.error.message, (frame, path)


@each_dialect
def test_no_long_text_gets_past_a_codec(dialect):
    text, refusals = "job_" + "x" * 60, set()
    for frame, path in fields_of(dialect):
        try:
            read = decode(dialect, specimens.replaced(frame, path, text))
        except BadFrame as bad:
            refusals.update(limit for limit in SMALL if f"the {limit} limit" in bad.error.message)
            continue
        read.payload = msgspec.Raw(b"null")
        for where, value in specimens.places(json.loads(msgspec.json.encode(read))):
            assert value != text or LONG.intersection(where), (frame, path)
    assert refusals == {"id_size", "field_length"}


@each_dialect
async def test_a_refusal_names_its_setting_and_its_request(serve, dialect):
    raw = await welcomed(await serve(limits=arcp.Limits(**SMALL | {"fields_size": 999})), dialect)
    for limit, payload in {
        "field_length limit of 50": {"cursor": "a" * 51},
        "field_items limit of 100": {"filter": {"status": ["a"] * 101}},
        "fields_size limit of 999": {"unknown": "a" * 999},
        "depth limit of 10": {"unknown": nested(20)},
    }.items():
        id = await raw.send("session.list_jobs", payload)
        refusal = await raw.expect(*ERRORS)
        assert limit in refusal["payload"]["message"]
        assert id in (refusal["payload"].get("request_id"), refusal.get("correlation_id"))
    await raw.settle()


@each_dialect
@pytest.mark.parametrize("id", ["i" * 400_000, "\1" * 43], ids=["long", "escaped"])
async def test_a_long_id_makes_no_job_and_is_not_repeated(serve, dialect, id):
    served = await serve()
    raw = await welcomed(served, dialect)
    kind = "job.submit" if dialect == "v1" else "tool.invoke"
    await raw.send(kind, {"agent": "echo", "tool": "echo"}, id=id)
    refusal = await raw.expect("job.accepted", *ERRORS)
    assert "id_size limit of 256" in refusal["payload"].get("message", "")
    assert len(json.dumps(refusal)) < 1000
    await raw.send(kind, {"agent": "echo", "tool": "echo"}, id="i" * 256)
    await raw.expect("job.accepted")


@each_dialect
@pytest.mark.parametrize("flaw", ["keys", "inner keys", "unknown field", "cut short"])
def test_a_large_bad_frame_builds_no_objects(dialect, flaw):
    keys = b",".join(b'"%x":0' % number for number in range(60_000))
    data = (
        b'{"id":"mine","type":"session.ack",%b'
        % {
            "keys": b'%b,"event_seq":"a"}' % keys,
            "inner keys": b'"payload":{%b}}' % keys,
            "unknown field": b'"unknown":[%b[]]}' % (b"[]," * 2 * MIB),
            "cut short": b'"payload":{%b' % keys,
        }[flaw]
    )
    tracemalloc.start()
    try:
        with pytest.raises(BadFrame) as bad:
            CODECS[dialect]().decode(data)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert bad.value.envelope.id == "mine"
    assert peak < 5 * MIB


def test_a_large_bad_frame_is_not_searched_for_its_id(monkeypatch):
    read, pick = [], decoding._pick
    monkeypatch.setattr(decoding, "_pick", lambda *it: read.append(len(it[0])) or pick(*it))
    with pytest.raises(BadFrame):
        v1.RuntimeSide().decode(b'{"payload":{"id":"inner","unknown":"%b"}}' % (b"a" * 5 * MIB))
    assert sum(read) < MIB


@each_dialect
async def test_no_field_limit_touches_a_users_value(serve, dialect):
    limits = arcp.Limits(field_length=64, field_items=1e2, fields_size=2e3)
    session = await (await serve(limits=limits)).connect(dialect=dialect)
    deep = {"input": {"arguments": nested(198)}}
    for input in ("a" * 5000, list(range(5000)), dict.fromkeys(map(str, range(5000))), deep):
        assert await soon(session.invoke("echo", input)) == input
    data = bytes(range(256)) * 20
    assert await soon(session.fetch_artifact(await soon(session.put_artifact(data)))) == data


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_value_is_found_wherever_it_stands(order):
    value = ['"input": \\', {"input": [0] * 30_000}]
    parts = [("type", "job.submit"), ("x", {"input": [1]}), ("payload", {"input": value})]
    frame = dict(parts[at] for at in order)
    frame["payload"]["agent"] = "echo"
    for indent in (None, 2):
        read = v1.RuntimeSide().decode(json.dumps(frame, indent=indent).encode())
        assert json.loads(bytes(read.message.input)) == value
        assert bytes(read.message.input).endswith(b"]")


def test_a_large_field_elsewhere_is_not_taken_for_the_value():
    payload = {"agent": "echo", "input": 1}
    frame = {"type": "job.submit", "x": {"input": "a" * 3000}, "payload": payload}
    with pytest.raises(BadFrame, match="fields_size"):
        decode("v1", frame)


@each_dialect
async def test_no_number_is_too_large_to_be_answered(serve, store, dialect, caplog):
    served = await serve(store=store)
    session, raw = await served.connect(), await welcomed(served, dialect)
    job = await soon(session.submit("echo"))
    artifact = (await soon(session.put_artifact(b"abc"))).uri.rpartition("/")[2]
    unset = dict.fromkeys(("expires_at", "cost_budget", "filter", "cursor", "after_ts", "sha256"))
    given = unset | {"agent": "echo", "tool": "echo", "job_id": job.id, "artifact_id": artifact}
    ids = (f"id{number}" for number in itertools.count())
    for frame in specimens.frames(dialect, **given):
        if frame["type"] in ("session.close", "session.bye"):
            continue
        for path, value in specimens.places(frame):
            if type(value) in (int, float):
                for number in (10**400, -(10**400), 2**63 - 1, 2**64, 1.7e308):
                    id = next(ids)
                    sent = specimens.replaced(frame, path, number) | {"id": id}
                    await raw.socket.send(json.dumps(sent).replace('_key": "a', f'_key": "{id}'))
    await raw.settle()
    await until(lambda: not any(link.has_requests_under_way for link in served.node.links))
    await raw.settle()
    codes = {frame["payload"]["code"] for frame in raw.of_type(*ERRORS, "job.error")}
    assert not codes & {"INTERNAL_ERROR", "INTERNAL"}
    assert [record for record in caplog.records if record.levelno >= logging.ERROR] == []


@each_dialect
async def test_a_max_runtime_of_400_digits_means_for_ever(serve, dialect):
    raw = await welcomed(await serve(), dialect)
    for number, reply in ((10**400, "job.accepted"), (-(10**400), "must be positive")):
        fields = {"max_runtime_sec": number, "idempotency_key": reply}
        if dialect == "v1":
            await raw.send("job.submit", {"agent": "echo"} | fields)
        else:
            extensions = {"arcpx.arcp.fields.v1": fields}
            await raw.send("tool.invoke", {"tool": "echo"}, extensions=extensions)
        while reply not in json.dumps(frame := await raw.read()):
            assert "INTERNAL" not in json.dumps(frame)
    assert units.seconds(10**5000, "it") == units.seconds(1e300, "it")
    with pytest.raises(arcp.InvalidRequest):
        units.seconds(-(10**5000), "it")


@pytest.mark.parametrize("cursor", ["1.0:job_\0", f"1.0:job_{'0' * 25}\0"])
def test_a_cursor_that_holds_nul_never_reaches_the_store(cursor):
    with pytest.raises(arcp.InvalidRequest, match="is not a cursor"):
        directory._place(cursor)
