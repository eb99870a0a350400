"""Many readers of one principal, long ledgers, and long histories."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import arcp
from benchmarks.neighbours.load import TOKEN, Scene, load
from tests.support.crowd import Member, dismiss, watchers

LARGEST_EVENT = 1_000_000
EVERY_STORE = ("memory", "sqlite", "postgresql")


async def chatty(input: list[int], ctx: arcp.Context) -> None:
    count, size = input
    await ctx.receive()
    for _ in range(count):
        await ctx.log("x" * size)


async def loud(input: list[int], ctx: arcp.Context) -> None:
    count, size = input
    for _ in range(count):
        await ctx.log("x" * size)


async def pairs(count: int, ctx: arcp.Context) -> None:
    """A session that takes no progress gets one span for each line."""
    await ctx.receive()
    for number in range(count):
        await ctx.log("x")
        await ctx.progress(number)


async def talker(input: list[int], ctx: arcp.Context) -> int:
    tokens, steps = input
    for _ in range(tokens):
        await ctx.say("word ")
    for start in range(0, steps, 100):
        numbers = range(start, start + 100)
        await asyncio.gather(*(ctx.step("number", number_of, n, key=n) for n in numbers))
    await ctx.log("waiting")
    await ctx.receive()
    return steps


async def number_of(number: int) -> int:
    return number


async def parent(count: int, ctx: arcp.Context) -> int:
    children = [await ctx.delegate("loud", [100, 9000]) for _ in range(count)]
    children.append(await ctx.delegate("loud", [300_000, 1]))
    for child in children:
        await child
    return sum([1 async for _ in children[-1].events()])


async def capped(input: None) -> None:
    await asyncio.Event().wait()


def agents(runtime: arcp.Runtime) -> None:
    for agent in (chatty, loud, pairs, parent):
        runtime.agent(agent)
    runtime.agent(durable=True)(talker)
    runtime.agent(concurrency=1)(capped)


async def until(condition: Callable[[], Any]) -> None:
    while not condition():
        await asyncio.sleep(0.1)


async def fan_out(scene: Scene, sessions: int, events: int, size: int) -> None:
    async with scene.connect() as session:
        job = await session.submit("chatty", [events, size])
        crowd = await watchers(scene.url, TOKEN, [job.id], sessions)
        scene.begin()
        await job.send("go")
        await until(lambda: all(member.ends or member.closed for member in crowd))
        assert all(member.events >= events for member in crowd)
        await dismiss(crowd)


async def stall(scene: Scene, sessions: int, events: int, size: int) -> list[Member]:
    async with scene.connect() as session:
        job = await session.submit("chatty", [events, size])
        crowd = await watchers(scene.url, TOKEN, [job.id], sessions, narrow=True)
        for member in crowd:
            member.transport.pause_reading()
        scene.begin()
        await job.send("go")
        await job
        await asyncio.sleep(5)
        began = time.monotonic()
        assert sum([1 async for _ in (await session.subscribe(job.id)).events()]) >= events
        scene.notes.append(f"one more session read them all in {time.monotonic() - began:.1f} s")
        return crowd


@load(agents=agents, stores=EVERY_STORE)
async def many_watchers(scene: Scene) -> None:
    """5,000 sessions read the 100 events of one job."""
    await fan_out(scene, 5000, 100, 10)


@load(agents=agents)
async def watchers_of_large_events(scene: Scene) -> None:
    """300 sessions read 5 events of 1 MB."""
    await fan_out(scene, 300, 5, LARGEST_EVENT)


@load(agents=agents)
async def stalled_watchers(scene: Scene) -> None:
    """2,000 sessions never read a job's 4,000 events."""
    await dismiss(await stall(scene, 2000, 4000, 1000))


@load(agents=agents)
async def stalled_on_large_events(scene: Scene) -> None:
    """500 sessions never read a job's 10 events of 1 MB."""
    await dismiss(await stall(scene, 500, 10, LARGEST_EVENT))


