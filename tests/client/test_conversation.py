"""Messages, and questions that are withdrawn, against a runtime that follows a script."""

import asyncio

import pytest

import arcp
from arcp import events
from tests.client.voices import V1, new_id
from tests.support.waiting import collect, soon


class Invocation:
    """An `invoke` whose callback waits until the test gives it an answer."""

    def __init__(self, script, voice, peer):
        self.script, self.voice, self.peer = script, voice, peer
        self.job_id = new_id("job")
        self.asked, self.answers, self.cancelled = asyncio.Queue(), asyncio.Queue(), []

    async def on_input(self, question):
        self.asked.put_nowait(question.request_id)
        try:
            return await self.answers.get()
        except asyncio.CancelledError:
            self.cancelled.append(question.request_id)
            raise

    def status(self, phase, id):
        body = {"phase": phase, "request_id": id, "message": "Go on?"}
        return self.voice.event(self.job_id, "status", body)

    async def asks(self, *ids):
        await self.peer.send(*(self.status("input_required", id) for id in ids))

    async def withdraws(self, id):
        await self.peer.send(self.status("input_withdrawn", id))

    async def answer(self, value):
        self.answers.put_nowait(value)
        return await self.peer.request()

    async def finish(self, request):
        await self.peer.send(self.voice.reply(request), self.voice.result(self.job_id, "done"))
        assert await soon(self.task) == "done"


@pytest.fixture
async def call(open):
    script, voice, session, peer = await open(V1)
    call = Invocation(script, voice, peer)
    call.task, submit = await script.ask(peer, session.invoke("any", on_input=call.on_input))
    await peer.send(voice.reply(submit, call.job_id))
    return call


async def test_a_withdrawal_cancels_its_callback_and_skips_a_question_that_waits_its_turn(call):
    await call.asks("old", "queued")
    assert await soon(call.asked.get()) == "old"
    await call.withdraws("queued")
    await call.withdraws("old")
    await call.asks("new")
    assert await soon(call.asked.get()) == "new"
    assert call.cancelled == ["old"]
    request = await call.answer(True)
    assert request["payload"] == {"question_id": "new", "value": True}
    await call.finish(request)


async def test_a_question_that_comes_back_after_its_withdrawal_is_asked_again(call):
    await call.asks("one")
    await soon(call.asked.get())
    await call.withdraws("one")
    await call.asks("one")
    assert await soon(call.asked.get()) == "one"
    await call.finish(await call.answer(True))


async def test_an_answer_is_kept_until_some_node_has_the_agent(call):
    await call.asks("one")
    refused = await call.answer("yes")
    await call.peer.send(call.voice.nack(refused, "AGENT_VERSION_NOT_AVAILABLE", retryable=True))
    again = await call.peer.request()
    assert again["payload"] == refused["payload"] and call.asked.qsize() == 1
    await call.finish(again)


async def test_a_message_keeps_its_id_over_a_reconnect_and_the_next_has_another(open):
    script, voice, session, peer = await open(V1, reconnect=20)
    job = await script.job(session, peer)
    sending, lost = await script.ask(peer, job.send("hello"))
    await peer.end(None)
    peer = await script.welcome()
    repeat = await peer.request()
    assert (repeat["job_id"], repeat["payload"]) == (job.id, lost["payload"])
    await peer.send(voice.reply(repeat))
    await soon(sending)
    _, second = await script.ask(peer, job.send("hello"))
    assert second["payload"]["message_id"] != lost["payload"]["message_id"]
    with pytest.raises(arcp.InvalidRequest, match="the message"):
        await job.send(object())


@pytest.mark.parametrize("phase", ["rewind", "input_withdrawn"])
async def test_an_agent_s_own_phase_of_such_a_name_stays_a_status(open, phase):
    script, voice, session, peer = await open(V1)
    job = await script.job(session, peer)
    await peer.send(voice.event(job.id, "status", {"phase": phase}), voice.result(job.id))
    (event,) = await collect(job.events())
    assert event == events.Status(phase, ts=event.ts)
