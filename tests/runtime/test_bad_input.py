"""A bad frame costs only itself."""

import json
import random

import pytest

from arcp.wire import features
from tests.support.waiting import collect, soon, until

SUBMIT = '{"type": "job.submit", "id": "m", "payload": %s}'


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        ("null", "null"),
        ("[]", "array"),
        ('{"type": "job.sub', "truncated"),
        ("hello", "malformed"),
        (b"\xff\xfe", "malformed"),
        ('{"id": "m"}', "type"),
        ('{"type": 7}', "$.type"),
        ('{"type": "job.explode"}', "job.explode"),
        ('{"type": "job.submit", "arcp": "2.0", "payload": {"agent": "echo"}}', "2.0"),
        (SUBMIT % "{}", "agent"),
        (SUBMIT % '{"agent": 3}', "$.agent"),
        (SUBMIT % '{"agent": "Not A Name"}', "Not A Name"),
        (SUBMIT % '{"agent": "echo", "max_runtime_sec": -1}', "max_runtime_sec"),
        (SUBMIT % '{"agent": "echo", "idempotency_key": ""}', "idempotency key"),
        (SUBMIT % '{"agent": "echo", "idempotency_key": "a\\u0000"}', "idempotency_key"),
        (SUBMIT % '{"agent": "echo", "lease_request": {"fs.raed": ["/"]}}', "fs.raed"),
        (SUBMIT % '{"agent": "ticker", "input": {"n": "many"}}', "$.n"),
        pytest.param(
            SUBMIT % ('{"agent": "echo", "input": ' + "[" * 9999 + "]" * 9999 + "}"),
            "deep",
            id="nested",
        ),
        ('{"type": "job.cancel"}', "job_id"),
        ('{"type": "session.ack", "payload": {"last_processed_seq": -1}}', "last_processed_seq"),
        ('{"type": "session.hello", "payload": {}}', "already"),
    ],
)
async def test_a_bad_frame_is_refused_by_its_cause(serve, frame, cause):
    raw = await (await serve()).raw()
    job_id = (await raw.submit("sleep", {"seconds": 3600}))["job_id"]
    await raw.socket.send(frame)
    refusal = (await raw.read())["payload"]
    assert (refusal["code"], refusal["retryable"]) == ("INVALID_REQUEST", False)
    assert cause in refusal["message"]
    await raw.send("job.cancel", job_id=job_id)
    assert (await raw.read())["type"] == "job.cancelled"


async def test_a_frame_before_the_handshake_is_refused_and_closes_the_link(serve):
    raw = await (await serve()).raw(hello=False)
    refusal = (await raw.submit("echo"))["payload"]
    assert refusal["code"] == "INVALID_REQUEST" and "handshake" in refusal["message"]
    await soon(raw.socket.wait_closed())
    assert raw.socket.close_code == 1008


async def test_frames_sent_right_behind_the_hello_are_answered(serve, store):
    raw = await (await serve(store=store)).raw(hello=False)
    await raw.send("session.hello")
    await raw.send("job.submit", {"agent": "echo", "input": 1})
    types = [(await raw.read())["type"] for _ in range(3)]
    assert types == ["session.welcome", "job.accepted", "job.result"]


@pytest.mark.parametrize(
    "asked",
    [
        {"lease_request": {"cost.budget": ["USD:1"]}},
        {"lease_request": {"model.use": ["*"]}},
        {"lease_constraints": {"expires_at": "2999-01-01T00:00:00Z"}},
        {"agent": "echo@1"},
    ],
)
async def test_a_feature_that_was_not_negotiated_is_refused(serve, asked):
    raw = await (await serve()).raw(features=[])
    assert raw.frames[0]["payload"]["capabilities"]["features"] == []
    refusal = (await raw.submit(**{"agent": "echo"} | asked))["payload"]
    assert refusal["code"] == "INVALID_REQUEST" and "negotiated" in refusal["message"]


