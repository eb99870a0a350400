"""An async generator as an agent: what it yields is its streamed result."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from arcp.runtime.agents.context import Context


async def stream(pieces: AsyncGenerator[Any, Any], ctx: Context) -> None:
    async with aclosing(pieces):
        following = pieces.asend(None)
        while True:
            try:
                piece = await following
            except StopAsyncIteration:
                break
            try:
                await ctx.write(piece)
            except asyncio.CancelledError as error:
                if ctx._job.over:
                    raise
                # A timeout or a task group that is open across the `yield` means this for itself.
                following = pieces.athrow(error)
            else:
                following = pieces.asend(None)
    await ctx.write("")  # With no pieces, the result is still a stream.
