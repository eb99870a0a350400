"""A job's frames may come before its acceptance, and a `job.error` may refuse a submit."""

import asyncio

import pytest

import arcp
from arcp.client.compat import doubts, early
from tests.client.script import Script, entries
from tests.client.voices import Rust, Stranger
from tests.support.waiting import collect, soon, until


@pytest.fixture
def voice():
    return Stranger()


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setattr(doubts, "GRACE", 0.02)


@pytest.fixture
def long_grace(monkeypatch):
    monkeypatch.setattr(doubts, "GRACE", 600)


async def invoke(script, session, peer, count):
    """The calls, and their submits."""
    asked = [await script.ask(peer, session.invoke("echo")) for _ in range(count)]
    return zip(*asked, strict=True)


async def outcomes(calls):
    found = await soon(asyncio.gather(*calls, return_exceptions=True))
    return [getattr(one, "code", one) for one in found]


async def logs(job):
    return [event.message for event in await collect(job.events()) if event.kind == "log"]


def held(session):
    return list(session._channel._reader._foreign.early._jobs)


@pytest.mark.parametrize("kind", [Stranger, Rust])
@pytest.mark.parametrize("place", range(5))
async def test_the_acceptance_may_come_anywhere_among_its_jobs_frames(kind, place):
    async with Script(voice := kind()) as script:
        session, peer = await script.connect()
        submitting, submit = await script.ask(peer, session.submit("echo"))
        steps = [
            lambda: voice.log("a", "one"),
            lambda: voice.chunk("a", 0, "ab", False),
            lambda: voice.log("a", "two"),
            lambda: voice.result("a", result_id="res_1", result_size=2),
        ]
        steps.insert(place, lambda: voice.reply(submit, "a"))
        await peer.send(*[step() for step in steps])
        job = await soon(submitting)
        assert (await soon(job), await logs(job)) == ("ab", ["one", "two"])
        assert (entries(session), held(session)) == (0, [])


async def test_the_blocking_client_gets_an_early_result(script, voice):
    def call():
        with arcp.sync.connect(script.url, request_timeout=5) as session:
            return session.invoke("echo")

    calling = script.start(asyncio.to_thread(call))
    peer = await script.welcome()
    await peer.send(voice.result("a", 1), voice.reply(await peer.request(), "a"))
    assert await soon(calling) == 1


async def test_jobs_that_end_in_another_order_than_they_are_accepted(script, voice, long_grace):
    session, peer = await script.connect()
    calls, submits = await invoke(script, session, peer, 3)
    await peer.send(voice.result("c", 3), voice.error("b", "TIMEOUT"), voice.result("a", 1))
    await peer.send(*map(voice.reply, submits, "abc"))
    assert await outcomes(calls) == [1, "TIMEOUT", 3]


async def test_a_job_that_fails_before_its_acceptance_has_a_handle(script, voice, long_grace):
    session, peer = await script.connect()
    submitting, submit = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.error("a", "TIMEOUT"), voice.reply(submit, "a"))
    assert await outcomes([(await soon(submitting)).result()]) == ["TIMEOUT"]


@pytest.mark.parametrize("code", ["INVALID_REQUEST", "AGENT_NOT_AVAILABLE"])
async def test_a_lone_error_refuses_the_submit_whose_turn_it_is(script, voice, short_grace, code):
    session, peer = await script.connect()
    calls, submits = await invoke(script, session, peer, 4)
    await peer.send(voice.error("a", code), voice.reply(submits[1], "b"), voice.result("b", 2))
    await peer.send(voice.nack(submits[2], "PERMISSION_DENIED"))
    await peer.send(voice.reply(submits[3], "d"), voice.error("d", "TIMEOUT"))
    assert await outcomes(calls) == [code, 2, "PERMISSION_DENIED", "TIMEOUT"]
    assert (entries(session), held(session)) == (0, [])


async def test_an_acceptance_long_after_its_error_answers_no_other(script, voice, short_grace):
    session, peer = await script.connect()
    calls, submits = await invoke(script, session, peer, 2)
    await peer.send(voice.error("a", "TIMEOUT"))
    assert await outcomes(calls[:1]) == ["TIMEOUT"]
    await peer.send(*map(voice.reply, submits, "ab"), voice.result("b", 2))
    assert await soon(calls[1]) == 2


async def test_a_childs_early_error_refuses_no_submit(script, voice, long_grace):
    session, peer = await script.connect()
    call, submit = await script.ask(peer, session.invoke("echo"))
    child = voice.frame("job.accepted", {"job_id": "child", "delegate_id": "d1"})
    await peer.send(voice.error("child", "TIMEOUT"), child)
    await peer.send(voice.result("a", 1), voice.reply(submit, "a"))
    assert (await soon(call), held(session)) == (1, [])


