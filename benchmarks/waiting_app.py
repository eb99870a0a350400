"""The agents of the benchmark of waiting jobs."""

import asyncio
import os
import time
from datetime import timedelta

import arcp
from tests.support.probe import probe

WINDOW = 100  # This many steps are timed at once.
WAITS = ("answer", "message", "timer")
UNLOADED = "FROM arcp_jobs WHERE wake_at IS NOT NULL AND node IS NULL"

runtime = arcp.Runtime(unload_after=0) if os.environ.get("UNLOAD_AT_ONCE") else arcp.Runtime()


@runtime.agent
async def echo(value: int) -> int:
    return value


@runtime.agent
async def is_unloaded(job_id: str) -> bool:
    return bool(await probe(runtime).store.database.rows(f"SELECT 1 {UNLOADED} AND id = ?", job_id))


@runtime.agent
async def count_waiting(_: None) -> int:
    """How many jobs wait, whether as rows or in memory."""
    node = probe(runtime)
    ((unloaded,),) = await node.store.database.rows(f"SELECT count(*) {UNLOADED}")
    return int(unloaded) + sum(bool(job.row.state.waiting) for job in node.jobs.values())


async def double(number: int) -> int:
    return 2 * number


@runtime.agent(durable=True)
async def waiter(number: int, ctx: arcp.Context) -> int:
    doubled = await ctx.step("double", double, number)
    await ctx.say(f"Order {number} is ready.")
    match WAITS[number % len(WAITS)]:
        case "answer":
            return doubled + await ctx.ask("How many more?", int)
        case "message":
            return doubled + await ctx.receive(int)
    await ctx.sleep(timedelta(days=30))
    return doubled


@runtime.agent(durable=True)
async def veteran(steps: int, ctx: arcp.Context) -> int:
    """Take `steps` in a row, then add up answers until one is 0."""
    total = 0
    for number in range(steps):
        total += await ctx.step("double", double, number)
    while answer := await ctx.ask(str(total), int):
        total += answer
    return total


async def timed_steps(ctx: arcp.Context, start: int) -> tuple[int, float, float]:
    """The sum of one window of steps, and the seconds of time and of CPU that each took."""
    total, began, cpu = 0, time.perf_counter(), time.process_time()
    for number in range(start, start + WINDOW):
        total += await ctx.step("double", double, number)
    return total, (time.perf_counter() - began) / WINDOW, (time.process_time() - cpu) / WINDOW


@runtime.agent(durable=True)
async def stepper(order: dict[str, int], ctx: arcp.Context) -> list[tuple[int, float, float]]:
    """Take `before` steps, and then some timed `windows`, each when the caller says so."""
    before = order["before"]
    for start in range(0, before, WINDOW):  # Gathered steps share commits, which saves minutes.
        numbers = range(start, start + WINDOW)
        await asyncio.gather(*(ctx.step("double", double, number) for number in numbers))
    windows = []
    for index in range(order["windows"]):
        await ctx.ask("Now?")
        windows.append(await timed_steps(ctx, before + index * WINDOW))
    return windows
