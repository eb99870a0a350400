"""A replay repeats no event, cost, artifact, write or streamed byte."""

import asyncio

import pytest

import arcp
from arcp import events
from tests.durable.deployment import (
    Effects,
    answer,
    events_of,
    failure,
    forever,
    question,
    waiting_for,
)
from tests.support.waiting import collect, soon

AT_ONCE = {"unload_after": 0}


async def test_nothing_is_reported_or_done_twice(on_each_store, tmp_path):
    done, file = Effects(), tmp_path / "notes"

    def lookup(n: int) -> set[int]:
        done[n] += 1
        return {n}

    async def reporter(input, ctx):
        refs = []
        for turn in range(3):
            await ctx.log(f"turn {turn}")
            await ctx.spend(1)
            ctx.authorize("tool.call", "lookup")
            assert await ctx.call_tool("lookup", {"n": turn}) == {turn}
            refs.append((await ctx.put_artifact(b"%d" % turn)).uri)
            await ctx.fs.write_text(file, f"turn {turn}")
            await ctx.ask(f"Turn {turn}")
        return refs

    deployment = on_each_store
    await deployment.start(reporter, tools=[lookup], durable=True, settings=AT_ONCE)
    lease = {"tool.call": ["*"], "fs.write": [f"{tmp_path}/*"]}
    job = await deployment.submit(reporter, lease=lease, budget="USD:10")
    for turn in range(3):
        await question(job, f"Turn {turn}")
        await deployment.unloaded(job)
        file.write_text("edited")
        await answer(job, f"Turn {turn}", "y")
    refs = await soon(job.result())
    assert refs == [event.uri for event in await events_of(job, events.ArtifactRef)]
    assert [log.message for log in await events_of(job, events.Log)] == [
        "turn 0",
        "turn 1",
        "turn 2",
    ]
    assert len(await events_of(job, events.ToolCall)) == 9 and set(done.values()) == {1}
    assert (await job.info()).budget["USD"] == 7 and file.read_text() == "edited"


async def test_events_after_the_last_record_are_not_repeated_after_a_crash(deployment):
    stuck = asyncio.Event()

    async def reporter(input, ctx):
        await ctx.step("first", lambda: None)
        await ctx.log("one")
        await ctx.spend(1)
        if ctx.attempt == 1:
            stuck.set()
            await forever()
        await ctx.log("two")

    await deployment.start(reporter, durable=True)
    job = await deployment.submit(reporter, budget="USD:10")
    await soon(stuck.wait())
    await deployment.restart(crash=True)
    assert [log.message for log in await events_of(job, events.Log)] == ["one", "two"]
    assert (await job.info()).budget["USD"] == 9


@pytest.mark.parametrize("logs_after_edit", [0, 3])
async def test_an_edit_of_past_events_neither_repeats_nor_swallows_one(deployment, logs_after_edit):
    logs = [1]

    async def reporter(input, ctx):
        for _ in range(logs[0]):
            await ctx.log("past")
        await ctx.step("work", lambda: None)
        await ctx.log("asking")
        await ctx.log(await ctx.ask("Next?"))

    await deployment.start(reporter, durable=True)
    job = await deployment.submit(reporter)
    await question(job, "Next?")
    logs[0] = logs_after_edit
    await deployment.restart()
    await answer(job, "Next?", "new")
    assert [log.message for log in await events_of(job, events.Log)] == ["past", "asking", "new"]


async def test_a_replay_sees_the_budget_that_remained_at_the_time(deployment):
    async def spender(input, ctx):
        rounds = 0
        while ctx.budget["USD"] > 0:
            ctx.authorize("tool.call", "any")
            await ctx.step("think", ctx.spend, 1)
            await ctx.spend(1)
            rounds += 1
        await ctx.ask("Go on?")
        return rounds

    await deployment.start(spender, durable=True, settings=AT_ONCE)
    job = await deployment.submit(spender, budget="USD:6", lease={"tool.call": ["*"]})
    await deployment.unloaded(job)
    await answer(job, "Go on?", "y")
    assert await soon(job.result()) == 3


async def test_a_request_that_changes_something_needs_a_step(deployment):
    async def poster(input, ctx):
        await ctx.http.post(deployment._proxy.url.replace("ws:", "http:"))

    await deployment.start(poster, durable=True)
    error = await failure(await deployment.submit(poster))
    assert isinstance(error, arcp.InvalidRequest) and "POST" in error.message
    assert "ctx.step" in error.message


async def in_turns(input, ctx):
    await ctx.write("é-", content_type="text/csv")
    await ctx.step("middle", ctx.write, "step-")
    await ctx.write("b-")
    await ctx.write(await ctx.ask("Last?"))


async def yielding(input, ctx):
    yield "é-step-"
    yield "b-"
    yield await ctx.ask("Last?")


def blocking(input, ctx):
    yield "é-step-b-"
    yield ctx.ask("Last?")


@pytest.mark.parametrize("agent", [in_turns, yielding, blocking])
async def test_a_streamed_result_goes_on_where_it_was(deployment, mode, agent):
    await deployment.start(agent, **mode)
    job = await deployment.submit(agent)
    await question(job, "Last?")
    await deployment.restart()
    await answer(job, "Last?", "end")
    assert await soon(job.result()) == "é-step-b-end"
    kind = "text/csv" if agent is in_turns else "text/plain; charset=utf-8"
    assert job._feed.outcome.content_type == kind


async def test_a_step_that_was_streaming_at_a_crash_goes_on_in_the_middle(deployment):
    stuck = asyncio.Event()

    async def streamer(input, ctx):
        async def body():
            await ctx.write(b"abcdef"[: 4 if ctx.attempt == 1 else 6])
            if ctx.attempt == 1:
                stuck.set()
                await forever()

        await ctx.write(b"<")
        await ctx.step("body", body)
        await ctx.ask("Go on?")
        await ctx.write(b">")

    await deployment.start(streamer, durable=True)
    job = await deployment.submit(streamer)
    await soon(stuck.wait())
    await deployment.restart(crash=True)
    await question(job, "Go on?")
    await deployment.restart()
    await answer(job, "Go on?", "y")
    assert b"".join(await collect(job.stream())) == b"<abcdef>"


@pytest.mark.parametrize(
    ("again", "how"), [("secon", "other"), ("second", "other"), ("f", "fewer")]
)
async def test_a_stream_that_differs_fails_by_name(deployment, mode, again, how):
    pieces, done = iter(["first", again]), Effects()

    async def streamer(input, ctx):
        await ctx.write(next(pieces))
        await ctx.ask("Go on?")
        await ctx.step("act", done.do, "act")

    await deployment.start(streamer, **mode)
    job = await deployment.submit(streamer)
    await waiting_for(job, "answer")
    await deployment.restart(crash=True)
    error = await failure(job)
    assert error.details == {"cause": "diverged"} and f"{how} bytes" in error.message
    assert not done


async def test_a_steps_bytes_reach_a_submitter_that_takes_no_chunks(serve):
    runtime = arcp.Runtime(unload_after=0)

    @runtime.agent(durable=True)
    async def streamer(input, ctx):
        await ctx.step("first", ctx.write, "a")
        await ctx.write("b")
        await ctx.sleep(0.1)
        await ctx.write("c")

    raw = await (await serve(runtime)).raw(features=[])
    await raw.send("job.submit", {"agent": "streamer"})
    assert (await raw.expect("job.result"))["payload"]["result"] == "abc"
