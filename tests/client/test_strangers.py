"""What the client owes an unknown runtime, and the faults of one that a session survives."""

import pytest

import arcp
from tests.client.voices import Stranger
from tests.support.waiting import soon


@pytest.fixture
def voice():
    return Stranger()


async def echoes(script, session, peer):
    call, submit = await script.ask(peer, session.invoke("echo"))
    await peer.send(script.voice.reply(submit, "new"), script.voice.result("new", 1))
    return await soon(call) == 1


@pytest.mark.parametrize("code", ["HEARTBEAT_LOST", "INTERNAL_ERROR"])
async def test_a_normal_close_after_an_error_is_not_final(script, voice, code):
    session, peer = await script.connect(reconnect=True)
    await peer.send(voice.frame("session.error", {"code": code}))
    await peer.end(1000)
    assert await echoes(script, session, await script.welcome())


async def test_a_gap_that_a_resume_leaves_leads_to_a_new_session(script, voice):
    session, peer = await script.connect(reconnect=True)
    voice.seq = 1
    after_gap = voice.log("job", "two")
    await peer.send(after_gap)
    await (await script.welcome()).send(after_gap)
    voice.seq = 0
    peer = await script.welcome()
    assert "resume" not in peer.hello["payload"]
    assert await echoes(script, session, peer)


async def test_a_resume_that_fails_inside_the_runtime_leads_to_a_new_session(script, voice):
    session, peer = await script.connect(reconnect=True)
    await peer.end(None)
    peer = await script.greeted()
    await peer.send(voice.nack(peer.hello, "INTERNAL_ERROR", retryable=True))
    peer = await script.welcome()
    assert "resume" not in peer.hello["payload"]
    assert await echoes(script, session, peer)


@pytest.mark.parametrize("code", ["JOB_NOT_FOUND", "RESUME_WINDOW_EXPIRED"])
async def test_an_error_that_cannot_be_a_submits_refuses_none(script, voice, code):
    session, peer = await script.connect()
    call, submit = await script.ask(peer, session.invoke("echo"))
    await peer.send(voice.nack(submit, code), voice.reply(submit, "a"), voice.result("a", 1))
    assert await soon(call) == 1


@pytest.mark.parametrize("pos", ["x", 7])
async def test_a_field_of_its_own_named_pos_is_ignored(script, voice, pos):
    session, peer = await script.connect()
    job = await script.job(session, peer)
    call, _ = await script.ask(peer, session.invoke("nobody"))
    frames = voice.log(job.id, "one"), voice.result(job.id, 1)
    frames += (voice.error("a", "AGENT_NOT_AVAILABLE"),)
    await peer.send(*[frame | {"pos": pos} for frame in frames])
    assert await soon(job) == 1
    with pytest.raises(arcp.AgentNotAvailable):
        await soon(call)


async def test_a_version_is_named_only_with_the_feature_or_where_it_is_listed(script, voice):
    connecting = script.dial()
    peer = await script.greeted()
    welcome = voice.welcome(peer.hello)
    welcome["payload"]["capabilities"]["agents"] = ["odd@name", {"name": "a", "versions": ["1"]}]
    await peer.send(welcome)
    session = await soon(connecting)
    with pytest.raises(arcp.InvalidRequest, match="agent_versions"):
        await soon(session.submit("a@2"))
    for agent in ("odd@name", "a@1"):
        _, submit = await script.ask(peer, session.submit(agent))
        assert submit["payload"]["agent"] == agent


async def test_needs_of_another_meaning_do_not_hide_an_agent(script, voice):
    connecting = script.dial()
    peer = await script.greeted()
    welcome = voice.welcome(peer.hello)
    welcome["payload"]["capabilities"]["agents"] = [{"name": "a", "needs": ["a GPU"]}]
    await peer.send(welcome)
    assert (await soon(connecting)).agents == [arcp.AgentInfo("a", [])]
