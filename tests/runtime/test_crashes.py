"""What was acknowledged survives the end of the process."""

import asyncio
import signal

import pytest

import arcp
from arcp import events
from arcp.testing import Proxy, sample_runtime
from tests.support.serving import serve_process
from tests.support.waiting import collect, first, soon, until

APP = "tests.runtime.crashing_app:runtime"


async def nth(job, kind, count):
    seen = []
    async for event in job.events():
        seen += [event] * isinstance(event, kind)
        if len(seen) == count:
            return event
    raise AssertionError(seen)


async def test_everything_acknowledged_survives_kill_9(stack, sqlite_store, tmp_path):
    notes = tmp_path / "notes"
    process = await stack.enter_async_context(serve_process(APP, "--store", sqlite_store))
    proxy = await stack.enter_async_context(Proxy(process.url))
    session = await stack.enter_async_context(arcp.connect(proxy.url, reconnect=90))
    session_id = session._exchange.codec.session_id

    async def crash():
        process.send_signal(signal.SIGKILL)
        await soon(process.wait())
        restarted = await stack.enter_async_context(serve_process(APP, "--store", sqlite_store))
        proxy.target = restarted.url
        return restarted

    finished = await session.submit("blob", {"bytes": 600_000}, idempotency_key="k")
    blob = await soon(finished.result())
    artifact = await session.put_artifact(b"kept")
    durable = await session.submit("durable", str(notes), budget="USD:5")
    await durable.answer((await first(durable, events.InputRequired)).request_id, "one")
    second = await soon(nth(durable, events.InputRequired, 2))
    started = [await session.submit(name, str(notes)) for name in ("once", "streaming", "doomed")]
    for job in started:
        await soon(anext(job.events()))
    queued = await session.submit("echo", "queued")

    process = await crash()
    await durable.answer(second.request_id, "two")
    expected = {"first": "step", "answers": ["one", "two"], "attempt": 2, "left": "4"}
    assert await soon(durable.result()) == expected
    assert await soon(queued.result()) == "queued"
    for job in started[:2]:
        with pytest.raises(arcp.InternalError, match="runtime was lost") as raised:
            await soon(job.result())
        assert raised.value.retryable
    assert sorted(notes.read_text().split()) == ["once", "step", "streaming"]
    assert await session.fetch_artifact(artifact) == b"kept"
    again = await session.submit("blob", {"bytes": 600_000}, idempotency_key="k")
    assert again.id == finished.id and await soon(again.result()) == blob

    await soon(nth(started[2], events.Log, 2))
    await crash()  # its one retry is used
    seen = [getattr(e, "phase", e.message) for e in await collect(started[2].events())]
    assert seen == ["attempt 1", "retrying", "attempt 2"]
    assert await collect(session.jobs(status=["pending", "running"])) == []
    assert session._exchange.codec.session_id == session_id


async def test_a_queued_job_whose_agent_is_gone_ends(sqlite_store):
    async with sample_runtime(store=sqlite_store, max_running=1).connect() as session:
        await session.submit("sleep", {"seconds": 3600})
        queued = await session.submit("echo")
    async with arcp.Runtime(store=sqlite_store).connect() as session:
        with pytest.raises(arcp.AgentNotAvailable, match="echo@1"):
            await soon((await session.subscribe(queued.id)).result())


async def test_a_drain_lets_jobs_finish_and_refuses_new_ones(stack, sqlite_store):
    go = asyncio.Event()
    runtime = sample_runtime(store=sqlite_store)

    @runtime.agent
    async def work(input):
        await go.wait()
        return "done"

    async with runtime.serve("127.0.0.1", 0) as server:
        session = await stack.enter_async_context(arcp.connect(server.url, reconnect=False))
        job = await session.submit("work")
        draining = asyncio.create_task(runtime.drain(60))
        await until(lambda: not runtime._host.ready)
        with pytest.raises(arcp.InternalError, match="shutting down") as raised:
            await session.submit("echo")
        assert raised.value.retryable and not draining.done()
        go.set()
        await soon(draining)
    assert await soon(job.result()) == "done"
    with pytest.raises(arcp.Unavailable, match="1012"):
        await soon(session.invoke("echo"))


async def test_a_job_that_outlasts_the_drain_runs_again_after_the_restart(stack, durable_store):
    runtime = sample_runtime(store=durable_store)

    @runtime.agent(retries=1)
    async def slow_at_first(input, ctx):
        await ctx.log("started")
        await asyncio.sleep(3600 if ctx.attempt == 1 else 0)
        return ctx.attempt

    async with runtime.serve("127.0.0.1", 0) as server:
        proxy = await stack.enter_async_context(Proxy(server.url))
        session = await stack.enter_async_context(arcp.connect(proxy.url))
        job, lost = await session.submit("slow_at_first"), await session.submit("ask")
        await first(job, events.Log)
        await runtime.drain(0.05)
    async with runtime.serve("127.0.0.1", 0) as server:
        proxy.target = server.url
        assert await soon(job.result()) == 2
        with pytest.raises(arcp.InternalError, match="shut down"):
            await soon(lost.result())