async def test_frames_are_let_go_once_no_waiting_submit_can_own_them(script, voice):
    session, peer = await script.connect()
    earlier, submit = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.log("stray", "one"))
    await until(lambda: held(session))
    await script.ask(peer, session.submit("echo"))
    await peer.send(voice.reply(submit, "a"))
    await soon(earlier)
    assert held(session) == []


async def test_a_job_that_sends_too_much_too_early_fails_alone(script, voice, monkeypatch):
    monkeypatch.setattr(early, "LIMIT", 10_000)
    session, peer = await script.connect()
    calls, submits = await invoke(script, session, peer, 2)
    await peer.send(voice.result("a", 1), *[voice.log("b", "x" * 1000) for _ in range(20)])
    await peer.send(voice.result("b", 2), *map(voice.reply, submits, "ab"))
    assert await soon(calls[0]) == 1
    with pytest.raises(arcp.InternalError, match="before it accepted"):
        await soon(calls[1])


async def test_an_early_end_that_cannot_be_read_fails_its_job(script, voice):
    session, peer = await script.connect()
    call, submit = await script.ask(peer, session.invoke("echo"))
    await peer.send(voice.error("a", 7), voice.reply(submit, "a"))
    with pytest.raises(arcp.InternalError, match="unreadable"):
        await soon(call)


async def test_a_job_that_ended_early_is_not_cancelled_for_a_caller_who_left(script, voice):
    session, peer = await script.connect()
    call, submit = await script.ask(peer, session.invoke("echo"))
    call.cancel()
    await peer.send(voice.result("a", 1), voice.reply(submit, "a"))
    await script.settle(session, peer)
    await script.settle(session, peer)
    assert entries(session) == 0


@pytest.mark.parametrize("ends_first", [False, True])
async def test_a_subscription_made_before_the_acceptance_repeats_nothing(script, voice, ends_first):
    session, peer = await script.connect()
    submitting, submit = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.log("a", "one"))
    await until(lambda: held(session))
    subscribing, subscribe = await script.ask(peer, session.subscribe("a"))
    await peer.send(voice.reply(subscribe), voice.log("a", "one"))
    last = [voice.reply(submit, "a"), voice.result("a", 1)]
    await peer.send(*(reversed(last) if ends_first else last))
    for job in (await soon(submitting), await soon(subscribing)):
        assert (await soon(job), await logs(job)) == (1, ["one"])


async def test_a_resume_that_repeats_an_early_event_adds_nothing(script, voice):
    session, peer = await script.connect(reconnect=True)
    submitting, submit = await script.ask(peer, session.submit("echo"))
    await peer.send(event := voice.log("a", "one"), voice.reply(submit, "a"))
    job = await soon(submitting)
    await peer.end(None)
    peer = await script.welcome()
    await peer.send(event, voice.log("a", "two"), voice.result("a", 1))
    assert (await soon(job), await logs(job)) == (1, ["one", "two"])


async def test_the_error_of_a_lost_submits_job_refuses_no_later_one(script, voice, short_grace):
    session, peer = await script.connect(reconnect=True)
    lost, _ = await script.ask(peer, session.invoke("echo"))
    await peer.end(None)
    peer = await script.welcome()
    assert await outcomes([lost]) == ["UNAVAILABLE"]
    call, submit = await script.ask(peer, session.invoke("echo"))
    await peer.send(voice.error("a", "TIMEOUT"), voice.reply(submit, "b"), voice.result("b", 2))
    assert await soon(call) == 2


async def test_a_job_that_is_denied_something_as_a_cancel_sets_out_ends(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    cancelling, _ = await script.ask(peer, job.cancel())
    await peer.send(voice.error(job.id, "PERMISSION_DENIED"))
    assert await outcomes([job.result(), cancelling]) == ["PERMISSION_DENIED", "INVALID_REQUEST"]


@pytest.mark.parametrize("token", ["0" * 26, "rt_" + "0" * 64], ids=["go", "typescript"])
async def test_a_stranger_with_an_sdks_form_of_token_is_still_a_stranger(script, voice, token):
    connecting, peer = script.dial(), await script.greeted()
    welcome = voice.welcome(peer.hello) | {"id": "0" * 26}
    welcome["payload"]["resume_token"] = token
    await peer.send(welcome)
    calls, submits = await invoke(script, await soon(connecting), peer, 3)
    await peer.send(voice.error("a", "AGENT_NOT_AVAILABLE"), voice.error("c", "TIMEOUT"))
    await peer.send(*map(voice.reply, submits[1:], "bc"), voice.result("b", 2))
    assert await outcomes(calls) == ["AGENT_NOT_AVAILABLE", 2, "TIMEOUT"]
