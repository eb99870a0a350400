"""A refusal, a timeout or a cancelled caller ends its own call, and no other."""

import asyncio

import pytest

import arcp
from tests.client.script import ONLY_OURS, REQUESTS, entries, shorten_timeout
from tests.client.voices import VOICES, new_id
from tests.support.waiting import collect, soon, until

EACH_REQUEST = pytest.mark.parametrize(
    ("voice", "kind"),
    [(v, kind) for v in VOICES for kind in REQUESTS if v != "rust" or kind not in ONLY_OURS],
    indirect=["voice"],
)


@EACH_REQUEST
async def test_a_nack_raises_on_the_call_that_it_names_alone(script, voice, kind):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    earlier, its_submit = await script.ask(peer, session.submit("echo"))
    refused, request = await script.ask(peer, REQUESTS[kind](session, job))
    await peer.send(voice.nack(request, "PERMISSION_DENIED", details={"why": "policy"}))
    with pytest.raises(arcp.PermissionDenied, match="refused") as raised:
        await soon(refused)
    assert raised.value.details == {"why": "policy"}
    assert entries(session) == 2
    await peer.send(voice.reply(its_submit, "job_second"))
    await peer.send(voice.result("job_second", 2), voice.result(job.id, 1))
    assert (await soon(job), await soon(await soon(earlier))) == (1, 2)
    assert entries(session) == 0


@pytest.mark.parametrize("call", ["submit", "invoke"])
@pytest.mark.parametrize(
    "error",
    [
        arcp.InvalidRequest,
        arcp.AgentNotAvailable,
        arcp.AgentVersionNotAvailable,
        arcp.InternalError,
    ],
)
async def test_a_job_failure_before_acceptance_raises_on_that_call(script, voice, call, error):
    session, peer = await script.connect()
    earlier, its_submit = await script.ask(peer, session.submit("echo"))
    refused, request = await script.ask(peer, REQUESTS[call](session, None))
    await peer.send(voice.fail_early(request, error.code))
    with pytest.raises(error):
        await soon(refused)
    await peer.send(voice.reply(its_submit, "job_earlier"), voice.result("job_earlier", 1))
    assert await soon(await soon(earlier)) == 1
    assert entries(session) == 0


@pytest.mark.parametrize(
    ("agent", "input", "error"),
    [
        ("Not A Name!", None, arcp.InvalidRequest),
        ("nobody", None, arcp.AgentNotAvailable),
        ("versioned@9", None, arcp.AgentVersionNotAvailable),
        ("ticker", {"n": "three"}, arcp.InvalidRequest),
    ],
)
async def test_our_runtime_refuses_one_submit_while_a_job_goes_on(
    serve, dialect, agent, input, error
):
    session = await (await serve()).connect(dialect=dialect)
    running = await session.submit("ask")
    with pytest.raises(error):
        await soon(session.invoke(agent, input))
    question = await soon(anext(running.events()))
    await running.answer(question.request_id, "Ada")
    assert await soon(running) == {"answer": "Ada"}
    assert entries(session) == 0


async def test_of_fifty_submits_at_once_each_gets_its_own_outcome(serve, dialect):
    session = await (await serve()).connect(dialect=dialect)
    calls = (session.invoke("echo" if n % 5 else "nobody", n) for n in range(50))
    outcomes = await soon(asyncio.gather(*calls, return_exceptions=True))
    codes = [getattr(outcome, "code", outcome) for outcome in outcomes]
    assert codes == [n if n % 5 else "AGENT_NOT_AVAILABLE" for n in range(50)]


@EACH_REQUEST
async def test_a_cancelled_caller_leaves_no_entry(script, kind):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    calling, _ = await script.ask(peer, REQUESTS[kind](session, job))
    calling.cancel()
    await soon(asyncio.wait([calling]))
    assert calling.cancelled()
    assert entries(session) == 1  # the running job


