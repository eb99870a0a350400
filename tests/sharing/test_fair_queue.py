"""Principals take turns, whichever way their jobs come to want a slot."""

import asyncio
from collections import Counter

import pytest

import arcp
from arcp.runtime.upkeep.claims.deal import MOST_RECORDED
from arcp.store.jobs import Jobs
from arcp.testing import ManualClock
from tests.cluster.fleet import Fleet
from tests.sharing.turnstile import (
    PRINCIPALS,
    Turnstile,
    numbered,
    owners,
    runtime_for_all,
    submit_all,
)
from tests.support.waiting import soon, until

COPIES = """
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
INSERT INTO arcp_jobs (id, principal, agent, created_at, spec, state, status)
SELECT id || n, principal, agent, created_at + n, spec, state, status
FROM numbers, arcp_jobs WHERE id = ?
"""


@pytest.fixture
def gate():
    return Turnstile()


@pytest.fixture
def start(serve, gate):
    """A node with one slot and the agent `hold`, and a session for each principal."""

    async def start(*agents, durable=False, **settings):
        runtime = runtime_for_all(**{"max_running": 1} | settings)
        runtime.agent(gate.hold)
        for agent in agents:
            runtime.agent(durable=durable)(agent)
        served = await serve(runtime)
        return served, *[await served.connect(token=name) for name in PRINCIPALS]

    yield start
    gate.open()


async def test_a_new_job_takes_one_of_the_next_two_slots(start, gate, store):
    _, alice, bob, _ = await start(store=store, max_running=2)
    await submit_all(alice, "hold", numbered("a", 200))
    await gate.has_started(2)
    for name in numbered("b", 2):
        await bob.submit("hold", name)
        assert name in await gate.turn(2)


async def test_a_new_job_takes_one_of_a_clusters_next_two_slots(serve, stack, postgres_store, gate):
    fleet = Fleet(serve, stack, postgres_store)
    for _ in range(3):
        runtime = runtime_for_all(store=postgres_store, max_running=1)
        runtime.agent(gate.hold)
        served = await fleet.add(runtime)
    alice, bob = await served.connect(token="alice"), await served.connect(token="bob")
    await submit_all(alice, "hold", numbered("a", 50))
    await gate.has_started(3)
    # The first two stay, so that each of two nodes has served this principal last.
    for name in numbered("b", 3):
        await bob.submit("hold", name)
        for _ in range(2):
            count = len(gate.started)
            gate.let_out(next(one for one in gate.inside if one[0] == "a"))
            await gate.has_started(count + 1)
            if name in gate.started:
                break
        assert name in gate.started
    await bob.submit("hold", "b3")
    assert "b3" in await gate.turn(2)


async def test_turns_go_round_and_priority_beats_no_other_principal(start, gate):
    _, alice, bob, carol = await start()
    await submit_all(alice, "hold", numbered("a", 9), priority=9)
    await submit_all(bob, "hold", numbered("b", 3), priority=-9)
    await submit_all(carol, "hold", numbered("c", 2))
    assert owners(await gate.turn(10)) == "abcabcabaa"


async def test_free_slots_that_come_together_are_dealt_in_turns(start, gate):
    _, alice, bob, _ = await start(max_running=6)
    await submit_all(alice, "hold", numbered("a", 20))
    await submit_all(bob, "hold", numbered("b", 2))
    for name in gate.inside:
        gate.let_out(name)
    await gate.has_started(12)
    assert gate.started[6:] == ["a6", "b0", "a7", "b1", "a8", "a9"]


async def test_one_job_at_a_time_starves_nobody(start, gate):
    _, alice, bob, _ = await start()
    await submit_all(alice, "hold", numbered("a", 9))
    for name in numbered("b", 3):
        await bob.submit("hold", name)
        assert owners(await gate.turn(2)) == "ab"


async def test_priority_orders_a_principals_jobs_across_its_agents(start, gate, durable_store):
    async def other(name: str):
        await gate.hold(name)

    _, alice, _, _ = await start(other, store=durable_store)
    await alice.submit("hold", "first")
    for agent, name, priority in [
        ("hold", "low", -1),
        ("other", "old", 0),
        ("hold", "new", 0),
        ("hold", "high", 5),
        ("other", "highest", 2**53 - 1),
    ]:
        await alice.submit(agent, name, priority=priority)
    assert await gate.turn(5) == ["highest", "high", "old", "new", "low"]


async def test_children_wait_for_their_principals_turn_but_pass_its_other_jobs(start, gate):
    async def fan_out(count: int, ctx):
        await gate.hold("parent")
        await asyncio.gather(*[await ctx.delegate("hold", name) for name in numbered("c", count)])

    _, alice, bob, _ = await start(fan_out)
    await alice.submit("fan_out", 20, lease={"agent.delegate": ["hold"]})
    await submit_all(alice, "hold", numbered("a", 5))
    await submit_all(bob, "hold", numbered("b", 3))
    await gate.has_started(1)
    assert owners(await gate.turn(3)).count("b") >= 1
    await until(lambda: _count(alice, "pending", 18))
    assert owners(await gate.turn(3)).count("b") >= 1
    assert "a1" not in gate.started  # The first may come before the first child is accepted.


async def _count(session, status, at_least):
    return len([job async for job in session.jobs(status=[status])]) >= at_least


