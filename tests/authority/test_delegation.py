import asyncio
import hashlib
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import arcp
from arcp import events
from arcp.testing import ManualClock
from tests.support.waiting import collect, first, soon, until

ANY = {"agent.delegate": ["*"]}


async def nest(depth: int, ctx):
    if not depth:
        await ctx.spend(1)
        return 0
    return 1 + await (await ctx.delegate("nest", depth - 1, lease=ANY, budget=ctx.budget))


async def fan(depth: int, ctx):
    if not depth:
        return 1
    children = await asyncio.gather(*(ctx.delegate("fan", depth - 1, lease=ANY) for _ in range(3)))
    return sum(await asyncio.gather(*children))


async def test_a_child_is_a_real_job_with_its_own_lease_and_its_parents_trace(stage, store):
    stage, trace = await stage(store=store), "ab" * 16
    parent = await stage.start(lease=ANY | {"fs.read": ["/x-data/**"]}, trace_id=trace)
    narrow = await stage.child(parent, lease={"fs.read": ["/x-data/a/*"]})
    bare = await stage.child(parent)
    assert (narrow.ctx.lease, bare.ctx.lease) == ({"fs.read": ["/x-data/a/*"]}, {})
    assert (await first(parent.job, events.Delegate)).child_job_id == narrow.job.id
    listed = await collect(stage.session.jobs())
    assert [job.parent_id for job in listed].count(parent.job.id) == 2
    assert {parent.job.trace_id, narrow.ctx.trace_id, *(job.trace_id for job in listed)} == {trace}
    narrow.end("done")
    bare.end(arcp.ARCPError("no", code="x-vendor.NO"))
    assert await soon(narrow.job) == "done"
    with pytest.raises(arcp.ARCPError, match="no"):
        await soon(bare.job)
    assert (await parent.job.info()).status == "running"


@pytest.mark.parametrize(
    ("held", "asked"),
    [
        ({"fs.read": ["/x-data/*"]}, {"fs.read": ["/x-data/**"]}),
        ({"fs.read": ["/x-data/**"]}, {"fs.read": ["/x-data/../x-other/**"]}),
        ({"fs.read": ["/x-data/**"]}, {"fs.write": ["/x-data/a"]}),
        ({"model.use": ["fast/*"]}, {"model.use": ["fast/a", "slow/a"]}),
        ({"net.fetch": ["https://a.test/v1/**"]}, {"net.fetch": ["https://a.test/v1/%2e%2e/**"]}),
        ({}, {"x-vendor.acme.queue": ["a"]}),
    ],
)
async def test_a_child_cannot_have_more_than_its_parent(stage, held, asked):
    stage = await stage()
    parent = await stage.start(lease=ANY | held)
    with pytest.raises(arcp.LeaseSubsetViolation):
        await stage.child(parent, lease=asked)
    _, result = await parent.events()
    assert result.error["code"] == "LEASE_SUBSET_VIOLATION"
    assert stage.served.node.stats.accepted == 1


@pytest.mark.parametrize(
    ("patterns", "agent", "error"),
    [
        (None, "echo", arcp.PermissionDenied),
        (["ticker"], "echo", arcp.PermissionDenied),
        (["versioned@2"], "versioned", arcp.PermissionDenied),
        (["*"], "unknown", arcp.AgentNotAvailable),
        (["*"], "ticker", arcp.InvalidRequest),
    ],
)
async def test_a_refused_delegation_starts_nothing_and_costs_nothing(stage, patterns, agent, error):
    stage = await stage()
    parent = await stage.start(lease=patterns and {"agent.delegate": patterns}, budget="USD:1")
    with pytest.raises(error):
        await soon(parent.ctx.delegate(agent, "input", budget="USD:1"))
    assert (stage.served.node.stats.accepted, parent.ctx.budget) == (1, {"USD": 1})


async def test_a_child_expires_no_later_than_its_parent(stage):
    clock = ManualClock()
    stage = await stage(clock=clock)
    parent = await stage.start(lease=ANY, expires_in=60)
    with pytest.raises(arcp.LeaseSubsetViolation):
        await stage.child(parent, expires_in=61)
    early, heir = await stage.child(parent, expires_in=10), await stage.child(parent)
    assert (await heir.job.info()).expires_at == (await parent.job.info()).expires_at
    clock.advance(11)
    with pytest.raises(arcp.LeaseExpired):
        await soon(early.job)


@pytest.mark.parametrize("asked", [["USD:10"], ["USD:1.5", "USD:1.5"], ["usd:2.01"], ["EUR:1"]])
async def test_a_child_gets_no_more_money_than_remains(stage, asked):
    stage = await stage()
    parent = await stage.start(lease=ANY, budget="USD:5")
    await parent.ctx.spend(3)
    with pytest.raises(arcp.LeaseSubsetViolation, match="the parent has"):
        await stage.child(parent, budget=asked)
    assert parent.ctx.budget == {"USD": 2}


