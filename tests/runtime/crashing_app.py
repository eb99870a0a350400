"""Served by the tests that kill a runtime. What really ran is appended to the file `input`."""

import asyncio
from pathlib import Path

from arcp.testing import sample_runtime

runtime = sample_runtime(max_running=3)


def note(path, line):
    with Path(path).open("a") as file:
        print(line, file=file)
    return line


@runtime.agent
async def once(path: str, ctx):
    await ctx.log(note(path, "once"))
    await asyncio.Event().wait()


@runtime.agent(retries=1)
async def durable(path: str, ctx):
    first = await ctx.step("first", note, path, "step")
    if ctx.attempt == 1:
        await ctx.spend(1)
    answers = [await ctx.ask("One?"), await ctx.ask("Two?")]
    return {"first": first, "answers": answers, "attempt": ctx.attempt, "left": ctx.budget["USD"]}


@runtime.agent(retries=1)
async def streaming(path: str, ctx):
    await ctx.write(note(path, "streaming"))
    await asyncio.Event().wait()


@runtime.agent(retries=1)
async def doomed(input, ctx):
    await ctx.log(f"attempt {ctx.attempt}")
    await asyncio.Event().wait()