async def test_a_request_that_gets_no_reply_times_out_and_leaves_no_entry(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    shorten_timeout(session, 0.05)
    calls = [call for kind, call in REQUESTS.items() if voice.resumes or kind not in ONLY_OURS]
    waiting = asyncio.gather(*(call(session, job) for call in calls), return_exceptions=True)
    assert {type(outcome) for outcome in await soon(waiting)} == {arcp.RequestTimeout}
    assert entries(session) == 1
    await peer.send(voice.result(job.id, "outlasted the timeout"))
    assert await soon(job) == "outlasted the timeout"


@EACH_REQUEST
async def test_a_failed_send_leaves_no_entry(script, kind, monkeypatch):
    session, peer = await script.connect()
    job = await script.job(session, peer)

    def broken(frames):
        raise BrokenPipeError("the pipe is broken")

    monkeypatch.setattr(session._exchange.link, "send", broken)
    with pytest.raises(arcp.Unavailable, match="the pipe is broken"):
        await soon(REQUESTS[kind](session, job))
    assert entries(session) == 0


@pytest.mark.parametrize(
    ("agent", "input"), [("echo", object()), ("\ud800", None), ("echo", "x" * 2**24)], ids=range(3)
)
async def test_a_submit_that_cannot_be_sent_fails_alone(script, agent, input):
    session, peer = await script.connect()
    with pytest.raises(arcp.InvalidRequest):
        await soon(session.submit(agent, input))
    assert entries(session) == 0
    await script.job(session, peer)
    assert len(peer.frames) == 2  # the hello and the second submit


@pytest.mark.parametrize("late", ["acceptance", "nack", "failure"])
async def test_the_late_reply_to_a_submit_given_up_never_answers_the_next(script, voice, late):
    session, peer = await script.connect()
    given_up, old = await script.ask(peer, session.submit("echo"))
    given_up.cancel()
    submitting, new = await script.ask(peer, session.submit("echo"))
    if late == "acceptance":
        await peer.send(voice.reply(old, "job_old"), voice.error("job_old", "INTERNAL_ERROR"))
    else:
        await peer.send((voice.nack if late == "nack" else voice.fail_early)(old, "TIMEOUT"))
    await peer.send(voice.reply(new, "job_new"))
    assert (await soon(submitting)).id == "job_new"
    assert entries(session) == 1


@pytest.mark.parametrize("voice", ["v1"], indirect=True)
async def test_a_submit_given_up_keeps_its_place_where_replies_name_no_request(script, voice):
    session, peer = await script.connect()
    given_up, _ = await script.ask(peer, session.submit("echo"))
    given_up.cancel()
    submitting, _ = await script.ask(peer, session.submit("echo"))
    await peer.send(*(voice.frame("job.accepted", {"job_id": id}) for id in ("job_old", "job_new")))
    assert (await soon(submitting)).id == "job_new"


@pytest.mark.parametrize("accepted", ["before", "after"])
async def test_a_cancelled_invoke_cancels_its_job(script, voice, accepted):
    session, peer = await script.connect()
    invoking, request = await script.ask(peer, session.invoke("echo"))
    if accepted == "before":
        await peer.send(voice.reply(request, "job_unwanted"))
        await script.settle(session, peer)
    invoking.cancel()
    await soon(asyncio.wait([invoking]))
    if accepted == "after":
        await peer.send(voice.reply(request, "job_unwanted"))
    cancel = await peer.request()
    assert cancel["type"] in ("job.cancel", "cancel")
    assert "job_unwanted" in (cancel.get("job_id"), cancel["payload"].get("target_id"))
    await peer.send(voice.reply(cancel), voice.error("job_unwanted", "CANCELLED"))
    await until(lambda: entries(session) == 0)


async def test_a_close_right_after_a_cancelled_invoke_still_cancels_its_job(script, voice):
    session, peer = await script.connect()
    invoking, request = await script.ask(peer, session.invoke("echo"))
    invoking.cancel()
    await soon(asyncio.wait([invoking]))
    closing = script.start(session.close())
    await asyncio.sleep(0)
    await peer.send(voice.reply(request, "job_unwanted"))
    await soon(closing)
    assert (await peer.request())["type"] in ("job.cancel", "cancel")


@EACH_REQUEST
async def test_a_reply_that_comes_twice_or_for_nobody_harms_nothing(script, voice, kind):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    calls = []
    for job_id in ("job_first", "job_second"):
        calls.append(await script.ask(peer, REQUESTS[kind](session, job)))
        calls[-1] += (job_id if kind in ("submit", "invoke") else None,)
    (first, request, job_id), (second, next_request, next_job_id) = calls
    stranger = request | {"id": new_id("msg")}
    await peer.send(voice.reply(request, job_id), voice.reply(request, job_id))
    await peer.send(voice.reply(stranger, job_id), voice.nack(stranger, "TIMEOUT"))
    await peer.send(voice.nack(request, "TIMEOUT"), voice.result("job_first"))
    await soon(first)
    await script.settle(session, peer)
    assert not second.done()
    await peer.send(voice.reply(next_request, next_job_id), voice.result("job_second"))
    await peer.send(voice.result(job.id, "unharmed"))
    await soon(second)
    assert await soon(job) == "unharmed"


async def test_a_second_end_of_a_job_changes_nothing_and_refuses_no_submit(script, voice):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    submitting, request = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.result(job.id, 1), voice.error(job.id, "INTERNAL_ERROR"))
    await peer.send(voice.log(job.id, "after the end"), voice.reply(request, "job_next"))
    assert (await soon(submitting)).id == "job_next"
    assert (await soon(job), await collect(job.events())) == (1, [])


@pytest.mark.parametrize(
    ("code", "retryable", "kind"),
    [
        ("QUOTA_OF_OUR_OWN", True, arcp.ARCPError),
        ("QUOTA_OF_OUR_OWN", False, arcp.ARCPError),
        ("PERMISSION_DENIED", True, arcp.PermissionDenied),
        ("INTERNAL_ERROR", False, arcp.InternalError),
    ],
)
async def test_an_unknown_code_or_an_unusual_retryable_arrives_as_sent(
    script, voice, code, retryable, kind
):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    submitting, request = await script.ask(peer, session.submit("echo"))
    await peer.send(voice.nack(request, code, retryable=retryable))
    await peer.send(voice.error(job.id, code, retryable=retryable))
    for error in await soon(asyncio.gather(submitting, job.result(), return_exceptions=True)):
        assert (type(error), error.code, error.retryable) == (kind, code, retryable)
