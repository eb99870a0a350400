"""Peers whose ids or tokens look like another's, and which must not get its workarounds."""

import json

import pytest

import arcp
from arcp import events
from arcp.wire import dialects, profiles, v1
from tests.interop.conftest import Theirs
from tests.interop.peers.clients import Failed
from tests.interop.peers.csharp import CSharpClient, CSharpRuntime, stamp
from tests.interop.peers.frames import FEATURES, now, ulid, uuid7
from tests.support.waiting import soon, until

SOFTWARE = {"name": "any", "version": "1"}
HEX_TOKEN = "rt_" + "0" * 64
HELLO_ID = f"msg_{ulid()}"


@pytest.mark.parametrize(
    ("envelope", "more", "expected"),
    [
        ({"id": f"msg_{ulid()}", "timestamp": stamp()}, {}, "csharp"),
        ({"id": f"msg_{ulid()}", "timestamp": now(6)}, {}, "specification"),
        ({"id": f"msg_{ulid()}", "timestamp": {"s": 1}}, {}, "specification"),
        ({"id": f"msg_{ulid()}", "extensions": {"x-vendor.a.b": 1}}, {}, "typescript"),
        ({"id": ulid()}, {}, "specification"),
        ({"id": uuid7()}, {"client_name": "any"}, "specification"),
    ],
    ids=["c#", "php", "an odd timestamp", "typescript", "java or f#", "both names"],
)
def test_a_client_is_told_from_its_lookalike(envelope, more, expected):
    hello = {"client": SOFTWARE, "capabilities": {"features": sorted(FEATURES)}} | more
    data = json.dumps(envelope | {"type": "session.hello", "payload": hello}).encode()
    codec = dialects.detect(data)
    assert type(codec) is v1.RuntimeSide
    frame = codec.decode(data)
    assert profiles.of_client(frame.id, frame.message, frame.timestamp).name == expected


@pytest.mark.parametrize(
    ("envelope", "more", "expected"),
    [
        ({"timestamp": stamp()}, {"resume_token": HEX_TOKEN}, "csharp"),
        ({"timestamp": now(6)}, {"resume_token": HEX_TOKEN}, "specification"),
        ({}, {"resume_token": HEX_TOKEN}, "typescript"),
        ({"id": HELLO_ID}, {"resume_token": ulid()}, "fsharp"),
        ({}, {"resume_token": ulid()}, "specification"),
        ({"id": uuid7()}, {"resume_token": ulid()}, "go"),
        ({"id": ulid()}, {"resume_token": uuid7()}, "specification"),
        ({}, {"resume_token": "a" * 32, "runtime_name": "any"}, "specification"),
    ],
    ids=["c#", "another stamp", "typescript", "f#", "a ULID", "go", "java", "both names"],
)
def test_a_runtime_is_told_from_its_lookalike(envelope, more, expected):
    welcome = {"id": f"msg_{ulid()}", "type": "session.welcome"} | envelope
    data = json.dumps(welcome | {"payload": {"runtime": SOFTWARE} | more})
    frame = v1.ClientSide().decode(data.encode())
    assert profiles.of_runtime(frame.id, frame.message, frame.timestamp, HELLO_ID).name == expected


# The C# client on our runtime


@pytest.fixture
def model():
    return CSharpClient


async def test_a_refused_submit_raises_in_csharp(client):
    with pytest.raises(Failed, match="AGENT_NOT_AVAILABLE"):
        await client.submit("unknown")
    assert await client.invoke("echo", 1) == 1


async def test_refusals_spare_the_other_jobs_of_csharp(client, gate):
    job = await client.submit("gated", gate)
    assert await client.invoke("unknown") == "AGENT_NOT_AVAILABLE"
    watch = await client.request("job.subscribe", job_id=f"job_{ulid()}")
    assert await client.outcome(watch) == "JOB_NOT_FOUND"
    await client.invoke("release", gate)
    assert await client.result(job) == "through"


async def test_csharp_gets_a_large_value_in_chunks(client):
    job = await client.submit("large", 1_200_000)
    assert await client.result(job) is None
    assert json.loads(job.data()) == ["é" * 600_000]


# Our client on the C# runtime


@pytest.fixture
async def theirs(stack):
    model = await stack.enter_async_context(CSharpRuntime().serve())
    return Theirs("csharp", model.url, model, stack)


async def test_a_cancel_names_its_job_in_the_payload_too(theirs, gate):
    job = await (await theirs.connect()).submit("gated", gate)
    await soon(job.cancel())
    with pytest.raises(arcp.Cancelled):
        await soon(job.result())


async def test_a_silent_job_on_csharp_is_waited_for_after_a_drop(theirs, gate):
    session, proxy = await theirs.behind_proxy()
    job = await session.submit("gated", gate)
    session._exchange.request_timeout = 1
    theirs.model.heartbeat = 0.33
    proxy.cut()
    # On TypeScript it would have been given up before the last of these listings.
    await until(lambda: len(theirs.model.of_type("session.list_jobs")) > 5)
    await theirs.release(gate)
    assert await soon(job.result()) == "through"
    logs = [event.message async for event in job.events() if isinstance(event, events.Log)]
    assert logs == ["before", "after"]
