"""Text and messages, for a peer with the conversation feature and for one without."""

import pytest

import arcp
from arcp import events
from arcp.wire import features
from tests.support.talkers import REDRAFT, redrafting
from tests.support.waiting import collect, soon, until


async def adder(input, ctx):
    return await ctx.receive(int) + await ctx.receive(int)


async def told(job):
    return [
        (type(event), getattr(event, "text", getattr(event, "keep", None)))
        for event in await collect(job.events())
        if event.kind not in ("log", "message_received")
        and getattr(event, "phase", "") != "running"
    ]


async def test_text_in_the_older_dialect_live_and_in_history(serve, connect, plain):
    session = await connect(await serve(redrafting))
    job = await session.submit("redrafting", REDRAFT)
    piece = events.Thought if plain else events.Text
    rewind = (events.Status, None) if plain else (events.Rewind, 8)
    expected = [(piece, "Dear 🦊, "), (piece, "no 🌧"), rewind, (piece, "yes.")]
    assert await told(job) == expected
    assert await told(await session.subscribe(job.id)) == expected


async def test_messages_in_the_older_dialect(serve, connect, plain):
    job = await (await connect(await serve(adder))).submit("adder")
    if plain:
        with pytest.raises(arcp.InvalidRequest, match="does not support messages"):
            await job.send(1)
        return

    async def waits():
        return (await job.info()).waiting_for == "message"

    await until(waits)
    with pytest.raises(arcp.InvalidRequest, match="int"):
        await job.send("one")
    await job.send(21)
    await job.send(21)
    assert await soon(job.result()) == 42


async def test_a_client_with_every_other_feature_gets_only_standard_events(serve):
    others = [name for name in features.ALL if name != features.CONVERSATION]
    raw = await (await serve(redrafting)).raw(features=others)
    await raw.submit("redrafting", REDRAFT)
    await raw.expect("job.result")
    frames = raw.of_type("job.event")
    assert [frame["pos"] for frame in frames] == [1, 2, 3, 4, 5]
    frames = [frame for frame in frames if frame["payload"]["kind"] != "log"]
    assert [(f["payload"]["kind"], sorted(f["payload"]["body"])) for f in frames] == [
        ("thought", ["text"]),
        ("thought", ["text"]),
        ("status", ["message", "phase"]),
        ("thought", ["text"]),
    ]


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_text_is_still_text_after_a_resume(serve, dialect):
    async def parrot(input, ctx):
        await ctx.say("one ")
        await ctx.say(await ctx.receive())

    served = await serve(parrot)
    proxy = await served.proxy()
    job = await (await served.connect(proxy.url, dialect=dialect)).submit("parrot")
    await soon(anext(job.events()))
    proxy.cut()
    await soon(job.send("two"))
    assert await told(job) == [(events.Text, "one "), (events.Text, "two")]
