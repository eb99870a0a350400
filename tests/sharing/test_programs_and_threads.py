"""Open files, threads and turns of the loop are shared among principals."""

import asyncio
import inspect
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import arcp
from arcp.runtime.agents.programs import supervisor
from arcp.runtime.core import commons
from arcp.runtime.core.shares import Shares
from arcp.throttle import Throttle
from tests.support.serving import serve_process
from tests.support.waiting import TIMEOUT, soon, until

TOKENS = {"a": "alice", "b": "bob"}


async def test_more_programs_than_there_are_open_files_for_all_succeed(tmp_path):
    (tmp_path / "app.py").write_text(
        "import arcp\nruntime = arcp.Runtime()\n"
        # Each lasts long enough to overlap with the others.
        "runtime.command('cat', ['sh', '-c', 'sleep 0.25; cat'])\n"
    )

    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

    async with (
        serve_process("app:runtime", cwd=tmp_path, preexec_fn=few_files) as process,
        arcp.connect(process.url) as session,
    ):
        inputs = [str(number) for number in range(18)]
        assert await soon(asyncio.gather(*(session.invoke("cat", one) for one in inputs))) == inputs


async def test_programs_that_never_end_leave_room_for_another_principals(
    serve, monkeypatch, caplog
):
    monkeypatch.setattr(supervisor, "_warnings", Throttle())
    monkeypatch.setattr(commons, "_MOST_PROGRAMS", 9)
    runtime = arcp.Runtime(tokens=TOKENS)
    runtime.command("stays", ["sh", "-c", "echo up >&2; exec sleep 60"])
    runtime.command("cat", ["cat"])
    served = await serve(runtime)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    jobs = [await alice.submit("stays") for _ in range(10)]
    for job in jobs[:8]:
        await soon(anext(job.events()))
    assert await soon(bob.invoke("cat", "hi")) == "hi"
    assert [served.node.jobs[job.id].log.length for job in jobs[8:]] == [0, 0]
    assert "raise `ulimit -n`" in caplog.text
    await soon(jobs[8].cancel())
    await soon(jobs[0].cancel())
    await soon(anext(jobs[9].events()))


async def test_one_principals_blocked_threads_are_bounded_and_hold_up_no_others(serve, monkeypatch):
    monkeypatch.setattr(commons, "THREADS", 9)
    release, blocked = threading.Event(), []

    def block(number):
        blocked.append(number)
        release.wait(20)

    async def blocks(input, ctx):
        await asyncio.gather(*(ctx.step("block", block, number) for number in range(30)))

    async def steps(input, ctx):
        return await ctx.step("len", len, "abc")

    served = await serve(blocks, steps, tokens=TOKENS)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    try:
        first = await alice.submit("blocks")
        await until(lambda: len(blocked) >= 8)
        await soon(first.cancel())  # Its threads go on, and still count.
        second = await alice.submit("blocks")
        assert await soon(bob.invoke("steps")) == 3
        assert len(blocked) == 8
    finally:
        release.set()
    await soon(second.result())


async def test_files_are_read_while_agents_fill_the_loops_own_executor(serve, tmp_path):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    release, path = threading.Event(), tmp_path / "file"
    path.write_text("content")

    async def blocks(input, ctx):
        await asyncio.to_thread(release.wait, 20)

    async def reads(input, ctx):
        return await ctx.fs.read_text(path)

    session = await (await serve(blocks, reads)).connect()
    try:
        await session.submit("blocks")
        assert await soon(session.invoke("reads", lease={"fs.read": [str(path)]}), 10) == "content"
    finally:
        release.set()


async def test_only_a_few_agents_that_never_wait_go_on_in_one_turn(serve):
    go, turn, seen = asyncio.Event(), 0, {}

    async def chatters(input, ctx):
        await go.wait()
        await ctx.log("the first event always pauses")
        seen[turn] = seen.get(turn, 0) + 1

    session = await (await serve(chatters)).connect()
    jobs = await asyncio.gather(*(session.submit("chatters") for _ in range(100)))
    go.set()
    async with asyncio.timeout(20):
        while sum(seen.values()) < len(jobs):
            turn += 1
            await asyncio.sleep(0)
    assert max(seen.values()) <= commons.BUSY_AGENTS


@pytest.mark.parametrize("granted", [False, True])
async def test_a_cancelled_waiter_holds_no_place_and_principals_take_turns(granted):
    shares, order = Shares(1), []

    async def use(name):
        async with shares.place(name[0]):
            order.append(name)

    await shares.take("a")
    tasks = [asyncio.create_task(use(name)) for name in ("c1", "a1", "a2", "a3", "b1")]
    await asyncio.sleep(0)
    if not granted:
        tasks[0].cancel()
    shares.give_back("a")
    tasks[0].cancel()
    await soon(asyncio.wait(tasks))
    assert order == ["a1", "b1", "a2", "a3"]


async def test_a_coroutine_that_a_cancelled_steps_thread_returns_is_closed(serve):
    begun, go_on, work = threading.Event(), threading.Event(), asyncio.sleep(0)

    def make():
        begun.set()
        go_on.wait(TIMEOUT)
        return work

    async def steps(_, ctx):
        await ctx.step("make", make)

    job = await (await (await serve(steps)).connect()).submit("steps")
    await until(begun.is_set)
    await job.cancel()
    go_on.set()
    await until(lambda: inspect.getcoroutinestate(work) == inspect.CORO_CLOSED)
