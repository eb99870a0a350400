"""Our runtime, as a client of the older dialect sees it in plain frames."""

import asyncio
import json

import pytest

from arcp.ids import new_id
from tests.dialects import rust
from tests.support.raw import Raw
from tests.support.waiting import TIMEOUT, soon

ENDS = ("job.completed", "job.failed", "job.cancelled")
RUST_CAPABILITIES = {"streaming": True, "artifacts": True, "subscriptions": True}
TOKENS = {"a": "alice", "b": "bob"}
TICKING = {"n": 10_000, "delay": 0.005}


class OldRaw(Raw):
    async def send(self, type, payload=None, **envelope):
        head = {"id": new_id("msg"), "timestamp": "2030-01-01T00:00:00.123456789Z"}
        return await super().send(type, payload, **head | envelope)

    async def read(self):
        async with asyncio.timeout(TIMEOUT):
            self.frames.append(rust.check(await self.socket.recv()))
        assert "extensions" not in self.frames[-1]
        return self.frames[-1]

    async def ask(self, type, payload=None, **envelope):
        """The first frame that is correlated with the request."""
        id = await self.send(type, payload, **envelope)
        while (frame := await self.read()).get("correlation_id") != id:
            pass
        return frame

    async def invoke(self, tool, arguments=None, **envelope):
        return await self.ask("tool.invoke", {"tool": tool, "arguments": arguments}, **envelope)

    async def observe(self, **filter):
        return (await self.ask("subscribe", {"filter": filter}))["payload"]["subscription_id"]

    async def observed(self):
        return (await self.expect("subscribe.event"))["payload"]["event"]


@pytest.fixture
def old(stack):
    async def open(served, token="a", *, greet=True):
        raw = await OldRaw.open(served.url)
        stack.push_async_callback(raw.close)
        if greet:
            opening = {
                "auth": {"scheme": "bearer", "token": token},
                "client": {"kind": "arcp-rs", "version": "2.0.0"},
                "capabilities": RUST_CAPABILITIES | {"checkpoints": True},
            }
            raw.accepted = (await raw.ask("session.open", opening))["payload"]
            raw.session_id = raw.accepted["session_id"]
        return raw

    return open


async def test_a_capability_is_true_only_if_both_sides_have_it(serve, old):
    capabilities = (await old(await serve())).accepted["capabilities"]
    assert {"name": "versioned", "versions": ["1", "2"], "default": "1"} in capabilities.pop(
        "agents"
    )
    assert capabilities == RUST_CAPABILITIES


async def test_every_frame_of_a_job_is_correlated_with_its_invoke(serve, old):
    raw = await old(await serve())
    accepted = await raw.invoke("progress", {"n": 1})
    await raw.expect(*ENDS)
    types = ["job.accepted", "job.started", "job.progress", "job.progress", "job.completed"]
    assert [(f["type"], f["correlation_id"], f["job_id"]) for f in raw.frames[1:]] == [
        (type, accepted["correlation_id"], accepted["job_id"]) for type in types
    ]


async def test_a_small_value_also_has_the_name_that_swift_reads(serve, old):
    raw = await old(await serve())
    await raw.invoke("echo", [1])
    assert (await raw.expect(*ENDS))["payload"] == {"value": [1], "result": [1]}


async def test_a_client_that_drops_chunks_gets_a_streamed_result_whole(serve, old):
    async def writer(input, ctx):
        for _ in range(3):
            await ctx.write("x" * 500_000)

    raw = await old(await serve(writer))
    await raw.invoke("writer")
    assert (await raw.expect(*ENDS))["payload"] == {"value": "x" * 1_500_000}


async def test_a_budget_may_stand_beside_the_lease(serve, old):
    raw = await old(await serve())
    invoke = {"tool": "echo", "arguments": {}, "cost_budget": ["USD:5"]}
    assert (await raw.ask("tool.invoke", invoke))["payload"]["lease"] == {"cost_budget": ["USD:5"]}


