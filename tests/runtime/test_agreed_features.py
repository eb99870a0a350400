"""A session uses only the features that both sides named."""

import pytest

from arcp.testing import ManualClock
from arcp.wire import features
from arcp.wire.rfc1.envelope import FIELDS
from tests.authority.upstreams import Keys
from tests.support.raw import SPECIFIED
from tests.support.waiting import soon

LONG = {"seconds": 600}
TRACE, SPAN = "ab" * 16, "cd" * 8


def naming(*vendor_features):
    return {"features": [*SPECIFIED, *vendor_features]}


@pytest.mark.parametrize("agreed", [False, True])
async def test_only_with_positions_can_a_subscriber_call_itself_the_submitter(serve, agreed):
    served = await serve(credentials=Keys(), secret_key="a secret key")
    job = await (await served.connect()).submit("sleep", LONG, budget="USD:1")
    raw = await served.raw(**naming(features.POSITIONS) if agreed else {})
    await raw.send("job.subscribe", {"job_id": job.id, "reattach": True, "submitter": True})
    assert ("credentials" in (await raw.expect("job.subscribed"))["payload"]) is agreed
    await raw.send("job.cancel", job_id=job.id)
    reply = await raw.expect("job.cancelled", "session.error")
    assert reply["payload"].get("code") == (None if agreed else "PERMISSION_DENIED")
    assert (await job.info()).status == ("cancelled" if agreed else "running")


async def test_the_older_dialects_extension_does_not_stand_for_a_feature(serve):
    keys = Keys()
    served = await serve(credentials=keys, secret_key="a secret key")
    job = await (await served.connect()).submit("sleep", LONG, budget="USD:1")
    raw = await served.raw(hello=False)
    offered = {"anonymous": True, "provisioned_credentials": True}
    opening = {"auth": {"scheme": "none"}, "capabilities": offered}
    await raw.send("session.open", opening, extensions={FIELDS: {}})
    await raw.expect("session.accepted")
    await raw.send("job.subscribe", {"job_id": job.id}, extensions={FIELDS: {"submitter": True}})
    (secret,) = keys.live.values()
    assert secret not in str(await raw.expect("job.subscribed"))


async def test_a_plain_subscriber_gets_no_rotated_credential(serve):
    async def rotating(input, ctx):
        await ctx.rotate_credential(ctx.credentials[0].id)
        await ctx.receive()

    served = await serve(rotating, credentials=Keys(), secret_key="a secret key")
    job = await (await served.connect()).submit("rotating", budget="USD:1")
    raw = await served.raw()
    await raw.send("job.subscribe", {"job_id": job.id, "history": True, "submitter": True})
    body = (await raw.expect("job.event"))["payload"]["body"]
    assert body["phase"] == "credential_rotated" and "value" not in body


async def test_a_plain_subscription_has_no_position_and_no_expired_job(serve):
    clock = ManualClock()
    served = await serve(clock=clock, ttl=10)
    submitter, raw = await served.raw(), await served.raw()
    job_id = (await submitter.submit("ticker", {"n": 3}))["job_id"]
    await submitter.expect("job.result")
    await raw.send("job.subscribe", {"job_id": job_id, "history": True, "after": 2})
    await raw.expect("job.result")
    assert len(raw.of_type("job.event")) == len(submitter.of_type("job.event")) == 3
    clock.advance(10)
    await raw.send("job.subscribe", {"job_id": job_id, "reattach": True})
    assert (await raw.read())["payload"].get("code") == "JOB_NOT_FOUND"


async def test_a_plain_submit_has_no_ttl_priority_or_span(serve):
    served = await serve(ttl=10)
    raw = await served.raw()
    asked = {"ttl_sec": 0, "priority": 7, "parent_span_id": SPAN, "sampled": False}
    await raw.send("job.submit", {"agent": "echo", "tracestate": "a=b"} | asked, trace_id=TRACE)
    spec = (await served.node.store.jobs.get((await raw.expect("job.result"))["job_id"])).spec
    assert (spec.ttl, spec.priority, spec.trace_id) == (10, 0, TRACE)
    assert (spec.parent_span_id, spec.sampled, spec.tracestate) == (None, True, None)


async def test_a_plain_submit_cannot_ask_for_a_relative_expiry(serve):
    raw = await (await serve()).raw()
    refusal = (await raw.submit("echo", lease_constraints={"expires_in": 5}))["payload"]
    assert refusal["code"] == "INVALID_REQUEST" and features.DETAILS in refusal["message"]


async def test_a_plain_repeat_does_not_get_an_expired_job(serve):
    clock = ManualClock()
    raw = await (await serve(clock=clock, ttl=10)).raw()
    await raw.submit("echo", idempotency_key="once")
    await raw.expect("job.result")
    clock.advance(10)
    repeat = await raw.submit("echo", idempotency_key="once", resent=True)
    assert repeat["payload"].get("code") == "JOB_NOT_FOUND"


async def test_a_plain_listing_has_no_filter_by_id(serve):
    raw = await (await serve()).raw()
    ids = [(await raw.submit("sleep", LONG))["job_id"] for _ in range(2)]
    await raw.send("session.list_jobs", {"filter": {"job_id": ids[0]}})
    listed = (await raw.expect("session.jobs"))["payload"]["jobs"]
    assert [job["job_id"] for job in listed] == ids[::-1]


async def test_a_plain_session_is_resumed_whatever_its_close_and_its_resume_add(serve):
    served = await serve()
    raw, again = await served.raw(), await served.raw(hello=False)
    await raw.send("session.close", {"final": True})
    await soon(raw.socket.wait_closed())
    await served.node.committed()
    resume = {"resume_token": raw.token, "last_event_seq": 0, "last_request_id": "never sent"}
    assert (await again.hello(resume=resume))["type"] == "session.welcome"


async def test_an_acknowledgement_without_its_feature_frees_nothing(serve):
    served = await serve()
    raw = await served.raw(features=["heartbeat"])
    await raw.submit("echo")
    await raw.expect("job.result")
    await raw.send("session.ack", {"last_processed_seq": 1})
    await raw.settle()
    again = await served.raw(resume={"resume_token": raw.token, "last_event_seq": 0})
    assert (await again.expect("job.result"))["event_seq"] == 1
