"""A job that is stopped or fails takes its agent's own tasks with it, and no others."""

import asyncio
from types import SimpleNamespace

import pytest

import arcp
from arcp.testing import ManualClock
from tests.support.waiting import first, soon, until

running = {}
state = SimpleNamespace()
cache = {}


@pytest.fixture(autouse=True)
async def _stop_the_rest():
    yield
    tasks = list(running.values())
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def idle(name, ctx=None):
    running[name] = asyncio.current_task()
    try:
        await asyncio.Event().wait()
    finally:
        del running[name]


class Pool:
    def start(self):
        self.keeper = asyncio.create_task(idle("pool"))


async def start_all(how, ctx):
    async def inner(name):
        await idle(name, ctx)

    async def worker():
        await idle("worker")

    held = [
        asyncio.create_task(inner("inner")),
        asyncio.create_task(idle("given ctx", ctx)),
        asyncio.create_task(worker()),
        asyncio.create_task(idle("held")),  # A library's cache may hold it too.
    ]
    Pool().start()
    state.keeper = asyncio.create_task(inner("global"))
    cache["key"] = asyncio.create_task(inner("cached"))
    await until(lambda: len(running) == 7)
    await ctx.log("started")
    if how == "fail":
        raise OSError
    if how == "cancel":
        try:
            await asyncio.shield(inner("shielded"))
        finally:
            held.append(asyncio.create_task(inner("cleanup")))


OWN = {"inner", "given ctx"}
SHARED = {"worker", "held", "pool", "global", "cached"}


@pytest.mark.parametrize("options", [{}, {"retries": 1}], ids=str)
async def test_a_cancel_stops_the_agents_own_tasks(serve, options):
    runtime = arcp.Runtime()
    runtime.agent(**options)(start_all)
    job = await (await (await serve(runtime)).connect()).submit("start_all", "cancel")
    await until(lambda: "shielded" in running)
    await job.cancel()
    await until(lambda: not OWN & running.keys())
    assert running.keys() == {*SHARED, "shielded", "cleanup"}


async def test_after_a_failure_they_get_their_grace(serve):
    clock = ManualClock()
    session = await (await serve(start_all, clock=clock)).connect()
    with pytest.raises(arcp.InternalError):
        await soon(session.invoke("start_all", "fail"))
    assert running.keys() >= OWN
    await until(lambda: clock.advance(1) or not OWN & running.keys())
    assert running.keys() == SHARED


async def test_a_success_leaves_what_the_agent_started_to_run_on(serve):
    clock = ManualClock()
    session = await (await serve(start_all, clock=clock)).connect()
    await soon(session.invoke("start_all", "succeed"))
    clock.advance(60)
    await soon(session.invoke("echo", 1))
    assert running.keys() >= OWN


async def test_a_generator_is_read_at_its_yield_and_other_jobs_keep_their_tasks(serve):
    async def work(name, ctx):
        task = asyncio.create_task(idle(name, ctx))
        cache[name] = asyncio.create_task(idle(f"cached by {name}", ctx))
        await ctx.log("started")
        await asyncio.sleep(600 if name == "other" else 0)
        while not task.done():
            yield "."

    session = await (await serve(work)).connect()
    jobs = [await session.submit("work", name) for name in ("other", "cancelled")]
    await first(jobs[1], arcp.events.Log)
    await until(lambda: len(running) == 4)
    await jobs[1].cancel()
    await until(lambda: "cancelled" not in running)
    assert running.keys() == {"other", "cached by other", "cached by cancelled"}
