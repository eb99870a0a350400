"""Delayed starts."""

import asyncio
import sys
from datetime import UTC, datetime

import pytest

import arcp
from arcp.runtime.doors import metrics
from arcp.runtime.upkeep import scheduler
from arcp.store import delays, lanes
from arcp.store.jobs import Jobs
from arcp.store.store import open_store
from arcp.testing import Harness
from arcp.testing.settling import Settler
from tests.store.test_plans import Metered
from tests.support.waiting import first, soon
from tests.teams import ticking

site, lasting, cluster, alone = ticking.site, ticking.lasting, ticking.cluster, ticking.alone

NINE = datetime(2030, 1, 1, 9, tzinfo=UTC)


async def attempt(input, ctx):
    return ctx.attempt


async def settle(member):
    """Have the node do all that it would at this time."""
    await soon(Settler(member.runtime._host.node.parts, lambda: False).settle(20))


async def still_waits(member, job):
    await settle(member)
    info = await (await member.session.subscribe(job.id)).info()
    return (info.status, info.waiting_for, info.started_at) == ("pending", "timer", None)


async def gauges(member):
    page = (await metrics.scrape(member.runtime._host.node, "text/plain")).decode()
    found = dict(line.rsplit(" ", 1) for line in page.splitlines() if line.startswith("arcp_"))
    names = "jobs_queued", "queue_wait_seconds", "jobs_unloaded", "slots_used"
    return [float(found[f"arcp_{name}"]) for name in names]


