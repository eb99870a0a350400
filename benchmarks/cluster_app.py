"""The agents of the cluster benchmark."""

import asyncio
import time

import arcp
from arcp.testing import sample_runtime

runtime = sample_runtime()
gateway = arcp.Runtime()


@runtime.agent
async def stopwatch(count: int, ctx: arcp.Context) -> None:
    """Log the machine's monotonic time, 100 times a second."""
    for _ in range(count):
        await ctx.log(repr(time.monotonic()))
        await asyncio.sleep(0.01)
