"""Messages come in order and once, and readers see each piece of text once."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import msgspec
import pytest

import arcp
from arcp import events
from arcp.store.database import StoreError
from arcp.store.rows import MessageSignal
from arcp.store.writes import AddMemo
from arcp.wire import messages as m
from tests.durable.deployment import (
    DELEGATES,
    answer,
    events_of,
    failure,
    forever,
    question,
    text_of,
    waiting_for,
    warnings,
)
from tests.support.waiting import soon, until

AT_ONCE = {"unload_after": 0}


async def collector(input, ctx):
    await ctx.ask("Ready?")
    got = []
    while (number := await ctx.receive(int)) >= 0:
        got.append(number)
    return got


@pytest.mark.parametrize("options", [{}, {"retries": 1}, {"durable": True}])
async def test_messages_come_in_order_whenever_they_are_sent(on_each_store, options):
    await on_each_store.start(collector, **options, settings=AT_ONCE)
    job = await on_each_store.submit(collector)
    await soon(asyncio.gather(*map(job.send, range(10))))
    await answer(job, "Ready?", "y")
    await waiting_for(job, "message")
    with pytest.raises(arcp.InvalidRequest, match="the message: Expected `int`"):
        await job.send("ten")
    await soon(asyncio.gather(*map(job.send, [10, 11, -1])))
    assert await soon(job.result()) == list(range(12))
    with pytest.raises(arcp.InvalidRequest, match="has ended as success"):
        await job.send(1)


async def test_a_message_that_is_sent_again_is_taken_once(on_each_database):
    deployment = on_each_database
    await deployment.start(collector, durable=True, settings=AT_ONCE)
    job = await deployment.submit(collector)

    async def send_twice(id, value):
        for _ in range(2):
            await soon(job._exchange.call(m.Send(id, m.Raw(value)), job.id))

    await deployment.unloaded(job)
    await send_twice("a", b"1")
    await answer(job, "Ready?", "y")
    await waiting_for(job, "message")
    await deployment.restart(crash=True)
    await send_twice("a", b"1")
    await send_twice("b", b"2")
    await send_twice("c", b"-1")
    assert await soon(job.result()) == [1, 2]


async def test_an_early_message_of_the_wrong_type_is_named_once(deployment):
    await deployment.start(collector, durable=True, settings=AT_ONCE)
    job = await deployment.submit(collector)
    await question(job, "Ready?")
    for value in (1, "two", 3):
        await job.send(value)
    await answer(job, "Ready?", "y")
    await waiting_for(job, "message")
    await deployment.unloaded(job)
    await job.send(-1)
    assert await soon(job.result()) == [1, 3]
    assert await warnings(job) == ["message 2 is refused: the message: Expected `int`, got `str`"]


@pytest.mark.parametrize("settings", [{}, AT_ONCE])
async def test_a_full_inbox_refuses_by_name_and_the_job_goes_on(deployment, settings):
    limits = arcp.Limits(inbox_messages=2, inbox_size=10)
    await deployment.start(collector, durable=True, settings=settings | {"limits": limits})
    job = await deployment.submit(collector)
    await question(job, "Ready?")
    await job.send(123456)
    with pytest.raises(arcp.InvalidRequest, match="inbox_size limit of 10"):
        await job.send(654321)
    await job.send(2)
    with pytest.raises(arcp.InvalidRequest, match="inbox_messages limit of 2") as raised:
        await job.send(3)
    assert raised.value.retryable
    await answer(job, "Ready?", "y")
    await waiting_for(job, "message")
    await job.send(-1)
    assert await soon(job.result()) == [123456, 2]


async def test_a_queued_job_takes_messages(deployment):
    async def hog(input):
        await forever()

    await deployment.start(collector, hog, settings={"max_running": 1})
    running, job = await deployment.submit(hog), await deployment.submit(collector)
    await job.send(1)
    await job.send(-1)
    await running.cancel()
    await answer(job, "Ready?", "y")
    assert await soon(job.result()) == [1]


@dataclass
class Wish:
    item: str


async def test_receive_looks_times_out_and_gives_its_type(deployment):
    async def listener(input, ctx):
        missed = []
        for timeout in (0, 60):
            try:
                await ctx.receive(timeout=timeout)
            except arcp.Timeout as error:
                missed.append(error.message)
        await ctx.ask("Sent?")
        return missed, (await ctx.receive(Wish, timeout=0)).item

    await deployment.start(listener, durable=True, settings=AT_ONCE)
    job = await deployment.submit(listener)
    await deployment.unloaded(job)
    deployment.clock.advance(60)
    await question(job, "Sent?")
    await job.send({"item": "tea"})
    await answer(job, "Sent?", "y")
    missed, item = await soon(job.result())
    assert missed == ["no message came within 0 s", "no message came within 60 s"] and item == "tea"


async def test_a_receive_that_loses_a_race_loses_no_message(deployment, mode):
    go = asyncio.Event()

    async def racer(input, ctx):
        tasks = [asyncio.create_task(ctx.step("work", go.wait)), asyncio.create_task(ctx.receive())]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await ctx.ask("Go on?")
        return tasks[0] in done, await ctx.receive()

    await deployment.start(racer, **mode)
    job = await deployment.submit(racer)
    await until(lambda: go._waiters)
    attempt = deployment.node.jobs[job.id].attempt
    go.set()
    # The message is recorded in the very commit that has the step's value.
    asyncio.get_running_loop().call_soon(attempt.take_message, MessageSignal("m", b'"hi"'))
    await question(job, "Go on?")
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "y")
    assert await soon(job.result()) == [True, "hi"]


async def test_a_step_cannot_receive(deployment):
    async def wrong(input, ctx):
        await ctx.step("listen", ctx.receive)

    await deployment.start(wrong, durable=True)
    assert "inside a step" in (await failure(await deployment.submit(wrong))).message


async def test_a_parent_sends_to_its_child_once(deployment):
    async def child(input, ctx):
        return [await ctx.receive(), await ctx.receive()]

    async def parent(input, ctx):
        started = await ctx.delegate("child")
        await started.send("one")
        await started.send(await ctx.ask("Next?"))
        return await started

    await deployment.start(parent, child, durable=True, settings=AT_ONCE)
    job = await deployment.submit(parent, lease=DELEGATES)
    await deployment.unloaded(job)
    await answer(job, "Next?", "two")
    assert await soon(job.result()) == ["one", "two"]


# Text


async def test_text_comes_once_and_a_finished_steps_text_stands(on_each_database, mode):
    async def talker(input, ctx):
        async def reply():
            for word in ("é", "🙂", "c"):
                await ctx.say(word)

        await ctx.say("A")
        await ctx.step("reply", reply)
        await ctx.say("B")
        await ctx.say(await ctx.ask("More?"))

    await on_each_database.start(talker, **mode)
    job = await on_each_database.submit(talker)
    await question(job, "More?")
    await on_each_database.restart(crash=True)
    await answer(job, "More?", "C")
    said = [event.text for event in await events_of(job, events.Text)]
    assert said == ["A", "é", "🙂", "c", "B", "C"] and not await events_of(job, events.Rewind)


@pytest.mark.parametrize(
    ("again", "keep"), [("Hello, world", None), ("Hello again", 7), ("Hel", 5), ("", 2)]
)
async def test_a_step_that_runs_again_is_rewound_to_its_first_difference(deployment, again, keep):
    stuck = asyncio.Event()

    async def talker(input, ctx):
        async def reply():
            for letter in "Hello, w" if ctx.attempt == 1 else again:
                await ctx.say(letter)
            if ctx.attempt == 1:
                stuck.set()
                await forever()

        await ctx.say("> ")
        await ctx.step("reply", reply)
        await ctx.say(".")

    await deployment.start(talker, durable=True)
    job = await deployment.submit(talker)
    await soon(stuck.wait())
    await deployment.restart(crash=True)
    assert await text_of(job) == f"> {again}."
    assert [one.keep for one in await events_of(job, events.Rewind)] == [keep] * (keep is not None)


async def test_text_that_changes_before_a_finished_step_leaves_that_text_in_place(deployment):
    greetings = iter(["Good morning. ", "Good day. ", "Good day. ", "Hi. "])

    async def talker(input, ctx):
        await ctx.say(next(greetings, "Hi. "))
        await ctx.step("reply", ctx.say, "It is sent. ")
        await ctx.say("More? ")
        for turn in range(3):
            await ctx.say(await ctx.ask(f"Turn {turn}"))

    await deployment.start(talker, durable=True, settings=AT_ONCE)
    job = await deployment.submit(talker)
    for turn in range(3):
        await question(job, f"Turn {turn}")
        await deployment.unloaded(job)
        await answer(job, f"Turn {turn}", str(turn))
    assert await text_of(job) == "Hi. It is sent. More? 012"
    assert [one.keep for one in await events_of(job, events.Rewind)] == [5, 0]


@pytest.mark.parametrize("options", [{}, {"durable": True}])
async def test_a_failed_try_takes_its_text_back(deployment, options):
    tries = []

    async def talker(input, ctx):
        async def reply():
            tries.append(1)
            await ctx.say(f"try {len(tries)}")
            if len(tries) == 1:
                raise ConnectionError

        await ctx.say("> ")
        await ctx.step("reply", reply, retry=arcp.Retry(2, delay=0))
        await ctx.say(await ctx.ask("More?"))

    await deployment.start(talker, **options, settings=AT_ONCE)
    job = await deployment.submit(talker)
    await answer(job, "More?", "!")
    assert await text_of(job) == "> try 2!"


@pytest.mark.parametrize(("text", "problem"), [(None, "not NoneType"), ("\ud800", "Unicode")])
async def test_say_refuses_what_is_not_text(deployment, text, problem):
    async def talker(input, ctx):
        await ctx.say(text)

    await deployment.start(talker)
    assert problem in (await failure(await deployment.submit(talker))).message


async def test_a_long_text_comes_in_pieces_that_fit_a_frame(deployment):
    async def talker(input, ctx):
        await ctx.say("\0" * 400_000)

    await deployment.start(talker)
    job = await deployment.submit(talker)
    assert await text_of(job) == "\0" * 400_000 and len(await events_of(job, events.Text)) == 4


async def test_a_message_that_meets_a_failing_store_is_not_refused(deployment, monkeypatch):
    await deployment.start(collector, durable=True)
    job = await deployment.submit(collector)
    await answer(job, "Ready?", "y")
    await waiting_for(job, "message")
    store, failures = deployment.node.store, [StoreError("the store is away")]
    commit = store.commit

    async def flaky(batch, *rest):
        if failures and AddMemo in batch.writes:
            raise failures.pop()
        return await commit(batch, *rest)

    monkeypatch.setattr(store, "commit", flaky)
    await soon(job.send(1))
    await soon(job.send(-1))
    assert await soon(job.result()) == [1] and not failures


async def test_what_could_not_be_stored_is_kept_out_of_the_store(deployment):
    async def listener(input, ctx):
        return await ctx.receive(Annotated[str, msgspec.Meta(examples=[object()])])

    await deployment.start(listener)
    job = await deployment.submit(listener)
    await waiting_for(job, "message")
    with pytest.raises(arcp.InvalidRequest, match="at most 256"):
        await job._exchange.call(m.Send("é" * 257, m.Raw(b'"hi"')), job.id)
    await job.send("hi")
    assert await soon(job.result()) == "hi"


async def test_a_reply_that_a_message_interrupts_keeps_what_it_had_said(deployment):
    async def chat(input, ctx):
        async def reply(message):
            try:
                await ctx.say(f"{message}...")
                await forever()
            except asyncio.CancelledError:
                return f"{message}..."

        replies, message = [], await ctx.receive()
        while message != "bye":
            replying = asyncio.create_task(ctx.step("reply", reply, message))
            message = await ctx.receive()
            replying.cancel()
            replies.append(await replying)
        await ctx.ask("Go on?")
        return replies

    await deployment.start(chat, durable=True, settings=AT_ONCE)
    job = await deployment.submit(chat)
    texts = (event async for event in job.events() if isinstance(event, events.Text))
    for _ in range(2):
        await job.send("yes")
        await soon(anext(texts))
    await texts.aclose()
    await job.send("bye")
    await question(job, "Go on?")
    await deployment.unloaded(job)
    await answer(job, "Go on?", "y")
    assert await soon(job.result()) == ["yes...", "yes..."] and await text_of(job) == "yes...yes..."
