"""What expires goes in pieces, and what is still needed costs nothing while it stays."""

import asyncio
from contextlib import asynccontextmanager, suppress
from itertools import count as numbers
from itertools import pairwise

import pytest

import arcp
from arcp.store import debris
from arcp.store.database import StoreError
from arcp.testing import ManualClock, sample_runtime
from tests.sharing.accounts import charged, count, data_size, uncharged
from tests.support.probe import probe
from tests.support.waiting import first, soon, until

PIECE = 400_000  # A row of a result or of an artifact is a little smaller.
LARGE = 3 * PIECE
FOR_GOOD = 30 * 86400


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(debris, "PIECE_BYTES", PIECE)
    monkeypatch.setattr(debris, "PIECE_ROWS", 16)
    monkeypatch.setattr(debris, "_FIRST_LOOK", 2)


def make_runtime(store, clock):
    runtime = sample_runtime(store=store, clock=clock, ttl=1)

    @runtime.agent(durable=True)
    async def keep(_, ctx):
        for size in [LARGE // 6] * 6 + [1] * 20:
            await ctx.step("make", "x".__mul__, size)
        await ctx.put_artifact(bytes(LARGE))

    return runtime


async def fill(runtime):
    async with runtime.connect() as session:
        await soon(session.invoke("blob", {"bytes": LARGE}))
        await soon(session.invoke("keep"))
    await until(lambda: not probe(runtime).sessions)
    await probe(runtime).committed()


def check_each_transaction(monkeypatch, database, check):
    """`check` gets the transaction, before it commits, and the bytes of data that it deleted."""
    transaction = database.transaction

    @asynccontextmanager
    async def checked():
        async with transaction() as sql:
            before = await data_size(sql)
            yield sql
            await check(sql, before - await data_size(sql))

    monkeypatch.setattr(database, "transaction", checked)


async def is_empty(node):
    with suppress(StoreError):
        await node.sweep()
    sql = node.store.database
    return not (await charged(sql) or await data_size(sql) or await count(sql, "debris"))


async def test_results_steps_and_artifacts_go_a_piece_in_each_transaction(
    serve, store, monkeypatch
):
    served, deleted = await serve(make_runtime(store, ManualClock())), []
    await fill(served.runtime)

    async def note(_, size):
        deleted.append(size)

    check_each_transaction(monkeypatch, served.node.store.database, note)
    served.node.clock.advance(FOR_GOOD)
    await until(lambda: is_empty(served.node))
    assert sum(deleted) > 3 * LARGE
    assert max(deleted) < 2 * PIECE  # The last row may pass the bound.


async def test_an_expiry_that_fails_half_way_goes_on_after_a_restart(
    serve, durable_store, monkeypatch
):
    clock, deletions = ManualClock(), numbers(1)

    async def fail_from_the_third(_, size):
        if size > 0 and next(deletions) >= 3:
            raise StoreError("the disk is gone")

    runtime = make_runtime(durable_store, clock)
    async with runtime.serve("127.0.0.1", 0):
        await fill(runtime)
        node = probe(runtime)
        check_each_transaction(monkeypatch, node.store.database, fail_from_the_third)
        clock.advance(FOR_GOOD)
        assert not await is_empty(node)
        assert await count(node.store.database, "debris")
        assert await uncharged(node.store.database) == 0
    node = (await serve(make_runtime(durable_store, clock))).node
    await until(lambda: is_empty(node))


async def test_a_row_larger_than_a_piece_goes_too(serve, store):
    runtime = sample_runtime(store=store, clock=ManualClock())

    @runtime.agent(durable=True)
    async def keep(_, ctx):
        await ctx.step("make", "x".__mul__, LARGE)

    node = (await serve(runtime)).node
    async with runtime.connect() as session:
        await soon(session.invoke("keep"))
    await until(lambda: not node.sessions)
    await node.committed()
    node.clock.advance(FOR_GOOD)
    await until(lambda: is_empty(node))


async def test_a_long_ledger_goes_a_few_rows_in_each_transaction(serve, sqlite_store, monkeypatch):
    served = await serve(store=sqlite_store, clock=ManualClock())
    raw, node = await served.raw(), served.node
    for _ in range(40):
        await raw.submit("echo")
    await raw.close()
    await until(lambda: not node.sessions and not node.jobs)
    await node.committed()
    left = [await count(node.store.database, "ledger")]

    async def note(sql, _):
        left.append(await count(sql, "ledger"))

    check_each_transaction(monkeypatch, node.store.database, note)
    node.clock.advance(FOR_GOOD)
    await until(lambda: is_empty(node))
    assert left[0] >= 40 and left[-1] == 0
    assert max(before - after for before, after in pairwise(left)) <= 16


# At rest


async def require_idle_sweep(node, monkeypatch):
    """It reads its one holder and writes nothing. The node's own sweeps may count too."""
    database, work = node.retention_database, {"rows": 0, "transactions": 0}
    rows, transaction = database.rows, database.transaction

    async def counted_rows(*arguments):
        found = await rows(*arguments)
        work["rows"] += len(found)
        return found

    def counted_transaction():
        work["transactions"] += 1
        return transaction()

    with monkeypatch.context() as patch:
        patch.setattr(database, "rows", counted_rows)
        patch.setattr(database, "transaction", counted_transaction)
        node.clock.advance(5)
        await node.sweep()
    assert work["rows"] <= 4 and work["transactions"] == 0


@pytest.mark.parametrize("departed", [False, True])
async def test_expired_jobs_that_a_session_holds_cost_nothing_until_it_lets_go(
    serve, store, monkeypatch, departed
):
    served = await serve(store=store, clock=ManualClock(), ttl=0)
    raw, node = await served.raw(), served.node
    for _ in range(50):
        await raw.send("job.submit", {"agent": "echo", "input": None})
    for _ in range(50):
        last = await raw.expect("job.result")
    if departed:
        await raw.close()
        await until(lambda: not node.sessions)
        await node.committed()
    for _ in range(2):  # The first files them, and the second takes its first look at the session.
        await node.sweep()
    await require_idle_sweep(node, monkeypatch)
    assert await count(node.store.database, "jobs") == 50

    if departed:
        node.clock.advance(3600)
    else:
        await raw.send("session.ack", {"last_processed_seq": last["event_seq"]})
        await raw.settle()
    await node.sweep()
    assert await count(node.store.database, "jobs") == 0
    assert await count(node.store.database, "holders") == 0


async def test_what_a_live_job_holds_costs_nothing_until_it_ends(serve, store, monkeypatch):
    async def parent(_, ctx):
        for child in await asyncio.gather(*(ctx.delegate("echo") for _ in range(5))):
            await child
        await ctx.ask("Go?")

    served = await serve(parent, store=store, clock=ManualClock(), ttl=1)
    session, node = await served.connect(), served.node
    uploads = [await session.put_artifact(b"x") for _ in range(3)]
    job = await session.submit("parent", uploads, lease={"agent.delegate": "*"})
    question = await first(job, arcp.events.InputRequired)
    node.clock.advance(5)
    await node.sweep()
    await require_idle_sweep(node, monkeypatch)
    assert await count(node.store.database, "artifacts") == 3

    await job.answer(question.request_id, "yes")
    await soon(job.result())
    await session.close()
    await until(lambda: not node.sessions)
    await node.committed()
    node.clock.advance(FOR_GOOD)
    await until(lambda: is_empty(node))
