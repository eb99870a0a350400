"""Long queues: as they are filled, refused, listed, worked off, held by caps and timed out."""

import asyncio
import time
from typing import Any

import arcp
from benchmarks.neighbours.load import TOKEN, Scene, load

_JOB = 300  # A submit has about this many bytes.
_IN_FLIGHT = 250
_IN_A_SESSION = 5_000


def agents(runtime: arcp.Runtime) -> None:
    @runtime.agent
    async def nap(seconds: float) -> None:
        await asyncio.sleep(seconds)

    runtime.agent(name="alone", concurrency=1)(nap)
    runtime.agent(name="few", concurrency=50)(nap)
    runtime.agent(name="paced", rate="2000/s")(nap)

    @runtime.agent(durable=True)
    async def alarm(at: float, ctx: arcp.Context) -> None:
        await ctx.sleep(max(0, at - await ctx.step("now", time.time)))


async def submit(scene: Scene, count: int, agent: str, input: Any, **options: Any) -> None:
    for done in range(0, count, _IN_A_SESSION):
        # On a busy machine, the last of a burst of durable jobs is accepted late.
        async with scene.connect(request_timeout=120) as session:
            for first in range(done, min(count, done + _IN_A_SESSION), _IN_FLIGHT):
                wave = range(min(count - first, _IN_FLIGHT))
                await asyncio.gather(*(session.submit(agent, input, **options) for _ in wave))
    scene.accepted += count * _JOB


async def none_left(scene: Scene, status: arcp.values.Status = "pending") -> None:
    async with scene.connect() as session:
        while await anext(aiter(session.jobs(status=status)), None):
            await asyncio.sleep(0.5)


@load(agents=agents, stores=("memory", "sqlite", "postgresql"), max_running=2)
async def long_queue(scene: Scene) -> None:
    """1,000 jobs of 10 ms on two slots, which the echoes need too."""
    await submit(scene, 1_000, "nap", 0.01)
    await none_left(scene)


@load(agents=agents)
async def full_queue(scene: Scene) -> None:
    """100,000 jobs behind a cap; then 200 sessions submit more at once, and one lists."""
    await submit(scene, 1 + arcp.Limits().queued_jobs, "alone", 3600)

    async def insist() -> None:
        async with scene.connect() as session:
            for _ in range(5):
                try:
                    await session.submit("alone", 0)
                except arcp.InvalidRequest as error:
                    assert "queued_jobs" in error.message
                else:
                    raise AssertionError("a job was accepted beyond the limit")

    await asyncio.gather(*(insist() for _ in range(200)))
    async with scene.connect() as session:
        assert len([job async for job in session.jobs(status="running")]) == 1


def _policy(principal: arcp.Principal) -> arcp.Policy:
    return arcp.Policy(max_running=100 if principal.name == TOKEN else None)


@load(agents=agents, stores=("sqlite", "postgresql"), policy=_policy)
async def capped_queues(scene: Scene) -> None:
    """5,000 jobs each under a concurrency and a rate, and all under their principal's cap."""
    await asyncio.gather(submit(scene, 5_000, "few", 0.01), submit(scene, 5_000, "paced", 0.01))
    await none_left(scene)


@load(agents=agents)
async def queue_times_out(scene: Scene) -> None:
    """20,000 queued jobs pass their deadline."""
    await submit(scene, 1, "alone", 3600)
    await submit(scene, 20_000, "alone", 0, max_runtime=5)
    await none_left(scene)


@load(agents=agents, stores=("sqlite", "postgresql"), unload_after=0)
async def alarms_ring_together(scene: Scene) -> None:
    """3,000 unloaded jobs wake at the same moment."""
    at = time.time() + 15
    await submit(scene, 3_000, "alarm", at)
    await asyncio.sleep(at - 1 - time.time())
    scene.begin()
    await none_left(scene)
    await none_left(scene, "running")


@load(agents=agents, stores=("memory", "sqlite", "postgresql"), unload_after=0)
async def durable_burst(scene: Scene) -> None:
    """3,000 durable jobs start as they come, take a step and are unloaded."""
    await submit(scene, 3_000, "alarm", time.time() + 3600)


@load(agents=agents, stores=("sqlite", "postgresql"), unload_after=0)
async def queued_durable_burst(scene: Scene) -> None:
    """The same from 20 sessions, behind jobs that fill the slots and then end together."""
    await submit(scene, 990, "nap", 3)
    at = time.time() + 3600
    await asyncio.gather(*(submit(scene, 150, "alarm", at) for _ in range(20)))
    await none_left(scene)
