"""Single frames in the forms that implementations vary in."""

import json

import pytest
from msgspec import Raw
from websockets.asyncio.server import broadcast

import arcp
from arcp import events
from arcp.wire import bodies, profiles, v1
from arcp.wire.messages import JobEvent, Ping
from tests.interop.peers.clients import GoClient, TypeScriptClient
from tests.interop.peers.frames import FEATURES, ulid, uuid7
from tests.interop.support import only
from tests.support.waiting import soon

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"

# To our runtime


@pytest.mark.parametrize(
    ("id", "name", "capabilities", "expected"),
    [
        (ulid(), "any", {"features": FEATURES, "agents": []}, "python"),
        (f"msg_{ulid()}", "any", {"features": TypeScriptClient.features}, "typescript"),
        (uuid7(), "arcp-go-client", {"features": ["ack"]}, "go"),
        (uuid7(), "renamed", {"features": GoClient.features}, "go"),
        (uuid7(), "renamed", {"features": GoClient.features[2:]}, "go"),
        (uuid7(), "any", {"features": sorted(FEATURES)}, "specification"),
        (uuid7(), "any", {"features": FEATURES}, "specification"),
        (ulid(), "any", {"features": FEATURES}, "specification"),
        ("1", "any", None, "specification"),
    ],
    ids=[
        "python",
        "typescript",
        "go",
        "renamed go",
        "fewer features",
        "sorted",
        "a UUID",
        "a ULID",
        "bare",
    ],
)
def test_a_client_is_known_by_its_first_frame(id, name, capabilities, expected):
    hello = {"client": {"name": name, "version": "1"}, "capabilities": capabilities}
    text = json.dumps({"id": id, "type": "session.hello", "payload": hello})
    frame = v1.RuntimeSide().decode(text.encode())
    assert profiles.of_client(frame.id, frame.message).name == expected


@pytest.mark.parametrize("stray", ["text", 1, [], {"nonce": "other"}])
def test_an_unknown_envelope_field_named_message_is_ignored(stray):
    ping = {"type": "session.ping", "message": stray, "payload": {"nonce": "n"}}
    for side in (v1.RuntimeSide(), v1.ClientSide()):
        assert side.decode(json.dumps(ping).encode()).message == Ping("n")


async def test_our_own_runtime_is_taken_for_no_other(serve):
    session = await (await serve()).connect()
    assert session._exchange.terms.profile.name == "specification"


@pytest.mark.parametrize(
    ("sent", "answered"),
    [("1", "1"), ("1.0", "1.1"), ("1.1", "1.1"), ("1.7", "1.1"), (None, "1.1")],
)
async def test_any_first_version_is_taken(serve, sent, answered):
    raw = await (await serve()).raw(hello=False)
    await raw.send("session.hello", {"auth": {"scheme": "bearer", "token": ""}}, arcp=sent)
    await raw.welcome()
    await raw.send("job.submit", {"agent": "echo"}, arcp=sent)
    await raw.expect("job.result")
    assert [frame["arcp"] for frame in raw.frames] == [answered] * 3


@pytest.mark.parametrize(
    ("payload", "envelope"),
    [
        ({}, {"id": "same each time"}),
        ({}, {"session_id": None}),
        ({}, {"session_id": "sess_stale"}),
        ({"new": {"a": 1}}, {"new": 1, "extensions": {"bad key": 1}}),
        ({"lease_request": None, "idempotency_key": None}, {"trace_id": None, "job_id": None}),
    ],
    ids=["a repeated id", "no session id", "a stale one", "unknown fields", "nulls"],
)
async def test_harmless_variations_are_accepted(serve, payload, envelope):
    raw = await (await serve()).raw()
    for n in (1, 2):
        await raw.send("job.submit", {"agent": "echo", "input": n} | payload, **envelope)
        assert (await raw.expect("job.result", "session.error"))["payload"]["result"] == n


@pytest.mark.parametrize("trace", [TRACE, f"00-{TRACE}-00f067aa0ba902b7-01"])
async def test_a_trace_id_in_either_form_comes_back_as_32_digits_with_the_request_id(serve, trace):
    raw = await (await serve()).raw()
    id = await raw.send("job.submit", {"agent": "echo"}, trace_id=trace)
    accepted = await raw.expect("job.accepted")
    payload = accepted["payload"]
    assert (accepted["trace_id"], payload["trace_id"], payload["request_id"]) == (TRACE, TRACE, id)
    assert (payload["job_id"], payload["lease"]) == (accepted["job_id"], {})


async def test_an_unknown_type_is_refused_and_a_binary_frame_is_read(serve):
    raw = await (await serve()).raw()
    await raw.send("job.levitate")
    assert (await raw.read())["payload"]["code"] == "INVALID_REQUEST"
    await raw.socket.send(b'{"id": "1", "type": "job.submit", "payload": {"agent": "echo"}}')
    assert (await raw.read())["type"] == "job.accepted"


