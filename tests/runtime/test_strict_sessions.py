"""The rules on sessions and their buffers that a runtime follows only with `strict=True`."""

import pytest
from websockets.exceptions import ConnectionClosed

import arcp
from arcp.testing import ManualClock
from tests.operations.plain_http import get
from tests.support.raw import SPECIFIED
from tests.support.waiting import soon, until

FEW_SPANS = arcp.Limits(unacknowledged_spans=2)
WITHOUT_ACK = [name for name in SPECIFIED if name != "ack"]


async def echo(raw):
    await raw.submit("echo")
    return await raw.expect("job.result")


@pytest.mark.parametrize(("strict", "answer"), [(False, "session.pong"), (True, "session.error")])
async def test_a_ping_needs_its_feature(serve, strict, answer):
    raw = await (await serve(strict=strict)).raw(features=[])
    await raw.send("session.ping")
    assert (await raw.read())["type"] == answer


@pytest.mark.parametrize("named", [SPECIFIED, WITHOUT_ACK], ids=["ack", "no ack"])
async def test_a_full_buffer_ends_the_session_with_an_error_and_spares_its_jobs(serve, named):
    served = await serve(strict=True, limits=FEW_SPANS)
    raw = await served.raw(features=named)
    running = await raw.submit("sleep", {"seconds": 600})
    for _ in range(3):
        await echo(raw)
    error = (await raw.read())["payload"]
    assert (error["code"], error["retryable"]) == ("INTERNAL_ERROR", False)
    assert "unacknowledged_spans" in error["message"]
    with pytest.raises(ConnectionClosed):
        await raw.read()
    await served.node.committed()
    resume = {"resume_token": raw.token, "last_event_seq": 3}
    refusal = await (await served.raw(hello=False)).hello(resume=resume)
    assert refusal["payload"]["code"] == "RESUME_WINDOW_EXPIRED"
    assert running["job_id"] in served.node.jobs


@pytest.mark.parametrize("named", [SPECIFIED, WITHOUT_ACK], ids=["acknowledged", "old"])
async def test_events_that_are_acknowledged_or_old_do_not_fill_the_buffer(serve, named):
    clock = ManualClock()
    served = await serve(strict=True, limits=FEW_SPANS, clock=clock, resume_window=60)
    raw = await served.raw(features=named)
    for _ in range(3):
        await echo(raw)
        await raw.send("session.ack", {"last_processed_seq": (await echo(raw))["event_seq"]})
        await raw.settle()
        clock.advance(61)
    assert not raw.of_type("session.error")


async def test_our_client_goes_on_in_a_new_session_after_a_full_buffer(serve):
    served = await serve(strict=True, limits=FEW_SPANS)
    session = await served.connect()
    parked = await session.submit("ask")
    question = await soon(anext(parked.events()))
    assert [await soon(session.invoke("echo", n)) for n in range(6)] == list(range(6))
    await parked.answer(question.request_id, "Ada")
    assert "Ada" in str(await soon(parked))


@pytest.mark.parametrize("strict", [False, True])
async def test_a_finished_jobs_events_are_purged_with_the_window(serve, sqlite_store, strict):
    clock = ManualClock()
    served = await serve(store=sqlite_store, strict=strict, clock=clock, resume_window=60)
    raw, node = await served.raw(), served.node
    job_id = (await echo(raw))["job_id"]
    await raw.close()
    await until(lambda: not node.sessions)
    await node.committed()
    for seconds, kept in [(59, True), (1, not strict)]:
        clock.advance(seconds)
        await node.sweep()
        assert bool(await node.store.jobs.read(job_id, 0)) is kept


async def test_a_ttl_beyond_the_window_is_refused(serve):
    with pytest.raises(arcp.InvalidRequest, match="resume_window of 600 s"):
        arcp.Runtime(strict=True, ttl=601)
    session = await (await serve(strict=True, ttl=600)).connect()
    with pytest.raises(arcp.InvalidRequest, match="resume_window of 600 s"):
        await session.submit("echo", ttl=601)
    assert await soon(session.invoke("echo", 1, ttl=600)) == 1


@pytest.mark.parametrize(
    ("strict", "token", "shown"), [(False, "bob", True), (True, "bob", False), (True, "ops", True)]
)
async def test_totals_are_for_those_who_may_watch_everyone(serve, strict, token, shown):
    def policy(principal):
        return arcp.Policy(watch="*" if principal.name == "ops" else "alice")

    served = await serve(strict=strict, tokens={"bob": "bob", "ops": "ops"}, policy=policy)
    remote = {"X-Forwarded-For": "192.0.2.1", "Authorization": f"Bearer {token}"}
    assert ((await get(served, "/metrics", remote)).status == 403) is not shown
    session = await served.connect(token=token)
    if shown:
        assert len(await session.nodes()) == 1
    else:
        with pytest.raises(arcp.PermissionDenied, match="watch"):
            await session.nodes()