@pytest.mark.parametrize("end", ["success", "error", "cancelled"])
async def test_what_a_child_does_not_spend_comes_back(stage, store, end):
    stage = await stage(store=store)
    parent = await stage.start(lease=ANY, budget="USD:5", ttl=0)
    child = await stage.child(parent, budget="USD:2")
    await child.ctx.spend("0.5")
    assert parent.ctx.budget == {"USD": 3}
    if end == "cancelled":
        await soon(child.job.cancel())
    else:
        child.end(arcp.InvalidRequest("no") if end == "error" else None)
        await soon(asyncio.gather(child.job, return_exceptions=True))
    assert parent.ctx.budget == {"USD": Decimal("4.5")}


async def test_a_child_without_a_budget_is_not_unlimited(stage):
    stage = await stage()
    parent = await stage.start(lease=ANY, budget="USD:5")
    child = await stage.child(parent, lease=ANY)
    child.ctx.authorize("agent.delegate", "echo")
    with pytest.raises(arcp.LeaseSubsetViolation):
        await stage.child(child, budget="USD:1")
    await child.ctx.spend(1)
    with pytest.raises(arcp.BudgetExhausted):
        child.ctx.authorize("agent.delegate", "echo")
    child.end()
    await soon(child.job)
    assert parent.ctx.budget == {"USD": 4}


turns = st.integers(0, 40)
plans = st.lists(st.tuples(turns, st.integers(1, 7), turns, st.integers(0, 100)), max_size=8)


@settings(max_examples=40)
@given(plans, st.sampled_from([1, 2, 100]))
def test_no_interleaving_of_children_reserves_more_than_the_parent_has(plan, max_running):
    runtime, live, spent = arcp.Runtime(max_running=max_running), {}, []

    async def pause(turns):
        for _ in range(turns):
            await asyncio.sleep(0)

    @runtime.agent
    async def child(job: tuple[int, int], ctx):
        live[ctx.job_id] = ctx.budget["USD"]
        assert sum(live.values()) + sum(spent) <= 10
        await pause(job[0])
        await ctx.spend(cost := live[ctx.job_id] * job[1] / 100)
        spent.append(cost)
        del live[ctx.job_id]

    @runtime.agent
    async def parent(_, ctx):
        async def one(delay, amount, *job):
            await pause(delay)
            with suppress(arcp.LeaseSubsetViolation, arcp.BudgetExhausted):
                handle = await ctx.delegate("child", job, budget={"USD": amount})
                assert ctx.budget["USD"] >= 0
                await handle

        await asyncio.gather(*(one(*step) for step in plan))
        return ctx.budget["USD"]

    async def main():
        async with runtime.connect() as session:
            return await soon(session.invoke("parent", lease=ANY, budget="USD:10"))

    assert Decimal(asyncio.run(main())) == 10 - sum(spent)
    assert bool(spent) == bool(plan)


async def test_of_twenty_children_at_once_only_those_that_fit_start(stage, store):
    parent = await (await stage(store=store)).start(lease=ANY, budget="USD:10")
    asked = [parent.ctx.delegate("held", budget="USD:3") for _ in range(20)]
    outcomes = await soon(asyncio.gather(*asked, return_exceptions=True))
    assert sum(isinstance(one, arcp.LeaseSubsetViolation) for one in outcomes) == 17
    assert parent.ctx.budget == {"USD": 1}


async def test_one_slot_runs_chains_and_trees_of_any_shape(serve, store):
    served = await serve(nest, fan, store=store, max_running=1)
    session = await served.connect()
    chain = await session.submit("nest", 8, lease=ANY, budget="USD:3")
    trees = [await session.submit("fan", 2, lease=ANY) for _ in range(2)]
    assert await soon(asyncio.gather(chain, *trees)) == [8, 9, 9]
    assert (await chain.info()).budget == {"USD": 2}
    await until(lambda: served.node.free_slots == 1)


async def test_depth_is_limited(serve):
    session = await (await serve(nest, limits=arcp.Limits(delegation_depth=2))).connect()
    assert await soon(session.invoke("nest", 2, lease=ANY, budget="USD:3")) == 2
    with pytest.raises(arcp.InvalidRequest, match="delegation_depth"):
        await soon(session.invoke("nest", 3, lease=ANY, budget="USD:3"))


