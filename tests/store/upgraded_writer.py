"""A process that leaves jobs unfinished in the store at a URL, and prints notes on them as JSON.

`version-1/stopped/` and `version-1/killed/` are its work, with `arcp` at release 0.1.0.
"""

import asyncio
import json
import os
import sys
from unittest import mock

import arcp
from arcp.testing import ManualClock
from tests.store.upgraded_agents import make_runtime
from tests.support.waiting import first, soon, until

START = 1_700_000_000


async def nth(job, kind, count):
    async for event in job.events():
        count -= isinstance(event, kind)
        if not count:
            return event
    raise AssertionError(f"the job ended without that {kind.__name__}")


async def question(job, count):
    return (await nth(job, arcp.events.InputRequired, count)).request_id


async def leave_jobs(session):
    jobs = {}
    for name in ("order", "nested", "form"):
        jobs[name] = job = await session.submit(name, name)
        await job.answer(await question(job, 1), "old")
        await question(job, 3 if name == "form" else 2)
    jobs["parent"] = await session.submit("parent", "child", lease={"agent.delegate": "approval"})
    for count in (1, 2):
        delegated = await nth(jobs["parent"], arcp.events.Delegate, count)
        jobs[f"child {count}"] = child = await session.subscribe(delegated.child_job_id)
        asked = await question(child, 1)
        if count == 1:
            await child.answer(asked, "old")
    jobs["busy"] = await session.submit("busy", "busy")
    await first(jobs["busy"], arcp.events.Status)
    jobs["queued"] = await session.submit("order", "queued")

    async def is_settled():
        return [(await jobs[name].info()).status for name in ("form", "queued")] == [
            "input_required",
            "pending",
        ]

    await until(is_settled)
    return {
        "ids": {name: job.id for name, job in jobs.items()},
        "questions": {name: (await job.info()).questions for name, job in jobs.items()},
    }


async def main(store, ending):
    clock = ManualClock(START)
    # Whoever opens the store may wait for this timeout before taking over the jobs.
    runtime = make_runtime(store, clock, [], writing=True, max_running=1, node_timeout=0.5)
    async with runtime.connect() as session:
        notes = await leave_jobs(session) | {"release": arcp.__version__, "now": clock.now()}
        print(json.dumps(notes, indent=1), flush=True)
        if ending == "killed":
            os._exit(0)


if __name__ == "__main__":
    with mock.patch("socket.gethostname", return_value="host"):
        asyncio.run(soon(main(*sys.argv[1:]), 60))
