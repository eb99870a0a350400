"""A job is unloaded if its framework only waits for a guarded tool, and never if more may come."""

import asyncio
import importlib.util
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from tests.support.waiting import until

# It waits as the real frameworks do, and takes no time to import.
FRAMEWORK = """
import asyncio

import anyio


async def by_event(tool):
    async def work():
        return await tool(5)

    done, task = asyncio.Event(), asyncio.create_task(work())
    task.add_done_callback(lambda _: done.set())
    await done.wait()
    return await task


async def by_stream(tool):
    async def work():
        await sender.send(await tool(5))

    sender, receiver = anyio.create_memory_object_stream(1)
    with sender, receiver:
        async with anyio.create_task_group() as group:
            group.start_soon(work)
            return await receiver.receive()


async def by_thread(tool):
    return await asyncio.to_thread(tool, 5)


async def listen(events):
    await events[0].wait()
"""


@pytest.fixture
def install(tmp_path):
    def as_package(name, directory="site-packages"):
        path = tmp_path / directory / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(FRAMEWORK)
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return as_package


async def starts_of(desk, till, agent, *, is_async=True):
    """How often the agent starts, if it is unloaded whenever it may be and then gets a yes."""
    starts = []

    def counted(_, ctx):
        starts.append(ctx.job_id)
        return agent(ctx.guard(till.pay, approve=True), ctx)

    async def awaited(_, ctx):
        return await counted(_, ctx)

    await desk.start(awaited if is_async else counted, durable=True, unload_after=0)
    await desk.question()
    await desk.rest()
    await desk.answer(True)
    assert (await desk.result(), till.paid) == ("paid 5", [5])
    return len(starts)


@pytest.mark.parametrize("way", ["by_event", "by_stream"])
async def test_a_framework_that_waits_for_the_tool_is_unloaded(desk, till, install, way):
    run = getattr(install("framework"), way)
    assert await starts_of(desk, till, lambda pay, _: run(pay)) == 2


async def test_so_is_one_on_a_loop_of_a_def_agents_own(desk, till, install):
    framework = install("framework")

    def agent(_, ctx):
        async def pay(dollars: int) -> str:
            return till.pay(dollars)

        return asyncio.run(framework.by_event(ctx.guard(pay, approve=True)))

    assert await starts_of(desk, till, agent, is_async=False) == 2


async def test_so_is_one_that_puts_a_blocking_tool_in_a_thread(desk, till, install):
    framework = install("framework")

    def agent(pay, _):
        return asyncio.run(framework.by_thread(pay))

    assert await starts_of(desk, till, agent, is_async=False) == 2


@pytest.mark.parametrize("method", ["result", "exception"])
async def test_so_is_a_def_agent_that_waits_for_its_pool(desk, till, method):
    def agent(pay, _):
        with ThreadPoolExecutor(1) as pool:
            paying = pool.submit(pay, 5)
            getattr(paying, method)()
            return paying.result()

    assert await starts_of(desk, till, agent, is_async=False) == 2


async def stays_until_fed(desk, agent, feed, woken):
    """The agent's wait for outside code ends while its question is still open."""
    await desk.start(agent, durable=True, unload_after=0)
    await desk.question()
    await desk.harness.advance(0, patience=0.1)  # An unload would take a few milliseconds.
    feed()
    feed()  # The job may now be unloaded, and its replay waits again.
    assert await until(lambda: woken, timeout=5) == [True]
    await desk.answer(True)
    assert await desk.result() == "paid 5"


def beside(framework, till, listen, woken):
    async def hear():
        await listen()
        woken.append(True)

    async def agent(_, ctx):
        pay = ctx.guard(till.pay, approve=True)
        return (await asyncio.gather(framework.by_event(pay), hear()))[0]

    return agent


@pytest.mark.parametrize("waiter", ["itself", "a bare task", "a library", "the framework"])
async def test_a_job_stays_for_an_event_that_outside_code_sets(desk, till, install, waiter):
    framework, library = install("framework"), install("library")
    event, woken = asyncio.Event(), []

    async def through_the_framework():
        await framework.listen([event])

    listen = {
        "itself": event.wait,
        "a bare task": lambda: asyncio.create_task(event.wait()),
        "a library": lambda: library.listen([event]),
        "the framework": through_the_framework,
    }[waiter]
    await stays_until_fed(desk, beside(framework, till, listen, woken), event.set, woken)


async def test_a_module_that_is_not_installed_is_the_agents_own_code(desk, till, install):
    helpers, event, woken = install("helpers", "app"), asyncio.Event(), []
    agent = beside(helpers, till, lambda: helpers.listen([event]), woken)
    await stays_until_fed(desk, agent, event.set, woken)


async def test_a_job_stays_for_a_stream_that_outside_code_feeds(desk, till, install):
    (sender, receiver), woken = anyio.create_memory_object_stream(1), []
    with sender, receiver:
        agent = beside(install("framework"), till, receiver.receive, woken)
        await stays_until_fed(desk, agent, lambda: sender.send_nowait(1), woken)


@pytest.mark.parametrize("kind", ["event", "queue"])
async def test_a_def_agent_that_waits_for_outside_code_beside_its_pool_stays(desk, till, kind):
    event, inbox, woken = threading.Event(), queue.Queue(), []

    def agent(_, ctx):
        with ThreadPoolExecutor(1) as pool:
            paying = pool.submit(ctx.guard(till.pay, approve=True), 5)
            event.wait(10) if kind == "event" else inbox.get(timeout=10)
            woken.append(not ctx.ended)
            return paying.result()

    await stays_until_fed(desk, agent, lambda: (event.set(), inbox.put(1)), woken)