async def test_a_frame_over_a_mebibyte_is_taken_but_none_is_sent(serve):
    raw = await (await serve()).raw()
    await raw.submit("echo", "x" * 1_500_000)
    assert (await raw.expect("job.result", "job.error"))["payload"]["result_size"] >= 1_500_000
    assert max(len(json.dumps(frame)) for frame in raw.frames) < 2**20


async def test_a_bad_token_closes_the_socket(serve):
    raw = await (await serve(tokens={"secret": "alice"})).raw(hello=False)
    assert (await raw.hello("wrong"))["payload"]["code"] == "UNAUTHENTICATED"
    await soon(raw.socket.wait_closed())


async def test_the_resume_message_of_the_newer_text_works_too(serve):
    served = await serve()
    raw, again = await served.raw(), await served.raw(hello=False)
    await raw.submit("echo", 1)
    await raw.expect("job.result")
    await again.send("session.resume", {"resume_token": raw.token, "last_event_seq": 0})
    assert [(await again.read())["type"] for _ in "12"] == ["session.welcome", "job.result"]


# To our client


@only("go")
@pytest.mark.parametrize(
    "vary",
    [
        lambda frame: json.dumps(frame | {"arcp": "1"}),
        lambda frame: json.dumps(frame | {"id": "same each time"}),
        lambda frame: json.dumps(frame | {"trace_id": f"00-{TRACE}-00f067aa0ba902b7-01"}),
        lambda frame: json.dumps(frame | {"session_id": None, "new": 1}),
        lambda frame: json.dumps(frame | {"payload": {"details": None, **frame["payload"]}}),
        lambda frame: json.dumps(frame).encode(),
    ],
    ids=["version 1", "repeated ids", "a traceparent", "no session id", "nulls", "binary"],
)
async def test_the_client_takes_harmless_variations(theirs, vary):
    session = await theirs.connect()
    unknown = {"arcp": "1.1", "id": "1", "type": "job.levitated", "payload": {}}
    theirs.model.write = lambda peer, frame: [
        broadcast([peer.socket], text) for text in (json.dumps(unknown), vary(frame))
    ]
    assert await soon(session.invoke("ticker", {"n": 2})) == {"n": 2}


@only("go")
async def test_the_client_takes_agents_as_bare_names(theirs):
    theirs.model.describe_agent = lambda name: name
    assert arcp.AgentInfo("echo", []) in (await theirs.connect()).agents


@only("go")
async def test_the_client_takes_a_vendors_error_code(theirs):
    session = await theirs.connect()
    job = await session.submit("sleep", {"seconds": 600})
    failure = {"final_status": "error", "code": "OUT_OF_CHEESE", "message": "", "retryable": True}
    theirs.model.publish(theirs.model.jobs[job.id], "job.error", failure)
    with pytest.raises(arcp.ARCPError) as caught:
        await soon(job.result())
    assert (caught.value.code, caught.value.retryable) == ("OUT_OF_CHEESE", True)


@only("typescript")
async def test_errors_of_a_child_an_ended_job_or_the_heartbeat_answer_no_submit(theirs):
    model, session = theirs.model, await theirs.connect()
    ended = await session.submit("echo")
    await soon(ended.result())
    submit = model.on_job_submit

    def after_others(peer, *request):
        child = {"job_id": "job_child", "lease": {}, "delegate_id": "d1"}
        failure = {"final_status": "error", "code": "INTERNAL_ERROR", "message": "boom"}
        model.send(peer, "job.accepted", child, job_id="job_child")
        model.send(peer, "job.error", failure, numbered=True, job_id="job_child")
        model.send(peer, "job.error", failure, numbered=True, job_id=ended.id)
        model.send(peer, "session.error", {"code": "HEARTBEAT_LOST", "message": "silent"})
        submit(peer, *request)

    model.on_job_submit = after_others
    assert await soon(session.invoke("echo", 1)) == 1


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("log", {"level": "INFO", "message": "m", "fields": {}}, events.Log("INFO", "m")),
        (
            "tool_call",
            {"name": "t", "arguments": [1], "tool_call_id": "c"},
            events.ToolCall("t", "c", [1]),
        ),
        ("tool_result", {"tool_call_id": "c", "output": 2}, events.ToolResult("c", 2)),
        ("metric", {"name": "n", "value": 1, "dims": {}}, events.Metric("n", 1, None, {})),
        ("metric", {"name": "n", "value": 1, "attributes": {}}, events.Metric("n", 1, None, {})),
        (
            "artifact_ref",
            {"uri": "u", "media_type": "a/b", "size_bytes": 3},
            events.ArtifactRef("u", "a/b", 3),
        ),
        ("delegate", {"agent": "a", "child_job_id": "j"}, events.Delegate("a", None, "j")),
    ],
)
def test_event_bodies_are_read_in_each_sdks_spelling(kind, body, expected):
    assert bodies.to_event(JobEvent(kind, None, Raw(json.dumps(body)))) == expected
