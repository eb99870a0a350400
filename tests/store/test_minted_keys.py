"""A client's word that its key is new never makes a second job of a key that is taken."""

import asyncio

import pytest

from arcp.ids import new_id
from arcp.runtime.service import keys
from arcp.testing import sample_runtime
from arcp.wire import features
from tests.support.probe import probe
from tests.support.waiting import collect, soon, until


@pytest.fixture
def key():
    return new_id("key")


@pytest.fixture
def runs():
    return []


@pytest.fixture
def start(serve, runs):
    async def counted(input):
        runs.append(input)
        return len(runs)

    return lambda store: serve(counted, store=store)


async def warm_link(served):
    """Its next submit is admitted without a read of the store, if it may be."""
    raw = await served.raw(features=features.ALL)
    await raw.submit("echo", idempotency_key=new_id("key"), minted=True)
    await raw.expect("job.result")
    return raw


async def sweep_away(node):
    async def has_tombstone():
        await node.sweep()
        return await node.store.database.rows("SELECT 1 FROM arcp_tombstones")

    await until(has_tombstone)


def assert_expired(reply, job_id):
    assert reply["type"] == "session.error"
    assert reply["payload"]["details"]["job_id"] == job_id
    assert "ttl ran out" in reply["payload"]["message"]


@pytest.mark.parametrize("kind", ["recent", "forgotten", "chosen"])
async def test_a_taken_key_gives_the_first_job(start, store, runs, monkeypatch, kind):
    key = "order-7" if kind == "chosen" else new_id("key")
    if kind == "forgotten":
        monkeypatch.setattr(keys, "_RECENT_KEPT", 2)
    served = await start(store)
    session = await served.connect()
    job = await session.submit("counted", idempotency_key=key)
    await soon(job)
    for _ in range(5):
        await soon(session.invoke("echo"))
    raw = await warm_link(served)
    assert (await raw.submit("counted", idempotency_key=key, minted=True))["job_id"] == job.id
    assert (await raw.expect("job.result"))["payload"]["result"] == len(runs) == 1
    other = await raw.submit("counted", "other", idempotency_key=key, minted=True)
    assert other["payload"]["code"] == "DUPLICATE_KEY"


async def test_a_swept_jobs_key_stays_taken(start, store, key, runs, monkeypatch):
    monkeypatch.setattr(keys, "_RECENT_KEPT", 1)
    served = await start(store)
    async with served.runtime.connect() as session:
        job = await session.submit("counted", idempotency_key=key, ttl=0)
        await soon(job)
        for _ in range(3):
            await soon(session.invoke("echo"))
    await sweep_away(served.node)
    raw = await warm_link(served)
    repeat = await raw.submit("counted", idempotency_key=key, minted=True, ttl_sec=0)
    assert_expired(repeat, job.id)
    assert len(runs) == 1


@pytest.mark.parametrize("swept", [False, True])
async def test_a_key_stays_taken_over_a_restart(start, durable_store, key, swept):
    before, ttl = sample_runtime(store=durable_store), 0 if swept else 60
    async with before.serve("127.0.0.1", 0):
        async with before.connect() as session:
            job = await session.submit("echo", idempotency_key=key, ttl=ttl)
            await soon(job)
        if swept:
            await sweep_away(probe(before))
    raw = await (await start(durable_store)).raw(features=features.ALL)
    repeat = await raw.submit("echo", idempotency_key=key, minted=True, ttl_sec=ttl)
    if swept:
        assert_expired(repeat, job.id)
    else:
        assert repeat["job_id"] == job.id


async def test_a_key_that_another_node_took_and_swept_stays_taken(start, postgres_store, runs):
    one, other = await start(postgres_store), await start(postgres_store)
    raw, key = await warm_link(other), new_id("key")
    async with one.runtime.connect() as session:
        job = await session.submit("counted", idempotency_key=key, ttl=0)
        await soon(job)
    await sweep_away(one.node)
    repeat = await raw.submit("counted", idempotency_key=key, minted=True, ttl_sec=0)
    assert_expired(repeat, job.id)
    assert len(runs) == 1
    assert await collect((await one.connect()).jobs(agent="counted")) == []


async def test_new_keys_are_not_looked_up(start, store, monkeypatch):
    served, looked_up = await start(store), []
    by_keys = served.node.store.by_keys

    async def watched(principal, asked):
        looked_up.extend(asked)
        return await by_keys(principal, asked)

    monkeypatch.setattr(served.node.store, "by_keys", watched)
    session = await served.connect()
    await soon(asyncio.gather(*(session.invoke("echo") for _ in range(50))))
    await soon(session.invoke("echo", idempotency_key="chosen"))
    assert looked_up == ["chosen"]
