"""What each way of losing a link does to the session."""

import asyncio
import itertools
from contextlib import suppress

import pytest

import arcp
from tests.client.script import entries
from tests.support.waiting import collect, first, soon, until

RESUMING = pytest.mark.parametrize("voice", ["v1", "rfc1"], indirect=True)


async def _messages(job):
    return [event.message for event in await collect(job.events())]


async def _cut_every_link(script, *, after_welcome=None):
    while True:
        peer = await script.greeted()
        if after_welcome is not None:
            await peer.send(script.voice.welcome(peer.hello))
            await after_welcome(peer)
        await peer.end(None)


@pytest.mark.parametrize(
    ("code", "reconnect"),
    [(1000, 30), (1002, 30), (1008, 30), (1009, 30), (1001, False), (1012, False), (None, False)],
)
async def test_a_final_end_of_the_link_drains_without_another_try(script, code, reconnect):
    session, peer = await script.connect(reconnect=reconnect)
    job = await script.job(session, peer)
    await peer.end(code)
    with pytest.raises(arcp.Unavailable):
        await soon(job.result())
    assert script.peers == [peer]


@RESUMING
@pytest.mark.parametrize("code", [1001, 1011, 1012, None])
async def test_a_resume_goes_on_from_the_last_event(script, voice, code):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    await peer.send(voice.log(job.id, "before"))
    await first(job, arcp.events.Log)
    await peer.end(code)
    peer = await script.welcome()
    assert voice.resumed_from(peer.hello) == 1
    await peer.send(voice.log(job.id, "after"), voice.result(job.id))
    assert await _messages(job) == ["before", "after"]


async def test_a_runtime_that_goes_away_gets_one_try(script):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    script.start(_cut_every_link(script))
    await peer.end(1001)
    with pytest.raises(arcp.Unavailable, match="could not reconnect"):
        await soon(job.result())
    assert len(script.peers) == 2


@RESUMING
@pytest.mark.parametrize("code", [1012, None])
async def test_a_drop_or_a_restart_gets_many_tries(script, voice, code):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    await peer.end(code)
    for _ in range(3):
        await (await script.greeted()).end(None)
    await (await script.welcome()).send(voice.result(job.id, 1))
    assert await soon(job) == 1


async def test_when_the_time_to_reconnect_runs_out_the_error_has_the_cause(script, voice):
    session, peer = await script.connect(reconnect=0.2)
    job = await script.job(session, peer)
    script.server.close(close_connections=False)
    await peer.end(None)
    submitting = script.start(session.submit("echo", idempotency_key="mine"))
    with pytest.raises(arcp.Unavailable, match="could not reconnect") as raised:
        await soon(job.result())
    assert raised.value.job_id == job.id
    assert isinstance(raised.value.__cause__, arcp.Unavailable)
    with pytest.raises(arcp.Unavailable) as raised:
        await soon(submitting)
    assert raised.value.details["idempotency_key"] == "mine"
    assert entries(session) == 0


@RESUMING
async def test_links_that_open_and_drop_do_not_restart_the_time(script):
    session, peer = await script.connect(reconnect=0.3)
    job = await script.job(session, peer)

    async def go_live(peer):
        await until(lambda: session._exchange.ready or not entries(session))

    script.start(_cut_every_link(script, after_welcome=go_live))
    await peer.end(None)
    with pytest.raises(arcp.Unavailable, match="could not reconnect"):
        await soon(job.result())


@RESUMING
async def test_an_event_restarts_the_time(script, voice):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    events, deadlines = job.events(), []
    for progress in (False, False, True):
        if progress:
            await peer.send(voice.log(job.id, "progress"))
            await soon(anext(events))
        await peer.end(None)
        peer = await script.welcome()
        await until(lambda: session._exchange.ready)
        deadlines.append(session._channel._backoff.give_up_at)
    assert deadlines[0] == deadlines[1] < deadlines[2]


@RESUMING
async def test_a_gap_resumes_from_before_it_with_no_hole_and_no_repeat(script, voice):
    session, peer = await script.connect(reconnect=30)
    job = await script.job(session, peer)
    one, two, three, four = (voice.log(job.id, str(n)) for n in range(1, 5))
    await peer.send(one, two, four)
    peer = await script.welcome()
    assert voice.resumed_from(peer.hello) == 2
    await peer.send(two, three, four, voice.result(job.id))
    assert await _messages(job) == ["1", "2", "3", "4"]


