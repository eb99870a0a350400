"""No frame from a runtime, however damaged, crashes the client or leaves a call waiting."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arcp
from tests.client.script import JOB_WAITS, ONLY_OURS, REQUESTS, Script, entries
from tests.client.voices import VOICES, new_id
from tests.support.waiting import soon

GONE = object()
ODD_VALUES = [GONE, None, True, 0, -1, 1.5, 2**70, "", "job_x", "\ud800", [], [None], {}, {"a": {}}]


def _places(value):
    """Each container in `value` with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _damage(frame, random):
    text = json.dumps(frame)
    match random.randrange(8):
        case 0:
            return text[: random.randrange(len(text))]
        case 1:
            return random.choice(["null", "[]", "{}", "[" * 5000, '"text"'])
        case 2:
            types = ["job.accepted", "job.cancelled", "nack", "session.error", "session.welcome"]
            types += ["session.accepted", "job.subscribed", "artifact.ref", "ping", "metric"]
            return json.dumps(frame | {"type": random.choice(types)})
    copy = json.loads(text)
    container, key = random.choice(list(_places(copy)))
    container[key] = random.choice(ODD_VALUES)
    if container[key] is GONE:
        del container[key]
    return json.dumps(copy)


async def _conversation(voice, random):
    async with Script(voice) as script:
        session, peer = await script.connect()
        job, other = await script.job(session, peer), await script.job(session, peer)
        calls = [script.start(wait(session, job)) for wait in JOB_WAITS.values()]
        calls.append(script.start(other.result()))
        frames = []
        for kind, start in REQUESTS.items():
            if voice.resumes or kind not in ONLY_OURS:
                call, request = await script.ask(peer, start(session, other))
                calls.append(call)
                job_id = new_id("job") if kind in ("submit", "invoke") else None
                refused = random.random() < 0.2
                frames.append(
                    voice.nack(request, "TIMEOUT") if refused else voice.reply(request, job_id)
                )
        frames += [
            voice.log(job.id, "hello"),
            voice.chunk(job.id, 0, "ab", False),
            voice.result(job.id, result_id="res_1", result_size=2),
            voice.error(other.id, "TIMEOUT", retryable=True, details={"a": 1}),
        ]
        await peer.send(*(_damage(f, random) if random.random() < 0.3 else f for f in frames))
        await peer.end(1000)
        outcomes = await soon(asyncio.gather(*calls, return_exceptions=True))
        await soon(session.close())
        assert entries(session) == 0
    return outcomes


async def _handshake(voice, random):
    async with Script(voice) as script:
        connecting = script.dial()
        peer = await script.greeted()
        await peer.send(_damage(voice.welcome(peer.hello), random))
        await peer.end(1000)
        return await soon(asyncio.gather(connecting, return_exceptions=True))


@pytest.mark.parametrize("scene", [_handshake, _conversation])
@pytest.mark.parametrize("voice", VOICES)
@settings(max_examples=40)
@given(random=st.randoms(use_true_random=True))
def test_damaged_frames_end_each_call_with_a_value_or_an_arcp_error(voice, scene, random):
    crashes = []
    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(lambda loop, context: crashes.append(context))
        outcomes = runner.run(scene(VOICES[voice](), random))
    assert crashes == []
    for outcome in outcomes:
        if isinstance(outcome, BaseException) and not isinstance(outcome, arcp.ARCPError):
            raise outcome


@pytest.mark.parametrize("what", ["reply", "end"])
async def test_an_unreadable_frame_fails_what_it_was_for_while_the_link_stays(script, voice, what):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    if what == "reply":
        waiting, request = await script.ask(peer, session.submit("echo"))
        frame = voice.reply(request, "job_x")
        frame["payload"]["job_id"] = 7
    else:
        waiting, frame = script.start(job.result()), voice.error(job.id, 7)
    await peer.send(frame)
    with pytest.raises(arcp.InternalError, match="unreadable"):
        await soon(waiting)
    await script.settle(session, peer)