@load(agents=agents)
async def many_loud_jobs(scene: Scene) -> None:
    """300 jobs at once each log 1 MB for a session that never reads."""
    scene.decoded = 300 * LARGEST_EVENT  # Each agent holds the text that it has made.
    member = await Member.join(scene.url, TOKEN, narrow=True)
    member.transport.pause_reading()
    for _ in range(300):
        member.send("job.submit", {"agent": "loud", "input": [1, LARGEST_EVENT]})
    async with scene.connect() as session:
        while len([job async for job in session.jobs(status="success")]) < 300:
            await asyncio.sleep(0.5)
    await dismiss([member])


@load(agents=agents)
async def subscribing_in_a_loop(scene: Scene) -> None:
    """50 sessions each ask 100 times for a history of 200,000 events, and leave it at once."""
    async with scene.connect() as session:
        job = await session.submit("loud", [200_000, 1])
        await job
    crowd = await watchers(scene.url, TOKEN, [], 50)
    scene.begin()

    async def churn(member: Member) -> None:
        for _ in range(100):
            await member.ask("job.subscribe", {"job_id": job.id, "history": True})
            member.send("job.unsubscribe", {"job_id": job.id})

    await asyncio.gather(*map(churn, crowd))
    await dismiss(crowd)


@load(agents=agents, stores=("memory", "sqlite"))
async def resuming_a_long_ledger(scene: Scene) -> None:
    """A session with 48,000 spans that it never acknowledged resumes 10 times."""
    member = await Member.join(scene.url, TOKEN)
    async with scene.connect() as session:
        for _ in range(48):
            accepted = await member.ask("job.submit", {"agent": "pairs", "input": 1000})
            await (await session.subscribe(accepted["job_id"])).send("go")
    await until(lambda: member.ends == 48)
    total = member.last_seq
    for _ in range(10):
        await dismiss([member])
        member = await Member.join(scene.url, TOKEN, resume=member.resume_point(0))
    await until(lambda: member.last_seq == total)
    await dismiss([member])


@load(agents=agents, stores=EVERY_STORE)
async def resuming_many_follows(scene: Scene) -> None:
    """A session that follows 50,000 queued jobs resumes 3 times."""
    member = await Member.join(scene.url, TOKEN)
    for _ in range(250):
        for _ in range(200):
            member.send("job.submit", {"agent": "capped"})
        for _ in range(200):
            await member.reply()
    scene.accepted = 50_000 * 100
    scene.begin()
    for _ in range(3):
        await dismiss([member])
        member = await Member.join(scene.url, TOKEN, resume=member.resume_point(0))
    before = sum(scene.server.cpu_times()[:2])
    await asyncio.sleep(5)
    used = sum(scene.server.cpu_times()[:2]) - before
    scene.notes.append(f"afterwards the runtime used {used / 5:.0%} of a core, echoes included")
    await dismiss([member])


@load(agents=agents, stores=("sqlite",))
async def never_acknowledging(scene: Scene) -> None:
    """40 sessions each gather 28,000 spans of 40 jobs, and acknowledge nothing."""
    async with scene.connect() as session:
        jobs = [await session.submit("pairs", 700) for _ in range(40)]
        crowd = await watchers(scene.url, TOKEN, [job.id for job in jobs], 40)
        await asyncio.gather(*(job.send("go") for job in jobs))
        await until(lambda: all(member.ends == 40 for member in crowd))
    await dismiss(crowd)


@load(agents=agents, unload_after=0.2)
async def waking_a_long_history(scene: Scene) -> None:
    """A durable job wakes after it has said 300,000 words and made 20,000 steps."""
    async with scene.connect() as session:
        job = await session.submit("talker", [300_000, 20_000])
        async for event in job.events():
            if isinstance(event, arcp.events.Log):
                break
        await asyncio.sleep(3)
        scene.begin()
        await job.send("go")
        assert await job == 20_000


@load(agents=agents)
async def parent_of_loud_children(scene: Scene) -> None:
    """A parent keeps 150 children with 900 KB of events each, and reads 300,000 of another."""
    async with scene.connect() as session:
        assert await session.invoke("parent", 150, lease={"agent.delegate": ["*"]}) == 300_000
