"""While the database is away work is refused as retryable, and afterwards it goes on."""

import asyncio
import time

import pytest
from websockets import ConnectionClosed

import arcp
from arcp import events
from arcp.store.database import InDoubt, StoreError
from arcp.store.store import open_store
from tests.cluster.fleet import NODE_TIMEOUT, Gate, messages
from tests.support.postgres import Postgres
from tests.support.waiting import collect, first, soon, until


async def refused(session):
    with pytest.raises(arcp.InternalError, match="database failed") as caught:
        await soon(session.submit("echo"))
    assert caught.value.retryable


@pytest.fixture
def own_postgres(postgres):
    with Postgres() as server:
        yield server


async def test_jobs_and_nodes_outlast_a_crash_of_the_database(own_postgres, fleet):
    gate, fleet.store, fleet.node_timeout = Gate(), own_postgres.url, NODE_TIMEOUT
    nodes = [await fleet.worker(gate.agent), await fleet.gateway()]
    session, ids = await nodes[1].connect(), {one.node.id for one in nodes}
    job = await session.submit("held")
    await first(job, events.Log)
    await asyncio.to_thread(own_postgres.stop)
    await until(lambda: not any(one.runtime._host.ready for one in nodes))
    await refused(session)
    gate.open.set()
    await asyncio.sleep(1.2 * NODE_TIMEOUT)  # each has been silent for long enough to count as dead
    await asyncio.to_thread(own_postgres.start)
    assert messages(await collect(job.events())) == ["attempt 1", "passed in 1"]
    await until(lambda: all(one.runtime._host.ready for one in nodes))
    assert await soon(session.invoke("echo", 1)) == 1
    assert {node.id for node in await session.nodes()} == ids
    assert len(await collect(session.jobs())) == 2


async def test_a_database_that_stops_answering_is_given_up_on(fleet):
    link = await fleet.link()
    worker = await fleet.worker(store=link.store, node_timeout=4)
    session = await worker.connect()
    await session.invoke("echo")
    link.stall()
    await refused(session)
    link.flow()
    await until(lambda: worker.runtime._host.ready)
    assert await soon(session.invoke("echo", 1)) == 1


async def test_a_node_starts_over_when_the_database_has_lost_its_commits(fleet, postgres, caplog):
    worker = await fleet.worker()
    session, old_id = await worker.connect(), worker.node.id
    await session.invoke("echo")
    postgres.sql("UPDATE arcp_commits SET number = number - 1", fleet.store)
    assert await soon(session.invoke("echo", 1)) == 1
    assert worker.node.id != old_id
    assert "has lost commits" in caplog.text


def lose_one_answer(monkeypatch, owner, name, *, lands, wanted):
    """The next call that is `wanted` fails as when the link drops during its COMMIT."""
    real = getattr(owner, name)

    async def call(*arguments):
        if not await wanted(*arguments):
            return await real(*arguments)
        monkeypatch.setattr(owner, name, real)
        if lands:
            await real(*arguments)
        raise InDoubt("the database failed: no answer")

    monkeypatch.setattr(owner, name, call)


async def has_new_jobs(batch, *_):
    return batch.new_jobs


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("through", ["worker", "gateway"])
async def test_a_submit_in_doubt_runs_once(fleet, monkeypatch, through, lands):
    gate = Gate()
    gate.open.set()
    entry = await fleet.worker(gate.agent)
    if through == "gateway":
        entry = await fleet.gateway()
    session = await entry.connect()
    lose_one_answer(monkeypatch, entry.node.store, "commit", lands=lands, wanted=has_new_jobs)
    job = await session.submit("held")
    assert messages(await collect(job.events())) == ["attempt 1", "passed in 1"]
    assert len(gate.contexts) == len(await collect(session.jobs())) == 1


async def test_a_plain_client_is_not_told_that_a_submit_in_doubt_was_refused(fleet, monkeypatch):
    worker = await fleet.worker()
    raw = await worker.raw()
    lose_one_answer(monkeypatch, worker.node.store, "commit", lands=True, wanted=has_new_jobs)
    await raw.send("job.submit", {"agent": "echo", "input": 1})
    with pytest.raises(ConnectionClosed):
        await raw.read()
    assert raw.socket.close_code == 1012


async def test_a_reset_at_any_moment_of_a_transaction_is_a_store_error(postgres_store, stack):
    store = await open_store(postgres_store)
    stack.push_async_callback(store.close)

    async def transact(turns):
        async with store.database.transaction() as sql:
            resetting = asyncio.create_task(reset_after(turns))
            try:
                await sql.rows(f"SELECT {turns}")  # a new one, which has to be prepared first
            finally:
                await resetting

    async def reset_after(turns):
        for _ in range(turns):
            time.sleep(0.002)  # so that the server's answer is there at the loop's next turn
            await asyncio.sleep(0)
        store.database.reset()

    for turns in range(8):
        with pytest.raises(StoreError):
            await soon(transact(turns))
