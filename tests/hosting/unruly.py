"""An agent that treats the event loop as its own."""

import asyncio
import sys
from contextlib import suppress

import arcp

app = arcp.Runtime(limits=arcp.Limits(cancel_grace=0.1))


@app.agent
async def unruly(how: str, ctx: arcp.Context) -> str:
    async def leave():
        sys.exit(3)

    loop = asyncio.get_running_loop()
    if how == "task":
        await asyncio.create_task(leave())
    elif how == "group":
        async with asyncio.TaskGroup() as group:
            group.create_task(leave())
    elif how == "callback":
        loop.call_soon(sys.exit, 3)
    elif how == "stop":
        loop.stop()
    elif how == "cancel all":
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
    elif how == "gather all":
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    elif how in ("await one", "wait for one"):
        task = next(one for one in asyncio.all_tasks() if type(one) is not asyncio.Task)
        await (task if how == "await one" else asyncio.wait_for(task, 0.001))
    while how == "for ever":
        with suppress(BaseException):
            await ctx.ask("Well?")
    await asyncio.sleep(0)
    return "went on"