@pytest.mark.parametrize("end", ["success", "error", "cancelled", "timed_out"])
async def test_descendants_end_with_their_ancestor(stage, end):
    clock = ManualClock()
    stage = await stage(clock=clock)
    parent = await stage.start(lease=ANY, budget="USD:5", max_runtime=60)
    child = await stage.child(parent, lease=ANY, budget="USD:3")
    grandchild = await stage.child(child, budget="USD:2")
    await grandchild.ctx.spend(1)
    if end == "cancelled":
        await parent.job.cancel()
    elif end == "timed_out":
        clock.advance(61)
    else:
        parent.end(arcp.InvalidRequest("no") if end == "error" else None)
    await collect(parent.job.events())
    statuses = {job.id: job.status for job in await collect(stage.session.jobs())}
    assert statuses == {
        parent.job.id: end,
        child.job.id: "cancelled",
        grandchild.job.id: "cancelled",
    }
    assert (await parent.job.info()).budget == {"USD": 4}
    with pytest.raises(arcp.Cancelled):
        await parent.ctx.delegate("echo")


async def test_a_queued_child_never_starts_after_its_parents_end(stage, store):
    stage = await stage(store=store, max_running=1)
    parent = await stage.start(lease=ANY)
    await stage.child(parent)
    queued = await parent.ctx.delegate("held", "queued")
    parent.end()
    watched = await stage.session.subscribe(queued.id)
    with pytest.raises(arcp.Cancelled):
        await soon(watched)
    assert stage.started.empty()


async def test_a_parent_that_ends_at_any_point_of_a_delegation_leaves_nothing(serve, store):
    async def hasty(turns: int, ctx):
        delegating = asyncio.create_task(ctx.delegate("sleep", {"seconds": 600}))
        delegating.add_done_callback(lambda task: task.exception())
        for _ in range(turns):
            await asyncio.sleep(0 if turns < 20 else 0.0005)

    served = await serve(hasty, store=store)
    session, node = await served.connect(), served.node
    await session.invoke("echo")
    before = len(asyncio.all_tasks())
    for turns in range(32):
        await soon(session.invoke("hasty", turns, lease=ANY))

    async def all_ended():
        return all(job.finished_at for job in await collect(session.jobs()))

    await until(lambda: not node.jobs and len(node.links) == 1)
    await until(all_ended)
    await until(lambda: len(asyncio.all_tasks()) <= before and node.free_slots == 1000)


async def test_a_retried_parent_finds_its_children_and_its_spending(crash, monkeypatch):
    # Its second attempt takes another path, from a task that the runtime cannot see into.
    monkeypatch.setattr("arcp.runtime.calls.scope._PATIENCE", 0.5)
    before = await crash(retries=1)
    parent = await before.start(lease=ANY, budget="USD:10")
    await parent.ctx.spend(1)
    done = await before.child(parent, "done", budget="USD:3")
    await done.ctx.spend(2)
    done.end("first")
    await soon(done.job)
    busy = await before.child(parent, "busy", budget=parent.ctx.budget)
    await busy.ctx.spend(4)

    after = await crash(before, retries=1)
    again = {held.ctx.job_id: held for held in [await after.next(), await after.next()]}
    ctx, child = again[parent.job.id].ctx, again[busy.job.id]
    assert (ctx.attempt, ctx.budget, child.ctx.budget) == (2, {"USD": 0}, {"USD": 3})
    found = await soon(ctx.delegate("held", "done", budget="USD:3"))
    assert (found.id, await soon(found), ctx.budget) == (done.job.id, "first", {"USD": 0})
    with pytest.raises(arcp.BudgetExhausted):
        await ctx.delegate("held", "new")
    found = await soon(ctx.delegate("held", "busy", budget=ctx.budget))
    child.end("second")
    assert (found.id, await soon(found), ctx.budget) == (busy.job.id, "second", {"USD": 3})
    assert after.started.empty()


async def test_the_children_of_a_lost_parent_are_not_run_again(crash):
    async def mortal(_, ctx):
        await (await ctx.delegate("held"))

    before = await crash(retries=1)
    before.runtime.agent(mortal)
    parent = await before.session.submit("mortal", lease=ANY)
    child = await before.next()
    after = await crash(before, retries=1)
    with pytest.raises(arcp.InternalError, match="lost"):
        await soon(await after.session.subscribe(parent.id))
    with pytest.raises(arcp.Cancelled):
        await soon(await after.session.subscribe(child.ctx.job_id))
    assert after.started.empty()


async def test_a_callers_job_cannot_stand_in_for_a_child(stage):
    stage = await stage()
    parent = await stage.start(lease=ANY)
    digest = hashlib.blake2b(b'["","held"]', digest_size=8).hexdigest()
    key = f"{parent.job.id}/child_{digest}_1"
    await soon(stage.session.invoke("echo", "the caller's own result", idempotency_key=key))
    with pytest.raises(arcp.DuplicateKey):
        await soon(parent.ctx.delegate("held"))
