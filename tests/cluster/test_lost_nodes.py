"""A node that dies, or is away for too long and comes back."""

import asyncio
from decimal import Decimal

import pytest

import arcp
from arcp import events
from arcp.store.batch import Batch
from arcp.store.nodes import Replaced
from arcp.store.store import open_store
from arcp.store.writes import AppendLog
from tests.cluster.fleet import NODE_TIMEOUT, Gate, Keys, messages
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.waiting import collect, first, soon, until


@pytest.fixture
def fleet(fleet):
    fleet.node_timeout = NODE_TIMEOUT
    return fleet


async def test_a_dead_nodes_job_ends_as_retryable_and_its_credential_is_revoked(fleet):
    keys, gate = Keys(), Gate()
    worker = await fleet.worker(gate.agent, **keys.settings)
    session = await (await fleet.gateway(**keys.settings)).connect()
    job = await session.submit("held", lease={"model.use": ["*"]})
    await first(job, events.Log)
    await fleet.crash(worker)
    with pytest.raises(arcp.InternalError, match="runtime was lost") as caught:
        await soon(job.result())
    assert caught.value.retryable
    await until(lambda: keys.revoked and not keys.live)
    assert len(await session.nodes()) == 1


async def test_a_job_with_retries_moves_with_a_new_credential(fleet):
    keys, before, after = Keys(), Gate(), Gate()
    worker = await fleet.worker(before.agent, retries=1, **keys.settings)
    session = await (await fleet.gateway(**keys.settings)).connect()
    job = await session.submit("held", lease={"model.use": ["*"]})
    await first(job, events.Log)
    (old,) = keys.live.values()
    await fleet.worker(after.agent, retries=1, **keys.settings)
    await fleet.crash(worker)
    await until(lambda: after.contexts and keys.revoked)
    assert keys.revoked == [old]
    assert [one.value for one in after.contexts[0].credentials] == list(keys.live.values())
    after.open.set()
    assert messages(await collect(job.events())) == ["attempt 1", "attempt 2", "passed in 2"]
    await until(lambda: not keys.live)


async def test_a_moved_job_keeps_its_steps_answers_children_and_spending(fleet):
    effects, gate = [], Gate()

    async def plan(input, ctx):
        await ctx.step("once", effects.append, ctx.attempt)
        name = await ctx.ask("Who?")
        child = await ctx.delegate("held", budget="USD:2")
        return [name, await child, str(ctx.budget["USD"])]

    session = await (await fleet.worker(gate.agent)).connect()
    doomed = await fleet.worker(plan, retries=1)
    job = await session.submit("plan", lease={"agent.delegate": ["held"]}, budget="USD:3")
    await job.answer((await first(job, events.InputRequired)).request_id, "Ada")
    await until(lambda: gate.contexts)
    await gate.contexts[0].spend("0.5")
    await fleet.crash(doomed)
    await fleet.worker(plan, retries=1)
    gate.open.set()
    name, childs_attempt, left = await soon(job.result())
    assert (name, childs_attempt, Decimal(left)) == ("Ada", 1, Decimal("2.5"))
    assert effects == [1] and len(gate.contexts) == 1


async def test_a_dead_nodes_child_is_cancelled_where_it_runs(fleet):
    async def parent(input, ctx):
        await (await ctx.delegate("held"))

    gate = Gate()
    session = await (await fleet.worker(gate.agent)).connect()
    doomed = await fleet.worker(parent)
    await session.submit("parent", lease={"agent.delegate": ["held"]})
    await until(lambda: gate.contexts)
    await fleet.crash(doomed)
    await until(lambda: gate.cancelled)


async def test_a_replaced_node_writes_nothing_stops_its_agents_and_joins_again(fleet):
    async def chatty(input, ctx):
        try:
            while ctx.attempt == 1:
                await ctx.log("first")
                await asyncio.sleep(0.01)
        finally:
            stopped.append(ctx.attempt)
        await ctx.log("second")

    stopped, link = [], await fleet.link()
    away = await fleet.worker(chatty, retries=1, store=link.store)
    session, old_id = await (await fleet.gateway()).connect(), away.node.id
    job = await session.submit("chatty")
    await first(job, events.Log)
    await fleet.worker(chatty, retries=1)
    link.stall()
    seen = messages(await collect(job.events()))
    assert seen[-1] == "second" and set(seen[:-1]) == {"first"}
    link.flow()
    await until(lambda: 1 in stopped and away.node is not None and away.node.id != old_id)
    assert await away.node.store.jobs.read(job.id, len(seen) + 2) == []  # its notice and its end
    assert await soon((await away.connect()).invoke("echo", 1)) == 1


async def test_the_store_refuses_every_write_of_a_removed_node(postgres_store, stack):
    store = await open_store(postgres_store)
    stack.push_async_callback(store.close)
    await store.nodes.join("gone", 0, b"")
    await store.nodes.remove("gone", seen_by=0, sessions_until=0)
    batch = Batch()
    batch.add(AppendLog("job", 1, b"late"))
    for write in (
        store.commit(batch, "gone", 1),
        store.nodes.beat("gone", 1, b""),
        store.sessions.take(b"old", b"new", b"{}", "gone", print),
    ):
        with pytest.raises(Replaced):
            await write
    assert await store.jobs.read("job", 0) == []


async def test_a_node_that_waits_for_a_paused_ones_lock_lives_and_evicts_it(fleet):
    link = await fleet.link()
    paused, waiting = await fleet.gateway(store=link.store), await fleet.worker()
    await fleet.gateway()
    session, waiting_id = await waiting.connect(), waiting.node.id
    with pytest.raises(arcp.InternalError):
        async with paused.node.store.database.transaction() as sql:
            await sql.rows("LOCK arcp_log IN SHARE MODE")
            link.stall()
            assert await soon(session.invoke("echo", 1)) == 1
            link.flow()
    assert waiting.node.id == waiting_id


async def test_a_node_that_is_cut_off_sends_its_clients_to_the_others(fleet):
    gate, link = Gate(), await fleet.link()
    worker = await fleet.worker(gate.agent)
    gateway = await fleet.gateway(store=link.store)
    balancer = await gateway.proxy()
    job = await (await gateway.connect(balancer.url)).submit("held")
    balancer.target, link.refusing = worker.url, True
    link.cut()
    gate.open.set()
    assert await soon(job.result()) == 1


async def test_nginx_passes_over_a_node_that_is_cut_off(fleet, stack):
    require("nginx")
    link, tokens = await fleet.link(), {"secret": "alice"}
    nodes = [
        await fleet.gateway(store=link.store, tokens=tokens),
        await fleet.worker(tokens=tokens),
    ]
    nginx = stack.enter_context(Nginx([node.url for node in nodes]))
    link.refusing = True
    link.cut()
    await until(lambda: not nodes[0].runtime._host.ready)
    for _ in nodes:
        async with arcp.connect(nginx.url, token="secret", reconnect=False) as session:
            assert await session.invoke("echo", 1) == 1
