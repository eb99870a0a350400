"""Ends programs in every way, and prints what this process has left of them as JSON.

Its argument is the event loop.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress

import psutil

import arcp
from tests.support.waiting import first, soon, until

PROGRAMS = {
    "ends": ["true"],
    "fails": ["false"],
    "is-missing": ["/missing"],
    "leaves-children": ["sh", "-c", "exec >&- 2>&-; sleep 60 & sleep 60 &"],
    "waits": ["sh", "-c", "sleep 60 & echo up >&2; exec sleep 60"],
}


def held():
    me = psutil.Process()
    children = [f"{one.name()} {one.status()}" for one in me.children()]
    return {"files": me.num_fds(), "tasks": len(asyncio.all_tasks()), "children": children}


async def use(session, suffix):
    for name in PROGRAMS:
        job = await session.submit(name + suffix)
        if name == "waits":
            await first(job, arcp.events.Log)
            await job.cancel()
        with suppress(arcp.InternalError, arcp.Cancelled):
            await soon(job.result())
    for milliseconds in range(0, 30, 2):
        job = await session.submit("waits" + suffix)
        await asyncio.sleep(milliseconds / 1000)
        await job.cancel()


async def main():
    runtime = arcp.Runtime()
    for name, argv in PROGRAMS.items():
        runtime.command(name, argv)
        runtime.command(f"{name}-boxed", argv, sandbox=True)
    async with runtime.connect() as session:
        report = os.dup(1)
        os.closerange(0, 2)  # A daemon may do this.
        await soon(session.invoke("ends-boxed"))
        before = held()
        await asyncio.gather(use(session, ""), use(session, "-boxed"))

        def more():
            with suppress(psutil.NoSuchProcess):
                now = held()
                return {kind: now[kind] for kind in now if now[kind] > before[kind]}
            return {"children": "ending"}

        with suppress(TimeoutError):
            await until(lambda: not more())
        os.write(report, json.dumps(more()).encode())


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=__import__(sys.argv[1]).new_event_loop) as runner:
        runner.run(main())
