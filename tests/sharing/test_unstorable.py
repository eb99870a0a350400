"""A write that the store can never take fails its owner, and the rest of its commit goes on."""

import asyncio
import sqlite3

import pytest

import arcp
from arcp import events
from arcp.store import postgres
from arcp.store import store as stores
from arcp.store.batch import Batch
from arcp.store.database import Unstorable
from arcp.store.store import open_store
from arcp.store.writes import AddCall
from arcp.testing import sample_runtime
from tests.support.waiting import collect, soon, until

LARGEST = 100_000
LARGE = "x" * 3 * LARGEST


@pytest.fixture
def narrow(serve, store, monkeypatch):
    """It serves durable agents from a store that takes no value over `LARGEST`."""

    async def start(*agents, **settings):
        runtime = sample_runtime(store=store, **settings)
        for agent in agents:
            runtime.agent(durable=True)(agent)
        served = await serve(runtime)
        database = served.node.store.database
        if database.shared:
            monkeypatch.setattr(postgres._Pool, "largest_value", LARGEST)
            monkeypatch.setattr(stores, "_LARGE_BATCH", LARGEST)
        else:
            async with database.transaction() as sql:
                sql.raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, LARGEST)
        return served

    return start


async def require_consistent(served, failed):
    """It has ended once, its log is whole, and its principal is charged for what is stored."""
    session = await served.connect()
    watched = await session.subscribe(failed.id)
    assert await collect(watched.events()) == await collect(failed.events())
    with pytest.raises(arcp.InternalError, match="cannot hold") as caught:
        await soon(watched.result())
    assert not caught.value.retryable and (await watched.info()).status == "error"
    assert served.node.store_failure is None and await soon(session.invoke("echo", 1)) == 1
    await until(lambda: served.node.all_slots_free and not served.node.jobs)


async def test_a_step_that_is_too_large_fails_its_job_and_no_other_in_its_commit(narrow):
    both, after = asyncio.Barrier(2), []

    async def work(input, ctx):
        async def make():
            await both.wait()
            return LARGE if input == "large" else "small"

        await ctx.log("before")
        after.append(await ctx.step("make", make))
        return input

    served = await narrow(work)
    session = await served.connect()
    large, small = [await session.submit("work", size) for size in ("large", "small")]
    assert await soon(small.result()) == "small"
    with pytest.raises(arcp.InternalError, match="cannot hold"):
        await soon(large.result())
    assert after == ["small"]
    await require_consistent(served, large)


@pytest.mark.parametrize("ends", ["later", "in the same commit"])
async def test_a_record_that_is_too_large_is_never_sent_and_fails_its_job(narrow, ends):
    go = asyncio.Event()

    async def work(input, ctx):
        await ctx.log("before")
        await go.wait()
        if ends == "later":
            await ctx.log(LARGE)
        return LARGE

    served = await narrow()
    served.runtime.agent(work)
    job = await (await served.connect()).submit("work")
    go.set()
    with pytest.raises(arcp.InternalError, match="cannot hold"):
        await soon(job.result())
    said = [one.message for one in await collect(job.events()) if isinstance(one, events.Log)]
    assert said[0] == "before" and LARGE not in said
    await require_consistent(served, job)


async def test_a_childs_record_that_is_too_large_costs_its_parent_no_other_child(narrow):
    go = asyncio.Event()

    async def large(input):
        await go.wait()
        return LARGE

    async def listens(input, ctx):
        return await ctx.receive()

    async def parent(input, ctx):
        sibling, child = await ctx.delegate("listens"), await ctx.delegate("large")
        go.set()
        with pytest.raises(arcp.InternalError, match="cannot hold"):
            await child
        await sibling.send("heard")
        return await sibling

    served = await narrow()
    for agent in (large, listens, parent):
        served.runtime.agent(agent)
    session = await served.connect()
    assert await soon(session.invoke("parent", lease={"agent.delegate": ["*"]})) == "heard"


async def test_an_input_that_is_too_large_refuses_only_its_own_submit(narrow):
    async def work(input, ctx):
        return await ctx.step("count", len, input)

    served = await narrow(work)
    session = await served.connect(reconnect=False)
    before, refused, after = await soon(
        asyncio.gather(
            session.invoke("work", "a"),
            session.submit("work", LARGE, idempotency_key="k"),
            session.invoke("work", "abc"),
            return_exceptions=True,
        )
    )
    assert (before, after) == (1, 3)
    assert "cannot hold" in refused.message and not refused.retryable
    assert await soon(session.invoke("work", "ab", idempotency_key="k")) == 2
    assert len(await collect(session.jobs())) == 3


async def test_a_message_that_is_too_large_is_refused(narrow):
    async def work(input, ctx):
        return len(await ctx.receive())

    served = await narrow(work)
    session = await served.connect()
    job = await session.submit("work")
    with pytest.raises(arcp.ARCPError, match="cannot hold") as caught:
        await soon(job.send(LARGE))
    assert not caught.value.retryable
    assert await soon(session.invoke("echo", 1)) == 1


async def test_a_constraint_refuses_only_the_session_that_breaks_it(
    serve, postgres, postgres_store
):
    served = await serve(store=postgres_store, tokens={"a": "alice", "b": "bob"})
    rule = "position('alice'::bytea IN terms) = 0"
    postgres.sql(f"ALTER TABLE arcp_sessions ADD CHECK ({rule})", postgres_store)
    refused, session = await soon(
        asyncio.gather(served.connect(token="a"), served.connect(token="b"), return_exceptions=True)
    )
    assert "cannot hold" in refused.message
    assert await soon(session.invoke("echo", 1)) == 1


async def test_a_state_with_no_json_form_fails_only_its_job(serve):
    async def work(input, ctx):
        await ctx.log("before")
        await served.node.committed()
        ctx._job.note(content_type="\ud800")
        await asyncio.Event().wait()

    served = await serve(work)
    job = await (await served.connect()).submit("work")
    await require_consistent(served, job)


BAD_WRITES = {
    "a lone surrogate": [AddCall("\ud800", 1, b"")],
    "an integer out of range": [AddCall("job", 2**70, b"")],
    "a value of the wrong type": [AddCall("job", object(), b"")],
    "a key twice": [AddCall("job", 1, b""), AddCall("job", 1, b"")],
}


async def test_each_kind_of_bad_value_is_told_from_a_store_that_fails(durable_store, stack):
    store = await open_store(durable_store)
    stack.push_async_callback(store.close)
    await store.nodes.join("node", 0, b"")
    only_shared = [[AddCall("\0", 1, b"")], [AddCall(str(3**8000), 1, b"")]]
    for writes in [*BAD_WRITES.values(), *(only_shared if store.shared else [])]:
        batch = Batch()
        for write in [AddCall("other", 1, b""), *writes]:
            batch.add(write)
        with pytest.raises(Unstorable):
            await store.commit(batch, "node", 1)
        culprits = await stores.isolation.find_culprits(store.database, batch)
        assert [culprit.part for culprit in culprits] == writes[-1:]
    assert list(await store.database.rows("SELECT job_id FROM arcp_calls")) == []


async def test_a_bad_write_that_was_gathered_in_memory_does_not_fail_the_reads(stack):
    store = await open_store(None)
    stack.push_async_callback(store.close)
    batch = Batch()
    batch.add(AddCall("\ud800", 1, b""))
    batch.add(AddCall("other", 1, b""))
    await store.commit(batch, "node", 1)
    assert await store.database.rows("SELECT job_id FROM arcp_calls") == [("other",)]
