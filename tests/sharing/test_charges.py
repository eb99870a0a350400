"""All that a principal makes the store keep is charged to it, and comes back when it goes."""

import asyncio

import pytest

import arcp
from arcp.store.keys import is_chosen
from arcp.store.store import open_store
from arcp.testing import ManualClock
from tests.sharing.accounts import charged, count, uncharged
from tests.store import kept
from tests.store.kept_agents import Keys, make_runtime
from tests.support.waiting import first, soon, until

QUOTA = arcp.Limits(stored_bytes=200_000)
TOKENS = {"a": "alice", "b": "bob"}


async def accepted_of(most, attempt):
    for number in range(most):
        try:
            await soon(attempt(number))
        except arcp.InvalidRequest as error:
            assert "stored_bytes" in error.message and error.retryable
            return number
    return most


async def test_leases_count_against_stored_bytes(serve, store):
    served = await serve(store=store, limits=QUOTA, tokens=TOKENS)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    lease = {"tool.call": [f"{number}{'x' * 3999}" for number in range(10)]}
    assert 2 <= await accepted_of(10, lambda _: alice.invoke("echo", lease=lease)) <= 4
    assert await bob.invoke("echo", 1, lease=lease) == 1


async def test_keys_count_also_as_tombstones(serve):
    served = await serve(limits=arcp.Limits(stored_bytes=20_000), ttl=0, clock=ManualClock())

    async def run_and_expire(number):
        async with arcp.connect(served.url) as session:
            await session.invoke("echo", idempotency_key=f"{number:01000}")
        await until(lambda: not served.node.sessions)
        await served.node.committed()
        await served.node.sweep()

    assert 3 <= await accepted_of(20, run_and_expire) < 10


async def test_messages_stop_at_stored_bytes_and_a_short_answer_does_not(serve, store):
    async def listen(_, ctx):
        while await ctx.receive() != "ask":
            pass
        return await ctx.ask("Go?")

    served = await serve(listen, store=store, limits=QUOTA)
    session = await served.connect()
    job = await session.submit("listen")
    assert await accepted_of(10, lambda _: job.send("x" * 45_000)) == 4
    await job.send("ask")
    question = await first(job, arcp.events.InputRequired)
    with pytest.raises(arcp.InvalidRequest, match="stored_bytes"):
        await job.answer(question.request_id, "x" * 45_000)
    await accepted_of(100, lambda number: session.put_artifact(bytes(8000 >> number % 8)))
    await job.answer(question.request_id, "yes" * 300)
    assert await soon(job.result()) == "yes" * 300