@pytest.mark.parametrize("unload_after", [0, 3600], ids=["unloaded", "in memory"])
async def test_jobs_that_wake_together_wait_for_their_turn(start, gate, unload_after, monkeypatch):
    monkeypatch.setattr("arcp.store.lanes.FEW_DUE", 8)

    async def sleeper(name: str, ctx):
        await ctx.sleep(60)
        await ctx.step("hold", gate.hold, name)

    clock = ManualClock()
    served, alice, bob, carol = await start(
        sleeper, durable=True, clock=clock, unload_after=unload_after
    )
    jobs = [
        *await submit_all(alice, "sleeper", numbered("a", 3)),
        await alice.submit("sleeper", "a first", priority=1),
        *await submit_all(alice, "sleeper", numbered("more", 7)),
        await carol.submit("sleeper", "c"),
    ]
    for job in jobs:
        await until(lambda job=job: _waits(job))
    await until(lambda: unload_after or not served.node.jobs)
    await bob.submit("hold", "b0")
    await gate.has_started(1)
    clock.advance(60)
    await bob.submit("hold", "b1")
    await until(lambda: not unload_after or served.node.returning == len(jobs))
    assert sorted(await gate.turn(3)) == ["a first", "b1", "c"]


async def _waits(job):
    return (await job.info()).waiting_for


async def test_jobs_that_answers_wake_take_no_slot_out_of_turn(start, gate):
    async def asks(name: str, ctx):
        await ctx.receive()
        await ctx.step("hold", gate.hold, name)

    served, alice, bob, _ = await start(asks, durable=True, unload_after=0)
    jobs = await submit_all(alice, "asks", numbered("a", 5))
    await until(lambda: _count(alice, "running", 5))
    await until(lambda: not served.node.jobs)
    await bob.submit("hold", "b0")
    await soon(asyncio.gather(*(job.send("go") for job in jobs)))
    await bob.submit("hold", "b1")
    await until(lambda: served.node.returning == 5)
    assert "b1" in await gate.turn(2)


async def test_jobs_in_memory_take_turns_on_a_cluster(start, gate, postgres_store):
    async def listens(name: str, ctx):
        await ctx.receive()
        await gate.hold(name)

    served, alice, bob, carol = await start(listens, store=postgres_store)
    jobs = await submit_all(alice, "listens", numbered("a", 3))
    jobs += await submit_all(bob, "listens", numbered("b", 3))
    for job in jobs:
        await until(lambda job=job: _waits(job))
    await carol.submit("hold", "c")
    await gate.has_started(1)
    await soon(asyncio.gather(*(job.send("go") for job in jobs)))
    await until(lambda: served.node.returning == len(jobs))
    assert owners(await gate.turn(4)) in ("abab", "baba")


async def test_a_claim_does_not_read_the_queue(start, gate, sqlite_store):
    served, alice, bob, _ = await start(store=sqlite_store)
    *_, queued = await submit_all(alice, "hold", numbered("a", 4))
    await submit_all(bob, "hold", numbered("b", 2))
    length, database, steps = 30_000, served.node.store.database, []
    async with database.transaction() as sql:
        await sql.rows(COPIES, length, queued.id)
    database.rows.__self__.raw.set_progress_handler(lambda: steps.append(100), 100)
    assert owners(await gate.turn(3)) in ("aba", "bab")
    assert 0 < sum(steps) < length


async def test_a_burst_of_durable_jobs_is_accepted_as_it_begins(start, store, monkeypatch):
    monkeypatch.setattr("arcp.runtime.service.tickets.IN_A_COMMIT", 4)
    commits, slots_used = Counter(), []

    async def note(name: str):
        commits[served.node.commits] += 1
        slots_used.append(100 - served.node.free_slots)

    served, alice, _, _ = await start(note, durable=True, store=store, max_running=100)
    sessions = {"a": alice, "b": await served.connect(token="alice")}
    bursts = [submit_all(one, "note", numbered(name, 30)) for name, one in sessions.items()]
    first, second = await soon(asyncio.gather(*bursts))
    await soon(asyncio.gather(*first, *second))
    assert commits.total() == 60
    assert max(commits.values()) <= 2 * 4
    assert max(slots_used) <= 3 * 4


async def test_a_claim_takes_few_durable_jobs(start, gate, sqlite_store, monkeypatch):
    claimed, own = [], Jobs.own

    async def counting(jobs, sql, node, ids):
        claimed.append(len(ids))
        return await own(jobs, sql, node, ids)

    async def note(name: str):
        pass

    monkeypatch.setattr(Jobs, "own", counting)
    _, alice, _, _ = await start(note, durable=True, store=sqlite_store, max_running=30)
    await submit_all(alice, "hold", numbered("h", 30))
    await gate.has_started(30)
    jobs = await submit_all(alice, "note", numbered("a", 30))
    gate.open()
    await soon(asyncio.gather(*jobs))
    assert sum(claimed) == 30
    assert max(claimed) <= MOST_RECORDED


async def test_a_drain_starts_the_queued_children_of_its_jobs(serve, gate, sqlite_store):
    runtime = runtime_for_all(store=sqlite_store, policy=arcp.Policy(max_running=1))
    runtime.agent(gate.hold)

    @runtime.agent
    async def parent(input, ctx):
        await gate.hold("parent")
        return await (await ctx.delegate("hold", "child"))

    served = await serve(runtime)
    alice = await served.connect(token="alice")
    job = await alice.submit("parent", lease={"agent.delegate": ["hold"]})
    await gate.has_started(1)
    await submit_all(alice, "hold", numbered("ahead", 3), priority=1)
    served.node.begin_drain()
    gate.open()
    assert await soon(job.result()) == "child"
    assert gate.started == ["parent", "child"]