@pytest.mark.parametrize(
    ("type", "payload"),
    [
        ("interrupt", {"target": "job", "target_id": "job_1", "prompt": "stop"}),
        ("stream.open", {"kind": "text"}),
        ("permission.grant", {}),
        ("lease.refresh", {}),
        ("resume", {}),
        ("backpressure", {}),
        ("session.authenticate", {"response": "x"}),
        ("event.emit", {"name": "anything"}),
        ("job.submit", {"agent": "echo"}),
        ("cancel", {"target": "stream", "target_id": "str_1"}),
        ("subscribe", {"since": {"after_message_id": "msg_1"}}),
        ("session.list_jobs", {"filter": {"created_before": "2030-01-01T00:00:00Z"}}),
    ],
)
async def test_what_is_not_supported_gets_a_nack_that_says_so(serve, old, type, payload):
    raw = await old(await serve())
    nack = await raw.ask(type, payload)
    assert (nack["type"], nack["payload"]["code"]) == ("nack", "UNIMPLEMENTED")
    assert "does not support" in nack["payload"]["message"]
    assert (await raw.ask("ping"))["type"] == "pong"


@pytest.mark.parametrize(
    ("type", "payload", "answer", "cause"),
    [
        ("tool.invoke", {"arguments": {}}, "job.failed", "tool"),
        ("tool.invoke", {"tool": "echo", "cost_budget": ["5"]}, "job.failed", "budget"),
        ("tool.invoke", {"tool": "echo", "lease_request": {"expires_at": 1}}, "job.failed", "str"),
        ("tool.invoke", {"tool": "echo", "lease_request": {"fs.read": 1}}, "job.failed", "array"),
        ("artifact.put", {"media_type": "a/b", "data": "!"}, "nack", "base64"),
        ("artifact.put", {"media_type": "a/b", "data": "", "sha256": "0"}, "nack", "sha256"),
        ("cancel", {"target": "job"}, "nack", "target_id"),
        ("session.list_jobs", {"cursor": "junk"}, "nack", "cursor"),
        ("session.open", {"auth": {"scheme": "none"}}, "nack", "handshake already"),
    ],
)
async def test_a_malformed_request_is_refused_with_its_cause(
    serve, old, type, payload, answer, cause
):
    raw = await old(await serve())
    refusal = await raw.ask(type, payload)
    assert (refusal["type"], refusal["payload"]["code"]) == (answer, "INVALID_ARGUMENT")
    assert cause in refusal["payload"]["message"]
    assert (await raw.invoke("echo"))["type"] == "job.accepted"


@pytest.mark.parametrize(
    "text",
    ["null", '{"type": "ping"', '{"type": "ping"}', '{"type": "ping", "id": "x", "job_id": 1}'],
)
async def test_what_is_no_envelope_gets_a_nack(serve, old, text):
    raw = await old(await serve())
    await raw.socket.send(text)
    nack = json.loads(await soon(raw.socket.recv()))
    assert (nack["type"], nack["payload"]["code"]) == ("nack", "INVALID_ARGUMENT")


async def test_a_repeated_id_and_an_optional_unknown_type_are_skipped(serve, old):
    raw = await old(await serve())
    await raw.ask("ping", id="msg_twice")
    await raw.send("ping", id="msg_twice")
    await raw.send("arcpx.other.thing.v1", extensions={"optional": True})
    pong = await raw.ask("session.ping", {"nonce": "n", "sent_at": "2030-01-01T00:00:00Z"})
    assert [frame["type"] for frame in raw.frames[1:]] == ["pong", "session.pong"]
    assert pong["payload"]["ping_nonce"] == "n"


async def test_a_cancel_is_accepted_once_and_refused_for_others(serve, old):
    served = await serve(tokens=TOKENS)
    raw, stranger = await old(served), await old(served, "b")
    job_id = (await raw.invoke("sleep", {"seconds": 60}))["job_id"]
    cancel = {"target": "job", "target_id": job_id, "reason": "enough", "deadline_ms": 5000}
    assert (await stranger.ask("cancel", cancel))["type"] == "cancel.refused"
    assert (await raw.ask("cancel", cancel))["payload"] == {"target_id": job_id}
    end = await raw.read()
    assert (end["type"], end["payload"]) == ("job.cancelled", {"reason": "enough"})


async def test_close_is_answered(serve, old):
    assert (await (await old(await serve())).ask("session.close"))["type"] == "session.closed"