async def test_an_answer_that_was_taken_may_be_repeated_at_stored_bytes(serve):
    async def asks(_, ctx):
        await ctx.ask("Go?")
        await ctx.receive()

    session = await (await serve(asks, limits=QUOTA)).connect()
    job = await session.submit("asks")
    question = await first(job, arcp.events.InputRequired)
    for _ in range(2):
        await soon(job.answer(question.request_id, "x" * (QUOTA.stored_bytes * 2 // 3)))


async def test_refused_sessions_share_one_read_of_the_totals(serve, sqlite_store, monkeypatch):
    served = await serve(store=sqlite_store, limits=arcp.Limits(stored_bytes=1))
    links, jobs, reads = [await served.raw() for _ in range(20)], served.node.store.jobs, []
    usage, go = jobs.usage, asyncio.Event()

    async def slow_usage(principal):
        reads.append(principal)
        await go.wait()
        return await usage(principal)

    monkeypatch.setattr(jobs, "usage", slow_usage)
    for raw in links:
        await raw.send("job.submit", {"agent": "echo", "input": None})
    for raw in links:
        await raw.settle()
    go.set()
    for raw in links:
        assert "stored_bytes" in (await raw.expect("session.error"))["payload"]["message"]
    assert len(reads) == 1


async def test_every_charge_matches_a_row_and_comes_back(serve, store):
    served = await serve(store=store, clock=ManualClock(), max_running=1)

    @served.runtime.agent(durable=True)
    async def chat(_, ctx):
        await ctx.step("make", lambda: "x" * 1000)
        await ctx.put_artifact(b"made")
        await (await ctx.delegate("echo"))
        return [await ctx.receive(), await ctx.ask("Go?" * 300)]

    node, session, watcher = served.node, await served.connect(), await served.raw()
    upload = await session.put_artifact(b"sent", content_type="text/plain")
    job = await session.submit("chat", upload, lease={"agent.delegate": "*"}, idempotency_key="k")
    await watcher.send("job.subscribe", {"job_id": job.id, "history": True})
    await job.send("hello")
    await job.answer((await first(job, arcp.events.InputRequired)).request_id, "yes")
    await soon(job.result())
    busy = await session.submit("sleep", {"seconds": 60})
    await (await session.submit("echo", "queued")).cancel()
    await busy.cancel()
    await watcher.expect("job.result")
    await watcher.close()
    await session.close()
    await until(lambda: not node.sessions and not node.jobs)
    await node.committed()
    sql = node.store.database
    for table in ("signals", "watchers", "tabs", "ledger"):
        assert await count(sql, table), table
    assert await uncharged(sql) == 0
    node.clock.advance(30 * 86400)
    await node.sweep()
    assert await charged(sql) == await uncharged(sql) == 0


# Tombstones


async def expire_all(served):
    await until(lambda: not served.node.sessions and not served.node.jobs)
    await served.node.committed()
    served.node.clock.advance(3600)
    await served.node.sweep()


async def test_only_a_principals_own_chosen_keys_push_its_keys_out(serve, store):
    limits = arcp.Limits(tombstones=5)
    served = await serve(store=store, clock=ManualClock(), ttl=1, limits=limits, tokens=TOKENS)
    async with arcp.connect(served.url, token="b") as bob:
        await bob.invoke("echo", idempotency_key="once")
    await expire_all(served)
    async with arcp.connect(served.url, token="b") as bob:
        await asyncio.gather(*(bob.invoke("echo") for _ in range(10)))
    async with arcp.connect(served.url, token="a") as alice:
        await alice.invoke("echo", idempotency_key="oldest")
        served.node.clock.advance(0.1)
        await asyncio.gather(*(alice.invoke("echo", idempotency_key=str(n)) for n in range(10)))
    await expire_all(served)
    assert await count(served.node.store.database, "tombstones") == 5 + 1 + 5
    with pytest.raises(arcp.JobExpired):
        await (await served.connect(token="b")).invoke("echo", idempotency_key="once")
    assert await (await served.connect(token="a")).invoke("echo", 2, idempotency_key="oldest") == 2


# A store of version 1


async def test_an_old_store_is_charged_for_what_it_holds(durable_store):
    await kept.restore(kept.HOME / "version-1", durable_store)
    store = await open_store(durable_store)
    try:
        sql = store.database
        assert await uncharged(sql) == 0
        assert not await count(sql, "jobs", "charged < length(spec) + length(state)")
        assert not await count(sql, "artifacts", "charged = 0")
        tombstones = await sql.rows("SELECT idempotency_key, chosen, charged FROM arcp_tombstones")
        assert all(chosen == is_chosen(key) and size for key, chosen, size in tombstones)
        ((counted,),) = await sql.rows("SELECT sum(kept) FROM arcp_tombstone_counts")
        assert counted == len(tombstones) > 0
    finally:
        await store.close()


async def test_an_old_session_is_charged_once_it_resumes(serve, sqlite_store):
    notes = await kept.restore(kept.HOME / "version-1", sqlite_store)
    clock = ManualClock(notes["now"])
    served = await serve(make_runtime(sqlite_store, clock, Keys(can_revoke=True)))
    raw, database = await served.raw(hello=False), served.node.store.database
    request = {"resume_token": notes["sessions"]["detached"]["token"], "last_event_seq": 0}
    await raw.send("session.resume", request)
    assert (await raw.welcome())["type"] == "session.welcome"
    assert await count(database, "sessions", f"id = '{raw.session_id}' AND principal = 'alice'")
    assert await uncharged(database) == 0
