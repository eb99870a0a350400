"""Waits on silent jobs: they last while the job can still end them, and no longer."""

import asyncio

import pytest

import arcp
from tests.client.script import entries, shorten_timeout
from tests.client.voices import V1, Rust, new_id
from tests.support.waiting import soon, until

BRIEF = 0.3  # a request timeout; ten of them bound a silence that nothing explains


class Stranger(V1):
    """It resumes, and has no optional feature."""

    def welcome(self, hello):
        frame = super().welcome(hello)
        if self.foreign:
            frame["payload"] = {"resume_token": new_id("rt")}
        return frame

    foreign = True

    def _record(self, job_id, type, payload):
        return super()._record(job_id, type, payload) | {"pos": None}


async def test_a_link_that_lasted_restarts_the_time_to_reconnect_though_its_job_is_silent(open):
    script, voice, session, peer = await open(V1, reconnect=1)
    job = await script.job(session, peer)
    await peer.end(None)
    peer = await script.welcome()
    await asyncio.sleep(1.3)
    await peer.end(None)
    peer = await script.welcome()
    await peer.send(voice.result(job.id, 1))
    assert await soon(job) == 1


async def test_a_job_that_a_resume_loses_is_given_up_without_a_listing(open):
    script, voice, session, peer = await open(Stranger, reconnect=30)
    job = await script.job(session, peer)
    shorten_timeout(session, BRIEF)
    await peer.end(None)
    peer = await script.welcome()
    await peer.send(voice.log(job.id, "replayed"))
    with pytest.raises(arcp.Unavailable, match="may still be running") as raised:
        await soon(job.result())
    assert (raised.value.job_id, entries(session)) == (job.id, 0)

    # Its failure, should that come after all, refuses nobody's submit.
    submitting, request = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.error(job.id, "INTERNAL_ERROR"), voice.reply(request, "job_next"))
    assert (await soon(submitting)).id == "job_next"


async def test_without_a_listing_a_keyed_job_is_given_up_only_if_it_never_spoke(open):
    script, voice, session, peer = await open(Stranger)
    shorten_timeout(session, BRIEF)
    calls = {}
    for key in ("new", "repeated"):
        calls[key], request = await script.ask(peer, session.invoke("echo", idempotency_key=key))
        await peer.send(voice.reply(request, f"job_{key}"))
        if key == "new":
            await peer.send(voice.log("job_new", "started"))
            await asyncio.sleep(BRIEF)
    with pytest.raises(arcp.Unavailable, match="may still be running"):
        await soon(calls["repeated"])
    await peer.send(voice.result("job_new", 1))
    assert await soon(calls["new"]) == 1


async def test_a_listing_of_one_session_does_not_disprove_another_sessions_job(open):
    script, voice, session, peer = await open(Rust)
    shorten_timeout(session, BRIEF * 2)
    invoking, invoke = await script.ask(peer, session.invoke("echo", idempotency_key="key"))
    await peer.send(voice.reply(invoke, "job_first") | {"idempotency_key": "key"})
    await peer.send(voice.reply(await peer.request()), voice.log("job_first", "started"))

    async def list_nothing():
        while True:
            await peer.send(voice.reply(await peer.requests.get()))

    script.start(list_nothing())
    await asyncio.wait([invoking], timeout=BRIEF * 4)
    await peer.send(voice.result("job_first", 1))
    assert await soon(invoking) == 1


async def test_a_job_is_lost_when_another_kind_of_runtime_takes_the_address(open):
    script, voice, session, peer = await open(Stranger, reconnect=30)
    job = await script.job(session, peer)
    voice.foreign, voice.session_id = False, new_id("sess")
    await peer.end(None)
    await script.welcome()
    with pytest.raises(arcp.Unavailable, match="could not be resumed"):
        await soon(job.result())


async def test_two_unanswered_subscriptions_to_one_job_are_both_asked_again(open):
    script, voice, session, peer = await open(Rust, reconnect=30)
    early, _ = await script.ask(peer, session.subscribe("job_done"))
    await peer.send(voice.result("job_done", 1))
    await until(lambda: entries(session) == 1)
    late, _ = await script.ask(peer, session.subscribe("job_done"))
    await peer.end(None)
    peer = await script.welcome()
    for _ in (early, late):
        await peer.send(voice.reply(await peer.request()))
    await peer.send(voice.result("job_done", 1))
    assert [await soon(await soon(asking)) for asking in (early, late)] == [1, 1]


async def test_the_failure_of_a_job_whose_subscription_was_given_up_refuses_no_submit(open):
    class Subscribing(Stranger):
        def welcome(self, hello):
            frame = super().welcome(hello)
            frame["payload"]["capabilities"] = {"features": ["subscribe"]}
            return frame

    script, voice, session, peer = await open(Subscribing)
    subscribing, subscribe = await script.ask(peer, session.subscribe("job_other"))
    subscribing.cancel()
    submitting, submit = await script.ask(peer, session.submit("echo"))
    failure = voice.error("job_other", "INTERNAL_ERROR")
    await peer.send(voice.reply(subscribe), failure, voice.reply(submit, "job_mine"))
    assert (await soon(submitting)).id == "job_mine"
