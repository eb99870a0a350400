"""A node whose agent blocks its loop, with the GIL held, until a test writes to a pipe."""

import asyncio
import ctypes
import os

from arcp.store import postgres, stand_in
from arcp.testing import sample_runtime

stand_in.LONGEST_BLOCK = float(os.environ.get("LONGEST_BLOCK", stand_in.LONGEST_BLOCK))
postgres._IDLE_TIMEOUT = 1.0

runtime = sample_runtime()


@runtime.agent
async def freeze(input, ctx):
    """It does so in the middle of a commit, which holds the submit of another job."""
    store, reached = runtime._host.node.parts.basics.store, asyncio.Event()
    fenced = store.sessions.fenced

    async def in_transaction(sql, sessions):
        if sessions and not reached.is_set():
            reached.set()
            await asyncio.sleep(0)
        return await fenced(sql, sessions)

    await ctx.log("armed")
    await runtime._host.committed()
    store.sessions.fenced = in_transaction
    pipe = os.open(input, os.O_RDWR)
    open(f"{input}.armed", "x").close()
    await reached.wait()
    ctypes.PyDLL(None).read(pipe, ctypes.create_string_buffer(1), 1)
    return "thawed"
