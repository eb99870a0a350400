"""A store that fails refuses new work, and nothing is acknowledged that it did not commit."""

import asyncio

import pytest

import arcp
from arcp.store.database import StoreError
from arcp.testing import ManualClock
from tests.support.waiting import collect, soon, until


async def limit_pages(served, pages):
    """SQLite's own cap on a file, which fails a write just as a full disk does."""
    async with served.node.store.database.transaction() as sql:
        await sql.rows(f"PRAGMA max_page_count = {pages}")


async def test_a_full_disk_refuses_new_work_and_loses_nothing(serve, sqlite_store):
    go = asyncio.Event()

    async def work(input, ctx):
        await go.wait()
        await ctx.log("x" * 500_000)
        return "done"

    served = await serve(work, store=sqlite_store)
    session, seen = await served.connect(), []
    done = await session.submit("echo", "kept")
    await soon(done.result())
    running = asyncio.create_task(session.invoke("work", on_event=seen.append))
    await until(lambda: served.node.jobs and collect(session.jobs(status="running")))
    await limit_pages(served, 1)
    go.set()
    await until(lambda: served.node.store_failure)
    for call in (session.submit("echo"), session.put_artifact(bytes(500_000)), served.connect()):
        with pytest.raises(arcp.InternalError, match="full") as raised:
            await soon(call)
        assert raised.value.retryable
    assert seen == [] and not served.runtime._host.ready
    assert [job.status for job in await collect(session.jobs())] == ["running", "success"]

    await limit_pages(served, 1_000_000)
    assert await soon(running) == "done" and len(seen) == 1
    assert await (await session.subscribe(done.id)).result() == "kept"
    assert len(await collect(session.jobs())) == 2


async def test_a_submit_that_cannot_be_stored_never_runs_and_frees_its_key(serve, sqlite_store):
    runs = []

    async def work(input):
        runs.append(input)

    runtime = arcp.Runtime(store=sqlite_store)
    runtime.agent(retries=1)(work)
    served = await serve(runtime)
    session = await served.connect()
    await limit_pages(served, 1)
    with pytest.raises(arcp.InternalError, match="full"):
        await soon(session.submit("work", "x" * 500_000, idempotency_key="k"))
    await until(lambda: served.node.store_failure is None)
    assert runs == [] and served.node.all_slots_free
    await limit_pages(served, 1_000_000)
    await soon(session.invoke("work", "small", idempotency_key="k"))
    assert runs == ["small"]


@pytest.mark.parametrize("fault", ["error", "hole"])
async def test_a_failed_read_is_an_error_and_not_an_empty_history(serve, monkeypatch, fault):
    served = await serve()
    session = await served.connect(reconnect=0.3)
    job = await session.submit("ticker", {"n": 5, "delay": 0.001})
    await soon(job.result())

    async def unreadable(id, after, *_):
        raise StoreError("the store failed: disk I/O error")

    if fault == "error":
        monkeypatch.setattr(served.node.store.jobs, "read", unreadable)
    else:
        async with served.node.store.database.transaction() as sql:
            await sql.rows("DELETE FROM arcp_log WHERE last = (SELECT min(last) FROM arcp_log)")
    with pytest.raises(arcp.Unavailable, match=r"I/O error|hole"):
        await collect((await session.subscribe(job.id)).events())


async def test_commits_go_on_once_python_has_stopped_its_thread_pools(serve, sqlite_store):
    served = await serve(store=sqlite_store)
    transaction = served.node.store.database.transaction()
    transaction._committer.shutdown()
    transaction._quickness = -1000
    assert await soon((await served.connect()).invoke("echo", 1)) == 1


async def test_a_child_that_the_store_refused_is_not_in_its_ended_parents_row(
    serve, sqlite_store, monkeypatch
):
    go, storing_child, fail = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def parent(input, ctx):
        await go.wait()
        await ctx.delegate("echo")

    served = await serve(parent, store=sqlite_store, clock=ManualClock())
    session, commit = await served.connect(), served.node.store.commit
    job = await session.submit("parent", lease={"agent.delegate": "echo"}, max_runtime=5)

    async def refuse_the_child(batch, *arguments):
        if batch.new_jobs:
            storing_child.set()
            await fail.wait()
            raise StoreError("the disk is full")
        return await commit(batch, *arguments)

    monkeypatch.setattr(served.node.store, "commit", refuse_the_child)
    go.set()
    await soon(storing_child.wait())
    served.node.clock.advance(5)
    fail.set()
    with pytest.raises(arcp.Timeout):
        await soon(job.result())
    assert (await job.info()).children == []
