"""An `async def` agent that waits for a model while it blocks the gateway's loop fails at once."""

import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import arcp
from arcp.runtime.models import sentry
from arcp.runtime.upkeep import watchdog
from tests.support.waiting import TIMEOUT, soon, until

LEASE = {"model.use": ["gpt-*"]}
ASYNC = {"x-stainless-async": "async:asyncio"}


@pytest.fixture
def runtime(upstream, monkeypatch):
    monkeypatch.setattr(watchdog, "_TICK", 0.01)
    monkeypatch.setattr(sentry, "_PATIENCE", 0.03)
    monkeypatch.setattr(sentry, "_LONG_PATIENCE", 10 * TIMEOUT)
    runtime = arcp.Runtime()
    runtime.models("gpt-*", api="openai", **upstream.openai)
    return runtime


def client_of(ctx, headers=None):
    return httpx2.Client(
        base_url=ctx.models.openai["base_url"],
        headers={"authorization": f"Bearer {ctx.models.openai['api_key']}", **(headers or {})},
        trust_env=False,
        verify=False,
        timeout=TIMEOUT,
    )


def ask(client, text="hi"):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    return client.post("chat/completions", json=body).raise_for_status().status_code


async def run(runtime, agent):
    runtime.agent(agent)
    async with runtime.connect() as session:
        return await soon(session.invoke(agent.__name__, lease=LEASE))


@pytest.mark.parametrize("how", ["call", "large call", "task", "thread", "used connection"])
async def test_a_blocking_call_fails_and_says_what_to_do(runtime, upstream, how):
    async def in_a_task(client):
        return ask(client)

    async def blocker(input, ctx):
        with client_of(ctx) as client, ThreadPoolExecutor() as pool:
            if how == "used connection":
                await asyncio.to_thread(ask, client)
                await asyncio.sleep(0)
            if how == "task":
                return await asyncio.create_task(in_a_task(client))
            if how == "thread":
                return pool.submit(ask, client).result()
            return ask(client, "x" * 10_000_000 if how == "large call" else "hi")

    with pytest.raises(arcp.InvalidRequest, match=r"blocks the event loop.*AsyncOpenAI.*plain"):
        await run(runtime, blocker)
    assert len(upstream.requests) == (how == "used connection")


def test_a_task_on_uvloop_is_found_too(runtime):
    async def blocker(input, ctx):
        async def inner():
            with client_of(ctx) as client:
                return ask(client)

        return await asyncio.create_task(inner())

    factory = pytest.importorskip("uvloop").new_event_loop
    with asyncio.Runner(loop_factory=factory) as runner, pytest.raises(arcp.InvalidRequest):
        runner.run(run(runtime, blocker))


async def test_a_program_that_is_waited_for_is_refused(runtime):
    script = """if True:
        import socket, sys
        link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
        link.sendall(f"GET / HTTP/1.1\\r\\nhost: x\\r\\nx-api-key: {input()}\\r\\n\\r\\n".encode())
        print(link.makefile().read())"""

    async def blocker(input, ctx):
        url, key = httpx2.URL(ctx.models.openai["base_url"]), ctx.models.openai["api_key"]
        command = [sys.executable, "-S", "-c", script, str(url.port)]
        return subprocess.check_output(command, input=key, text=True, timeout=TIMEOUT)

    assert "blocks the event loop" in await run(runtime, blocker)


async def test_other_jobs_calls_and_its_own_async_ones_are_served_afterwards(runtime, upstream):
    ready, go, sent = threading.Event(), threading.Event(), threading.Semaphore(0)

    def telling(client):
        def trace(step, _):
            if step == "http11.send_request_body.complete":
                sent.release()

        client.event_hooks["request"] = [lambda request: request.extensions.update(trace=trace)]
        return client

    @runtime.agent
    def neighbour(input, ctx):
        with telling(client_of(ctx)) as client:
            ready.set()
            assert go.wait(TIMEOUT)
            return ask(client)

    @runtime.agent
    async def blocker(input, ctx):
        with client_of(ctx) as blocking, telling(client_of(ctx, ASYNC)) as patient:
            own = asyncio.get_running_loop().run_in_executor(None, ask, patient)
            go.set()
            assert sent.acquire(timeout=TIMEOUT) and sent.acquire(timeout=TIMEOUT)
            with pytest.raises(httpx2.HTTPStatusError, match="400"):
                ask(blocking)
            return await own

    async with runtime.connect() as session:
        jobs = [await session.submit("neighbour", lease=LEASE)]
        await until(ready.is_set)
        jobs.append(await session.submit("blocker", lease=LEASE))
        assert [await soon(job.result()) for job in jobs] == [200, 200]
    assert len(upstream.requests) == 2


async def test_an_agent_that_computes_is_not_taken_to_wait(runtime, monkeypatch):
    monkeypatch.setattr(sentry, "_PATIENCE", 0.2)

    async def busy(input, ctx):
        with client_of(ctx) as client:
            call = asyncio.get_running_loop().run_in_executor(None, ask, client)
            began = time.thread_time()
            while time.thread_time() - began < 0.3:
                pass
            return await call

    assert await run(runtime, busy) == 200


async def test_in_the_end_an_async_client_on_a_loop_of_its_own_is_refused(runtime, monkeypatch):
    monkeypatch.setattr(sentry, "_LONG_PATIENCE", 0.05)

    async def blocker(input, ctx):
        with client_of(ctx, ASYNC) as client:
            return ask(client)

    with pytest.raises(arcp.InvalidRequest, match="blocks the event loop"):
        await run(runtime, blocker)


async def test_in_the_end_a_blocking_call_that_was_under_way_is_cut(runtime, upstream, monkeypatch):
    monkeypatch.setattr(sentry, "_LONG_PATIENCE", 0.05)
    upstream.hold()

    async def blocker(input, ctx):
        with client_of(ctx) as client, ThreadPoolExecutor() as pool:
            call = pool.submit(ask, client)
            await upstream.holding()
            return type(call.exception(TIMEOUT)).__name__

    assert await run(runtime, blocker) == "RemoteProtocolError"