async def test_every_kind_of_agent_starts_at_its_time_with_no_poll(site, monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL", 1e6)
    runtime = site.runtime(attempt)
    runtime.agent(name="retried", retries=2)(attempt)
    runtime.agent(name="durable", durable=True)(attempt)
    runtime.command("program", [sys.executable, "-c", "print(1)"])
    one = await site.join(runtime)
    names = "report", "retried", "durable", "program"
    jobs = [await one.session.submit(name, start_at=NINE, max_runtime=60) for name in names]
    await site.move_to("01-01T08:59:59.999")
    assert all([await still_waits(one, job) for job in jobs])
    assert await gauges(one) == [0, 0, 0, 0]
    await site.move_to("01-01T09:00")
    for job in jobs:
        assert int(await soon(job.result())) == 1
        info = await job.info()
        assert (info.attempt, info.start_at, info.started_at) == (1, NINE, NINE)


async def test_a_short_delay_on_the_real_clock_needs_no_poll(serve, store, monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL", 1e6)
    session = await (await serve(attempt, store=store)).connect()
    job = await session.submit("attempt", delay=0.05)
    assert await soon(job.result()) == 1
    info = await job.info()
    assert info.started_at >= info.start_at


@pytest.mark.parametrize("start", [{"delay": 1e12}, {"start_at": "9999-01-01T00:00Z"}])
async def test_a_start_beyond_the_longest_duration_is_refused(alone, start):
    session = (await alone.start(None)).session
    with pytest.raises(arcp.InvalidRequest, match=f"{next(iter(start))} is too far off"):
        await session.submit("report", **start)
    job = await session.submit("report", start_at="3000-01-01T00:00Z")
    assert (await job.info()).start_at == datetime(3000, 1, 1, tzinfo=UTC)


async def test_a_message_waits_with_it_and_a_cancel_ends_it(site):
    async def listener(input, ctx):
        return await ctx.receive()

    runtime = site.runtime()
    runtime.agent(durable=True)(listener)
    one = await site.join(runtime)
    kept, dropped = [await one.session.submit("listener", delay=1800) for _ in range(2)]
    await soon(kept.send("hello"))
    await soon(dropped.cancel())
    assert await still_waits(one, kept)
    await site.move_to("01-01T09:00")
    assert await soon(kept.result()) == "hello"
    info = await dropped.info()
    assert (info.status, info.waiting_for, info.started_at) == ("cancelled", None, None)


async def test_it_counts_against_a_rate_only_from_its_start(site):
    runtime = site.runtime()
    runtime.agent(rate="1/min")(attempt)
    one = await site.join(runtime)
    jobs = [await one.session.submit("attempt", start_at=NINE) for _ in range(2)]
    assert await soon(one.session.invoke("attempt")) == 1
    await site.move_to("01-01T09:00")
    await soon(jobs[0].result())
    await settle(one)
    await site.move_to("01-01T09:00:30")
    await settle(one)
    assert await gauges(one) == [1, 30, 0, 0]
    await site.move_to("01-01T09:01")
    assert await soon(jobs[1].result()) == 1


async def test_its_run_limit_counts_from_its_start_also_in_the_queue(site):
    async def endless(input):
        await asyncio.Future()

    one = await site.start(None, agent=endless, settings={"max_running": 1})
    job = await one.session.submit("report", start_at=NINE, max_runtime=60)
    await one.session.submit("report")
    await site.move_to("01-01T09:00:59")
    await settle(one)
    info = await job.info()
    assert (info.status, info.waiting_for) == ("pending", None)
    await site.move_to("01-01T09:01")
    with pytest.raises(arcp.Timeout):
        await soon(job.result())


async def test_more_than_a_batch_start_together(site):
    one = await site.start(None)
    jobs = await asyncio.gather(*(one.session.submit("report", n, delay=60) for n in range(300)))
    site.clock.advance(60)
    assert await soon(asyncio.gather(*(job.result() for job in jobs))) == list(range(300))


@pytest.mark.parametrize("crash", [False, True])
async def test_it_outlasts_its_node(lasting, crash):
    one = await lasting.start(None, agent=attempt)
    later = await one.session.submit("report", start_at=NINE)
    missed = await one.session.submit("report", delay=60)
    if crash:  # The node has both in hand, as for a message.
        await one.node.store.jobs.claim(one.node.id, [later.id, missed.id])
        await lasting.crash(one)
        await lasting.declare_dead(one)
    else:
        await soon(one.runtime.drain(1000))
        await one.stop()
    await lasting.move_to("01-01T08:40")
    two = await lasting.start(None, agent=attempt)
    assert await soon((await two.session.subscribe(missed.id)).result()) == 1
    assert await still_waits(two, later)
    await lasting.move_to("01-01T09:00")
    assert await soon((await two.session.subscribe(later.id)).result()) == 1


async def test_its_agent_must_be_back_by_its_start(sqlite_store, alone):
    alone.store = sqlite_store
    one = await alone.start(None)
    ids = [(await one.session.submit("report", 7, delay=delay)).id for delay in (60, 1800)]
    await one.stop()
    without = await alone.start(None, agent=None)
    early, late = [await without.session.subscribe(id) for id in ids]
    assert "fails unless one does" in (await first(early, arcp.events.Status)).message
    await alone.move_to("01-01T08:31")
    with pytest.raises(arcp.AgentNotAvailable):
        await soon(early.result())
    await without.stop()
    again = await alone.start(None)
    assert await still_waits(again, late)
    await alone.move_to("01-01T09:00")
    assert await soon((await again.session.subscribe(late.id)).result()) == 7


async def test_a_cluster_starts_each_once(cluster):
    ran = []

    async def note(input):
        ran.append(input)

    for _ in range(2):
        await cluster.start(None, agent=note)
    front = await cluster.start(None, agent=None)
    jobs = [await front.session.submit("report", n, delay=60) for n in range(20)]
    cluster.clock.advance(60)
    await soon(asyncio.gather(*(job.result() for job in jobs)))
    assert sorted(ran) == list(range(20))


async def test_a_stop_in_memory_does_not_wait_for_it_and_its_caller_hears():
    runtime = arcp.Runtime()
    runtime.agent(attempt)
    async with runtime.serve(port=0) as server:
        session = await arcp.connect(server.url, reconnect=0.1)
        job = await session.submit("attempt", delay=3600)
        await soon(runtime.drain(1000))
    async with session:
        with pytest.raises(arcp.Unavailable):
            await soon(job.result())


async def test_no_routine_statement_reads_the_jobs_that_are_delayed(durable_store, stack):
    store = await open_store(durable_store)
    stack.push_async_callback(store.close)
    async with store.database.transaction() as sql:
        await sql.rows(
            "WITH RECURSIVE numbers (n) AS "
            "(SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 30000) INSERT INTO arcp_jobs "
            "(id, principal, agent, created_at, spec, state, status, wake_at, due_at) "
            "SELECT 'job_' || n, 'ann', 'a@1', n, ?, ?, 'pending', 2e18, 100 + n FROM numbers",
            *[b"{}" * 50] * 2,
        )
        await sql.rows("ANALYZE arcp_jobs" if store.shared else "SELECT 1")
    database = Metered(store.database)
    await database.rows("SELECT max(length(state)) FROM arcp_jobs")
    all_of_them, database.work = database.work, 0
    assert await delays.glance(database, 50) == (False, 101)
    assert len(await database.rows(delays._DUE, 1e9, 3)) == 3
    assert await Jobs(database).queue() == (0, None)
    assert not (await lanes.glance(database, ["a@1"], 1e9))[0].has_due
    assert database.work < all_of_them / 10


async def test_the_harness_stops_at_its_start():
    def in_a_thread(input):
        return input

    async with Harness() as harness:
        session = await harness.connect(in_a_thread, ttl=1e9)
        job = await session.submit("in_a_thread", delay=3600, max_runtime=60)
        await harness.advance(7200)
        info = await job.info()
    assert (info.status, info.started_at) == ("success", info.start_at)