async def test_a_resume_replays_and_goes_on_with_a_running_job(serve, old):
    served = await serve(tokens=TOKENS)
    raw = await old(served)
    accepted = await raw.invoke("ticker", {"n": 20, "delay": 0.005})
    while (await raw.read()).get("event_seq") != 2:
        pass
    await raw.close()
    resume = {"resume_token": raw.accepted["resume_token"], "last_event_seq": 1}
    again = await old(served, greet=False)
    resumed = await again.ask("session.resume", resume)
    assert (resumed["type"], resumed["session_id"]) == ("session.resumed", raw.session_id)
    assert (await again.expect(*ENDS))["correlation_id"] == accepted["correlation_id"]
    assert [frame["event_seq"] for frame in again.frames[1:]] == list(range(2, 22))
    rejected = await (await old(served, greet=False)).ask("session.resume", resume)
    assert rejected["type"] == "session.rejected"
    assert rejected["payload"]["code"] == "RESUME_WINDOW_EXPIRED"


@pytest.mark.parametrize(("strict", "answer"), [(False, "accepted"), (True, "refused")])
async def test_a_strict_runtime_lets_only_the_submitter_cancel(serve, old, strict, answer):
    served = await serve(strict=strict)
    submitter, other = await old(served), await old(served)
    ids = [(await submitter.invoke("sleep", {"seconds": 600}))["job_id"] for _ in range(3)]
    await other.ask("job.subscribe", {"job_id": ids[0]})
    for raw, id, expected in [(other, ids[0], answer), (submitter, ids[1], "accepted")]:
        reply = await raw.ask("cancel", {"target": "job", "target_id": id})
        assert reply["type"] == f"cancel.{expected}"
    ours = await (await served.connect(dialect="rfc1")).subscribe(ids[2])
    await ours.cancel()
    assert (await ours.info()).status == "cancelled"


async def test_a_session_is_resumed_only_in_its_own_dialect(serve, old):
    served = await serve()
    resume = {"resume_token": (await old(served)).accepted["resume_token"], "last_event_seq": 0}
    refusal = await (await served.raw(hello=False)).hello(resume=resume)
    assert "speaks the rfc1 dialect" in refusal["payload"]["message"]
    resumed = await (await old(served, greet=False)).ask("session.resume", resume)
    assert resumed["type"] == "session.resumed"


async def test_a_request_before_the_handshake_is_refused_in_its_dialect(serve, old):
    raw = await old(await serve(), greet=False)
    nack = await raw.invoke("echo")
    assert nack["type"] == "nack"
    assert "before the handshake" in nack["payload"]["message"]


async def test_an_open_subscription_sees_its_principals_jobs_and_no_others(serve, old):
    served = await serve(tokens=TOKENS)
    raw, alice, bob = await old(served), *[await served.connect(token=t) for t in TOKENS]
    await alice.invoke("echo", "before")
    running = await alice.submit("ask")
    question = await soon(anext(running.events()))
    await raw.observe(types=["job.completed"])
    await bob.invoke("echo", "of bob")
    await running.answer(question.request_id, "Ada")
    assert (await raw.observed())["payload"]["value"] == {"answer": "Ada"}
    await alice.invoke("echo", "later")
    assert (await raw.observed())["payload"]["value"] == "later"
    assert {frame["type"] for frame in raw.frames[2:]} == {"subscribe.event"}
    await raw.invoke("echo", "its own")
    assert (await raw.observed())["payload"]["value"] == "its own"
    assert len(raw.of_type("job.completed")) == 1


@pytest.mark.parametrize("by", ["session_id", "trace_id"])
async def test_a_subscription_filters_by_session_or_trace(serve, old, by):
    served = await serve()
    raw, wanted, other = await old(served), await old(served), await old(served)
    await raw.observe(**{by: [wanted.session_id if by == "session_id" else "ab" * 16]})
    for client in (other, raw):
        await client.invoke("echo", "unwanted")
    await wanted.invoke("echo", "wanted", trace_id="ab" * 16)
    assert (await raw.observed())["type"] == "job.started"
    assert (await raw.observed())["payload"]["value"] == "wanted"


async def test_a_subscription_to_a_job_ends_with_unsubscribe(serve, old):
    served = await serve(tokens=TOKENS)
    job = await (await served.connect(token="a")).submit("ticker", TICKING)
    raw, stranger = await old(served), await old(served, "b")
    refused = await stranger.ask("subscribe", {"filter": {"job_id": [job.id]}})
    assert refused["payload"]["code"] == "PERMISSION_DENIED"
    ended, kept = await raw.observe(job_id=[job.id]), await raw.observe(job_id=[job.id])
    while (await raw.read())["subscription_id"] != ended:
        pass
    await raw.send("unsubscribe", {"subscription_id": ended})
    await raw.ask("ping")
    assert [(await raw.read())["subscription_id"] for _ in range(3)] == [kept] * 3
    await job.cancel()
