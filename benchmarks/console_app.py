"""The runtime of `scripts/benchmark console`: jobs with a long log and an open question."""

import asyncio

import arcp
from arcp.testing import sample_runtime

EVENTS = 100_000
NEWEST = "These are the newest words."
PROMPT = "Go on?"

runtime = sample_runtime()


@runtime.tool
async def look_up(number: int) -> int:
    return number


@runtime.agent
async def lengthy(shape: str, ctx: arcp.Context) -> bool:
    """It asks first, so its question lies under the whole log. So does the text of `logs`."""
    answer = asyncio.create_task(ctx.ask(PROMPT, bool))
    tell = ctx.write if shape == "result" else ctx.say
    await tell(NEWEST if shape == "logs" else "To begin. ")
    for number in range(EVENTS // 10):
        if shape == "mixed":
            await ctx.call_tool("look_up", {"number": number})
        for _ in range(8 if shape == "mixed" else 10):
            await (ctx.log(f"tick {number}") if shape == "logs" else tell("word "))
        await asyncio.sleep(0.001)  # As with a model's stream, each commit takes only a few.
    await (ctx.log("done") if shape == "logs" else tell(NEWEST))
    await ctx.status("done")
    return await answer
