"""What live jobs hold: parked inputs, children, programs, threads and turns of the loop."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

import arcp
import arcp.sync
from arcp.values import Status
from benchmarks.neighbours.load import MIB, Scene, load

DELEGATES = {"agent.delegate": ["*"]}


def agents(runtime: arcp.Runtime) -> None:
    @runtime.agent
    async def asks(input: Any, ctx: arcp.Context) -> str:
        return await ctx.ask("Go on?")

    @runtime.agent(concurrency=1)
    async def one_at_a_time(input: Any, ctx: arcp.Context) -> None:
        await (ctx.ask("Go on?") if input else asyncio.Event().wait())

    @runtime.agent(durable=True)
    async def asks_durably(input: Any, ctx: arcp.Context) -> str:
        return await ctx.ask("Go on?")

    @runtime.agent
    def asks_in_a_thread(input: Any, ctx: arcp.sync.Context) -> str:
        return ctx.ask("Go on?")

    @runtime.agent
    async def one_by_one(count: int, ctx: arcp.Context) -> int:
        return sum([await (await ctx.delegate("echo", 1)) for _ in range(count)])

    async def all_at_once(count: int, ctx: arcp.Context) -> int:
        children = await asyncio.gather(*(ctx.delegate("echo", n) for n in range(count)))
        return len(await asyncio.gather(*children))

    runtime.agent(all_at_once)
    runtime.agent(name="all_at_once_durably", durable=True)(all_at_once)

    @runtime.agent
    async def keeps_children(count: int, ctx: arcp.Context) -> None:
        await asyncio.gather(*(ctx.delegate("asks", number) for number in range(count)))
        await ctx.ask("Go on?")

    @runtime.agent
    async def queues_children(count: int, ctx: arcp.Context) -> None:
        await asyncio.gather(*(ctx.delegate("one_at_a_time", 0) for _ in range(count)))
        await ctx.ask("Go on?")

    @runtime.agent
    async def questions(count: int, ctx: arcp.Context) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(count):
                tasks.create_task(ctx.ask(f"Question {number}?", timeout=3))
                await asyncio.sleep(0)

    @runtime.agent
    async def chatters(count: int, ctx: arcp.Context) -> None:
        await ctx.receive()
        for _ in range(count):
            await ctx.log("tick")

    @runtime.agent
    async def blocks(count: int, ctx: arcp.Context) -> None:
        threading.stack_size(MIB)  # The cap on memory counts stacks whole, though little is used.
        await asyncio.gather(*(ctx.step("sleep", time.sleep, 1, key=n) for n in range(count)))

    async def same(value: int) -> int:
        return value

    @runtime.agent
    async def steps_in_a_row(count: int, ctx: arcp.Context) -> None:
        for number in range(count):
            await ctx.step("same", same, number)

    @runtime.agent(durable=True)
    async def steps_at_once(count: int, ctx: arcp.Context) -> None:
        await asyncio.gather(*(ctx.step("same", same, number) for number in range(count)))

    runtime.command("naps", ["sh", "-c", "sleep 0.3; cat"])
    runtime.command("endless_line", ["sh", "-c", "head -c 50000000 /dev/zero | tr '\\0' x >&2"])
    runtime.command("short_lines", ["sh", "-c", "yes | head -c 20000 >&2"])
    runtime.command("empty_lines", ["sh", "-c", "yes '' | head -c 20000000 >&2"])


async def in_waves(count: int, wave: int, work: Callable[[], Awaitable[Any]]) -> list[Any]:
    done: list[Any] = []
    while len(done) < count:
        done += await asyncio.gather(*(work() for _ in range(min(wave, count - len(done)))))
    return done


async def park_until_refused(scene: Scene, agent: str, input: Any, limit: str, wave: int) -> None:
    parked = 0
    async with scene.connect() as session:
        while parked < 20_000:
            submits = (session.submit(agent, input) for _ in range(wave))
            outcomes = await asyncio.gather(*submits, return_exceptions=True)
            refusals = [one for one in outcomes if isinstance(one, BaseException)]
            parked += wave - len(refusals)
            if refusals:
                assert f"{limit} limit" in str(refusals[0]), refusals[0]
                scene.accepted = parked * len(input or "")
                scene.notes.append(f"{parked:,} jobs parked before {limit} refused the next")
                return
    raise AssertionError("nothing was refused")


@load(agents=agents, stores=("memory", "sqlite"), limits=arcp.Limits(stored_bytes=32 * MIB))
async def parked_inputs_stored(scene: Scene) -> None:
    """Jobs with 1 MiB inputs park in `ask`, under a `stored_bytes` of 32 MiB."""
    await park_until_refused(scene, "asks", "x" * MIB, "stored_bytes", 1)


@load(agents=agents)
async def parked_inputs(scene: Scene) -> None:
    """Jobs with 1 MiB inputs park in `ask`, until the default `held_bytes` stops them."""
    await park_until_refused(scene, "asks", "x" * MIB, "held_bytes", 4)


@load(agents=agents, limits=arcp.Limits(held_bytes=48 * MIB))
async def parked_tiny_jobs(scene: Scene) -> None:
    """Jobs with no input park in `ask`, under a `held_bytes` of 48 MiB."""
    await park_until_refused(scene, "asks", None, "held_bytes", 100)


@load(agents=agents, limits=arcp.Limits(held_bytes=128 * MIB))
async def parked_threads(scene: Scene) -> None:
    """`def` agents park in `ask`, each with its thread, under a `held_bytes` of 128 MiB."""
    await park_until_refused(scene, "asks_in_a_thread", None, "held_bytes", 500)


@load(agents=agents, limits=arcp.Limits(held_bytes=16 * MIB))
async def parked_from_the_queue(scene: Scene) -> None:
    """150 queued jobs of 1 MiB would park, under a `held_bytes` of 16 MiB. None counts."""
    async with scene.connect() as session:
        working = await session.submit("one_at_a_time")
        await in_waves(150, 1, lambda: session.submit("one_at_a_time", "x" * MIB))
        await working.cancel()
        await asyncio.sleep(5)
        parked = [job async for job in session.jobs(status="input_required")]
        assert 10 < len(parked) < 20, len(parked)


@load(agents=agents)
async def parked_durable_inputs(scene: Scene) -> None:
    """300 durable jobs with 1 MiB inputs park in `ask`. None of it counts as accepted."""
    async with scene.connect() as session:
        await in_waves(300, 1, lambda: session.submit("asks_durably", "x" * MIB))


@load(agents=agents)
async def unloads_among_parked(scene: Scene) -> None:
    """2,000 durable jobs are unloaded while 30,000 others wait in memory."""
    async with scene.connect() as session:
        await in_waves(30_000, 100, lambda: session.submit("asks"))
        scene.begin()
        await in_waves(2000, 20, lambda: session.submit("asks_durably"))


@load(agents=agents, stores=("memory", "sqlite"))
async def children_one_by_one(scene: Scene) -> None:
    """A parent has 4,000 children, one after another."""
    async with scene.connect() as session:
        assert await session.invoke("one_by_one", 4000, lease=DELEGATES) == 4000


@load(agents=agents)
async def children_at_once(scene: Scene) -> None:
    """A parent gathers 2,000 children, and then a durable one does."""
    async with scene.connect() as session:
        for agent in ("all_at_once", "all_at_once_durably"):
            assert await session.invoke(agent, 2000, lease=DELEGATES) == 2000


async def cancel_parent(scene: Scene, agent: str, status: Status) -> None:
    """It returns once no job has that `status`."""
    async with scene.connect() as session:
        job = await session.submit(agent, 10_000, lease=DELEGATES)
        async for event in job.events():
            if isinstance(event, arcp.events.InputRequired):
                break
        scene.begin()
        await job.cancel()
        while await anext(aiter(session.jobs(status=status)), None):
            await asyncio.sleep(0.2)


@load(agents=agents)
async def parent_of_many_cancelled(scene: Scene) -> None:
    """A parent with 10,000 live children is cancelled."""
    await cancel_parent(scene, "keeps_children", "input_required")


@load(agents=agents, stores=("memory", "sqlite", "postgresql"))
async def parent_of_queued_cancelled(scene: Scene) -> None:
    """A parent with 10,000 children in the queue is cancelled."""
    await cancel_parent(scene, "queues_children", "pending")


@load(agents=agents)
async def open_questions(scene: Scene) -> None:
    """One job asks 5,000 questions, and nobody answers."""
    async with scene.connect() as session:
        (error,) = await asyncio.gather(session.invoke("questions", 5000), return_exceptions=True)
        assert isinstance(error, arcp.ARCPError)
        scene.notes.append(error.message)


@load(agents=agents, open_files=256)
async def programs_past_open_files(scene: Scene) -> None:
    """150 wrapped programs run under a limit of 256 open files."""
    async with scene.connect() as session:
        assert await in_waves(150, 150, lambda: session.invoke("naps", "hi")) == ["hi"] * 150


@load(agents=agents)
async def programs_at_once(scene: Scene) -> None:
    """800 wrapped programs are submitted at once."""
    async with scene.connect() as session:
        assert await in_waves(800, 800, lambda: session.invoke("naps", "hi")) == ["hi"] * 800


@load(agents=agents)
async def programs_flood_stderr(scene: Scene) -> None:
    """Programs write a line of 50 MB, 20 million empty lines, and 100 times 10,000 short ones."""
    async with scene.connect() as session:
        await asyncio.gather(session.invoke("endless_line"), session.invoke("empty_lines"))
        await in_waves(100, 100, lambda: session.invoke("short_lines"))


@load(agents=agents, stores=("memory", "sqlite"))
async def busy_agents(scene: Scene) -> None:
    """900 agents emit 1,000 events each, all at once."""
    async with scene.connect() as session:
        jobs = await in_waves(900, 100, lambda: session.submit("chatters", 1000))
        await asyncio.gather(*(job.send("go") for job in jobs))
        await asyncio.gather(*jobs)


@load(agents=agents)
async def busy_steps(scene: Scene) -> None:
    """An agent takes 100,000 steps that never wait, and a durable one gathers 5,000."""
    async with scene.connect() as session:
        await session.invoke("steps_in_a_row", 100_000)
        await session.invoke("steps_at_once", 5000)


@load(agents=agents)
async def messages_to_queued_jobs(scene: Scene) -> None:
    """200 queued jobs are each sent a message of 1 MiB at once."""
    async with scene.connect() as session:
        jobs = await in_waves(200, 100, lambda: session.submit("one_at_a_time"))
        await asyncio.gather(*(job.send("x" * MIB) for job in jobs))
        scene.accepted = len(jobs) * MIB


@load(agents=agents)
async def blocked_threads(scene: Scene) -> None:
    """One job has 1,500 steps that each block a thread for a second."""
    async with scene.connect() as session:
        await session.invoke("blocks", 1500)
