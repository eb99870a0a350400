"""An agent's large values take many turns of the loop, and its calls behave as for small ones."""

import asyncio

import pytest

import arcp
from arcp import events, typed
from arcp.piecewise import pacing
from arcp.runtime.calls import values
from arcp.runtime.rules import fingerprints
from tests.durable.deployment import DELEGATES, answer, events_of, question, waiting_for
from tests.sharing.tally import COUNT, FEW, Item, items
from tests.support.waiting import soon, until

pytestmark = pytest.mark.usefixtures("short_steps")

TOTAL = sum(range(COUNT))
MISFIT = [*items(), {"n": "x"}]


def total(items):
    return sum(item.n for item in items)


@pytest.fixture
def encoded(monkeypatch, tally):
    """It counts the items that the runtime encodes, which are those with an `m`."""

    def counting(encode):
        def count(*arguments):
            text = encode(*arguments)
            for _ in range(text.count(b'"m"') if "Raw" not in repr(arguments)[:99] else 0):
                tally.add("encoded")
            return text

        return count

    for encoder in typed.encode.__self__, typed.encode_whole.__self__:
        monkeypatch.setattr(encoder, "_encode", counting(encoder._encode))
    monkeypatch.setattr(fingerprints, "_encode", counting(fingerprints._encode))


def marked():
    return [{"m": 0} | item for item in items()]


async def fetch(*_) -> list[Item]:
    return marked()


async def adds(input: list[Item]):
    return total(input)


async def makes(input):
    return marked()


async def from_a_step(input, ctx):
    return total(await ctx.step("fetch", fetch, marked()))


async def from_a_tool(input, ctx):
    return total(await ctx.call_tool("same", {"given": marked()}))


async def to_a_child(input, ctx):
    return await (await ctx.delegate("adds", marked()))


async def from_a_child(input, ctx):
    return total(await (await ctx.delegate("makes")).result(list[Item]))


async def sent_to_a_child(input, ctx):
    child = await ctx.delegate("listens")
    await asyncio.gather(child.send(marked()), child.send([]))
    return await child


async def listens(input, ctx):
    return total(await ctx.receive(list[Item])) + 7 * len(await ctx.receive(list[Item]))


async def same(given: list[Item]) -> list[Item]:
    return given


@pytest.mark.usefixtures("encoded")
@pytest.mark.parametrize(
    "agent", [from_a_step, from_a_tool, to_a_child, from_a_child, sent_to_a_child]
)
async def test_a_value_is_encoded_built_and_freed_a_few_items_in_each_turn(
    deployment, tally, agent
):
    await deployment.start(agent, adds, makes, listens, tools=[same], durable=True)
    job = await deployment.submit(agent, lease=DELEGATES | {"tool.call": ["*"]})
    assert await soon(job) == TOTAL
    await until(lambda: tally.alive == 0)
    assert max(map(tally.most, ("encoded", "made", "freed"))) < FEW


async def test_a_value_is_freed_while_its_job_goes_on(deployment, tally):
    async def drops(input, ctx):
        await ctx.step("fetch", fetch)
        await ctx.ask("Go on?")

    await deployment.start(drops)
    await question(await deployment.submit(drops), "Go on?")
    await until(lambda: tally.alive == 0)
    assert tally.most("freed") < FEW


@pytest.mark.parametrize("unloaded", [False, True])
async def test_answers_and_messages_are_checked_a_few_items_in_each_turn(
    deployment, tally, unloaded
):
    async def talks(input, ctx):
        return total(await ctx.ask("Which?", list[Item])) + total(await ctx.receive(list[Item]))

    await deployment.start(talks, durable=True, settings={"unload_after": 0} if unloaded else {})
    job = await deployment.submit(talks)
    for what, give in (
        ("answer", lambda value: answer(job, "Which?", value)),
        ("message", job.send),
    ):
        await (deployment.unloaded(job) if unloaded else waiting_for(job, what))
        with pytest.raises(arcp.InvalidRequest, match=rf"the {what}: .* at `\$\[{COUNT}\].n`"):
            await soon(give(MISFIT))
        await soon(give(items()))
    assert await soon(job) == 2 * TOTAL
    assert tally.most("made") < FEW


async def test_two_large_answers_at_once_are_both_taken(deployment):
    async def asks_twice(input, ctx):
        return [len(one) for one in await asyncio.gather(*(ctx.ask(to, list) for to in "ab"))]

    await deployment.start(asks_twice)
    job = await deployment.submit(asks_twice)
    await asyncio.gather(answer(job, "a", items()), answer(job, "b", MISFIT))
    assert await soon(job) == [COUNT, COUNT + 1]


async def test_a_look_at_the_inbox_finds_a_large_message_behind_a_misfit(deployment):
    async def looks(input, ctx):
        await ctx.ask("Sent?")
        return total(await ctx.receive(list[Item], timeout=0))

    await deployment.start(looks)
    job = await deployment.submit(looks)
    await soon(job.send(MISFIT))
    await soon(job.send(items()))
    await answer(job, "Sent?", "yes")
    assert await soon(job) == TOTAL
    [warning] = await events_of(job, events.Log)
    assert warning.message.startswith("message 1 is refused")


async def test_a_receive_that_is_cancelled_again_and_again_loses_no_message(deployment):
    async def polls(input, ctx):
        await ctx.ask("Sent?")
        for tries in range(1000):
            receiving = asyncio.create_task(ctx.receive(list[Item]))
            for _ in range(4):
                await asyncio.sleep(0)
            if not receiving.cancel():
                return [tries > 1, total(receiving.result())]
            await asyncio.wait([receiving])
        return "never"

    await deployment.start(polls)
    job = await deployment.submit(polls)
    await soon(job.send(items()))
    await answer(job, "Sent?", "yes")
    assert await soon(job) == [True, TOTAL]


async def test_a_replay_gets_its_value_though_a_timeout_falls_due_meanwhile(
    deployment, monkeypatch
):
    timeouts, read = [], values.read

    async def hurried(input, ctx):
        async with asyncio.timeout(None) as timeout:
            timeouts.append(timeout)
            found = await ctx.step("fetch", fetch)
        await ctx.ask("Go on?")
        return total(found)

    def read_too_late(*arguments):
        timeouts[-1].reschedule(0)
        return read(*arguments)

    await deployment.start(hurried, durable=True)
    job = await deployment.submit(hurried)
    await question(job, "Go on?")
    monkeypatch.setattr(values, "read", read_too_late)
    await deployment.restart()
    await answer(job, "Go on?", "yes")
    assert await soon(job) == TOTAL
    assert timeouts[-1].expired()


async def test_a_replay_knows_a_call_whose_arguments_were_read_whole(deployment, monkeypatch):
    runs = []

    async def once(input, ctx):
        await ctx.step("note", runs.append, {str(item): item for item in items()})
        await ctx.ask("Go on?")

    await deployment.start(once, durable=True)
    with monkeypatch.context() as patch:
        patch.setattr(pacing, "STEP", 10**9)
        job = await deployment.submit(once)
        await question(job, "Go on?")
    await deployment.restart()
    await answer(job, "Go on?", "yes")
    await soon(job)
    assert len(runs) == 1


async def test_an_event_of_a_million_values_is_refused_before_it_is_encoded(deployment):
    async def reports(input, ctx):
        await ctx.metric("m", 1, dimensions={"all": [object()] * 10**6})

    await deployment.start(reports)
    with pytest.raises(arcp.InvalidRequest, match="an event takes at most"):
        await soon(await deployment.submit(reports))