async def test_a_plain_peer_gets_no_event_of_a_feature_that_it_lacks(serve):
    async def both(input, ctx):
        for step in range(3):
            await ctx.progress(step)
            await ctx.log(str(step))

    raw = await (await serve(both)).raw(features=[])
    await raw.submit("both")
    await raw.expect("job.result")
    assert [frame["payload"]["kind"] for frame in raw.of_type("job.event")] == ["log"] * 3
    assert [frame["event_seq"] for frame in raw.frames[2:]] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "variant",
    [
        {"max_runtime_sec": 60.0},
        {"idempotency_key": None, "lease_request": None, "lease_constraints": None},
        {"lease_constraints": {"expires_at": "2999-01-01T00:00:00.123456789Z"}},
        {"x-unknown": {"a": [None]}},
    ],
)
async def test_ordinary_variants_are_accepted(serve, variant):
    raw = await (await serve()).raw()
    await raw.send("job.submit", {"agent": "echo", "input": 1.0} | variant, extra=1, job_id=None)
    assert (await raw.expect("job.result", "session.error"))["payload"]["result"] == 1.0


ODD = [
    None,
    True,
    -1,
    0,
    1e308,
    2**64,
    "",
    "\0",
    "é" * 2000,
    "job_" + "0" * 26,
    [],
    [[]],
    {},
    {"": 1},
]


def valid_frames(job_id):
    submit = {
        "agent": "ticker",
        "input": {"n": 2},
        "lease_request": {
            "fs.read": ["/a/**"],
            "net.fetch": ["https://a/**"],
            "cost.budget": ["USD:1"],
        },
        "lease_constraints": {"expires_at": "2999-01-01T00:00:00Z", "expires_in": 5},
        "idempotency_key": "k",
        "max_runtime_sec": 5,
        "ttl_sec": 5,
    }
    wanted = {"status": ["running"], "agent": "echo", "created_after": "2000-01-01T00:00:00Z"}
    artifact = {"artifact_id": "art_" + "0" * 26, "offset": 0}
    payloads = {
        "job.submit": submit,
        "job.cancel": {"reason": "r"},
        "job.subscribe": {"job_id": job_id, "history": True, "from_event_seq": 1, "after": 1},
        "job.unsubscribe": {"job_id": job_id},
        "session.list_jobs": {"filter": wanted, "limit": 1, "cursor": f"1.0:{job_id}"},
        "session.ack": {"last_processed_seq": 1},
        "session.ping": {"nonce": "n"},
        "x-vendor.arcp.answer": {"question_id": "ask_1", "value": 1},
        "x-vendor.arcp.artifact.put": artifact
        | {"data": "AAAA", "ttl_sec": 1, "content_type": "a"},
        "x-vendor.arcp.artifact.fetch": artifact,
        "x-vendor.arcp.artifact.release": artifact,
    }
    return [
        {"type": type, "id": "m", "job_id": job_id, "trace_id": "a" * 32, "payload": payload}
        for type, payload in payloads.items()
    ]


def mutate(value, chance):
    if isinstance(value, dict) and value and chance.random() < 0.9:
        key = chance.choice([*value, *["payload"] * 8 * ("payload" in value)])
        return value | {key: mutate(value[key], chance)}
    if isinstance(value, list) and value and chance.random() < 0.7:
        return [mutate(value[0], chance)]
    return chance.choice(ODD)


async def test_mutated_frames_never_crash_the_runtime_or_disturb_another_session(
    serve, store, caplog
):
    served = await serve(store=store, tokens={"a": "alice", "m": "mallory"})
    bystander = await served.connect(token="a")
    watched = await bystander.submit("ask")
    raw = await served.raw(token="m", features=features.ALL)
    own = (await raw.submit("ticker"))["job_id"]
    chance = random.Random(1)
    for _ in range(1500):
        frame = chance.choice(valid_frames(chance.choice([own, watched.id])))
        data = bytearray(json.dumps(mutate(frame, chance)).encode())
        if chance.random() < 0.15:
            data[chance.randrange(len(data))] = chance.randrange(256)
        await raw.socket.send(bytes(data))
        if chance.random() < 0.05:
            await raw.settle()

    async def all_answered():
        await raw.settle()
        return not any(one.has_requests_under_way for one in served.node.links)

    await until(all_answered)
    await raw.settle()
    codes = {frame["payload"]["code"] for frame in raw.of_type("session.error")}
    assert "INVALID_REQUEST" in codes and "INTERNAL_ERROR" not in codes
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
    (question,) = (await watched.info()).questions
    await watched.answer(question, "still here")
    assert await soon(watched.result()) == {"answer": "still here"}
    assert len(await collect(bystander.jobs())) == 1