@RESUMING
async def test_an_unanswered_submit_is_sent_again_with_its_key(script, voice):
    session, peer = await script.connect(reconnect=30)
    submitting, sent = await script.ask(peer, session.submit("echo"))
    await peer.end(None)
    peer = await script.welcome()
    again = await peer.request()
    assert voice.key(again) == voice.key(sent)
    await peer.send(voice.reply(again, "job_once"))
    assert (await soon(submitting)).id == "job_once"


@pytest.mark.parametrize("voice", ["rust"], indirect=True)
async def test_a_runtime_without_durable_keys_is_never_sent_a_submit_twice(script, voice):
    session, peer = await script.connect(reconnect=30)
    submitting, sent = await script.ask(peer, session.submit("echo"))
    await peer.end(None)
    peer = await script.welcome()
    with pytest.raises(arcp.Unavailable, match="may or may not have run") as raised:
        await soon(submitting)
    assert raised.value.details["idempotency_key"] == voice.key(sent)
    await script.settle(session, peer)
    assert [frame["type"] for frame in peer.frames] == ["session.open", "session.list_jobs"]


async def test_a_silent_link_is_given_up_and_resumed(serve, dialect):
    served = await serve(heartbeat=0.2)
    proxy = await served.proxy()
    session = await served.connect(proxy.url, dialect=dialect)
    job = await session.submit("ask")
    question = await first(job, arcp.events.InputRequired)
    link = session._exchange.link
    proxy.stall()
    await soon(link.wait_closed())
    assert "heartbeat" in link.closure.reason
    proxy.cut()
    await soon(job.answer(question.request_id, "Ada"))
    assert await soon(job) == {"answer": "Ada"}


async def test_each_event_comes_once_through_many_cuts(serve, dialect):
    served = await serve()
    proxy = await served.proxy()
    session = await served.connect(proxy.url, dialect=dialect)
    seen = []

    def cut_now_and_then(event):
        seen.append(event.message)
        if len(seen) % 10 == 0:
            proxy.cut()

    ticks = {"n": 60, "delay": 0.002}
    assert await soon(session.invoke("ticker", ticks, on_event=cut_now_and_then)) == {"n": 60}
    assert seen == [f"tick {n}" for n in range(60)]


async def test_handles_attach_again_when_the_resume_is_refused(serve, dialect):
    clock = arcp.testing.ManualClock()
    served = await serve(clock=clock, resume_window=5)
    proxy = await served.proxy()
    session = await served.connect(proxy.url, dialect=dialect)
    job = await session.submit("ask")
    question = await first(job, arcp.events.InputRequired)
    old_id, (connection,) = session._exchange.codec.session_id, served.node.links
    proxy.refusing = True
    proxy.cut()
    await until(lambda: not connection.attached)
    clock.advance(10)
    proxy.refusing = False
    await soon(job.answer(question.request_id, "Ada"))
    assert await soon(job) == {"answer": "Ada"}
    assert session._exchange.codec.session_id != old_id
    assert (await collect(job.events())).count(question) == 1


async def test_an_upload_survives_a_cut(serve, dialect):
    served = await serve()
    proxy = await served.proxy()
    session = await served.connect(proxy.url, dialect=dialect)
    data, calls = bytes(range(256)) * 8192, itertools.count()

    def cut_once(done, total):
        if next(calls) == 1:
            proxy.cut()

    ref = await soon(session.put_artifact(data, on_progress=cut_once))
    assert await soon(session.fetch_artifact(ref)) == data


async def test_a_request_made_while_reconnecting_can_be_cancelled(script):
    session, peer = await script.connect(reconnect=30)
    await peer.end(None)
    peer = await script.greeted()
    invoking = script.start(session.invoke("echo"))
    await until(lambda: entries(session) == 2)  # with the hello
    invoking.cancel()
    with suppress(asyncio.CancelledError):
        await invoking
    await peer.send(script.voice.welcome(peer.hello))
    await script.settle(session, peer)
    assert [frame["type"] for frame in peer.frames[1:]] == ["session.list_jobs"]
