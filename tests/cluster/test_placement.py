"""Jobs go to a node that has their agent and room, and take their authority along."""

import asyncio
from decimal import Decimal

import pytest

import arcp
from arcp import events
from arcp.runtime.upkeep import membership
from tests.cluster.fleet import NODE_TIMEOUT, Gate, Keys
from tests.support.waiting import first, soon, until


def with_version(fleet, version, **options):
    async def model(input):
        return version

    runtime = fleet.runtime()
    runtime.agent(version=version, **options)(model)
    return runtime


async def test_a_gateway_runs_each_version_where_it_is(fleet):
    gateway = await fleet.gateway()
    for version in ("1", "2"):
        await fleet.add(with_version(fleet, version))
    session = await gateway.connect()
    assert [(agent.name, sorted(agent.versions)) for agent in session.agents] == [
        ("model", ["1", "2"])
    ]
    assert [await soon(session.invoke(name)) for name in ("model@2", "model@1")] == ["2", "1"]
    with pytest.raises(arcp.AgentVersionNotAvailable):
        await session.submit("model@3")


async def test_a_gateway_lists_the_needs_of_each_version(fleet):
    gateway = await fleet.gateway()
    old, new = {"model.use": ["a"]}, {"model.use": ["b"], "cost.budget": ["USD:1"]}
    await fleet.add(with_version(fleet, "1", needs=old))
    await fleet.add(with_version(fleet, "2", needs=new, default=True))
    (info,) = (await gateway.connect()).agents
    assert (info.needs, info.needs_by_version) == (new, {"1": old})


async def test_a_worker_rejects_an_input_that_the_gateway_could_not_check(fleet):
    await fleet.worker()
    session = await (await fleet.gateway()).connect()
    with pytest.raises(arcp.InvalidRequest, match="ticker"):
        await soon(session.invoke("ticker", {"n": "many"}))


async def test_work_spills_to_nodes_with_room_and_none_takes_too_much(fleet):
    gates = Gate(), Gate()
    nodes = [await fleet.worker(gate.agent, max_running=2) for gate in gates]
    session = await nodes[0].connect()
    jobs = [await session.submit("held") for _ in range(7)]
    await until(lambda: sum(len(gate.contexts) for gate in gates) >= 4)
    assert [len(gate.contexts) for gate in gates] == [2, 2]
    assert [(await job.info()).status for job in jobs[4:]] == ["pending"] * 3
    for gate in gates:
        gate.open.set()
    assert await soon(asyncio.gather(*jobs)) == [1] * 7
    assert sum(len(gate.contexts) for gate in gates) == 7


@pytest.mark.parametrize("marked", [True, False])
async def test_after_an_upgrade_a_bare_name_means_the_version_that_is_left(fleet, marked):
    gateway = await fleet.gateway()
    async with with_version(fleet, "1", default=marked).connect():
        new = await fleet.add(with_version(fleet, "2", default=marked))
        for node in (gateway, new):
            assert await soon((await node.connect()).invoke("model")) == ("2" if marked else "1")
    for node in (gateway, new):
        await until(lambda node=node: node.node.default_version("model") == "2")
        assert await soon((await node.connect()).invoke("model")) == "2"


async def test_jobs_queue_while_their_only_worker_restarts(fleet):
    gateway, worker = await fleet.gateway(), with_version(fleet, "1")
    async with worker.connect():
        await until(lambda: gateway.node.known_agents)
    await until(lambda: not gateway.node.has_peers)
    job = await (await gateway.connect()).submit("model")
    async with worker.connect():
        assert await soon(job.result()) == "1"


async def test_a_job_whose_agent_never_comes_back_ends(fleet, monkeypatch):
    gateway = await fleet.gateway(node_timeout=NODE_TIMEOUT)
    async with with_version(fleet, "1").connect():
        await until(lambda: gateway.node.known_agents)
    session = await gateway.connect()
    job = await session.submit("model")
    monkeypatch.setattr(membership, "_REMEMBER", 0.5)
    with pytest.raises(arcp.AgentNotAvailable, match="no longer has model@1"):
        await soon(job.result())
    with pytest.raises(arcp.AgentNotAvailable):
        await session.submit("model")


async def test_a_child_on_another_node_spends_from_its_parents_budget(fleet):
    async def spender(amount, ctx):
        await ctx.spend(amount)
        return str(ctx.budget["USD"])

    async def parent(input, ctx):
        left = await (await ctx.delegate("spender", "1.5", budget="USD:4"))
        with pytest.raises(arcp.LeaseSubsetViolation):
            await ctx.delegate("spender", "1", budget="USD:4")
        return [left, str(ctx.budget["USD"])]

    await fleet.worker(spender)
    await fleet.worker(parent)
    session = await (await fleet.gateway()).connect()
    lease = {"agent.delegate": ["spender"]}
    left = await soon(session.invoke("parent", lease=lease, budget="USD:5"))
    assert list(map(Decimal, left)) == [Decimal("2.5"), Decimal("3.5")]


async def test_a_child_on_another_node_ends_with_its_parent(fleet):
    async def parent(input, ctx):
        await (await ctx.delegate("held"))

    gate = Gate()
    await fleet.worker(gate.agent)
    session = await (await fleet.worker(parent)).connect()
    job = await session.submit("parent", lease={"agent.delegate": ["held"]})
    await until(lambda: gate.contexts)
    await job.cancel()
    with pytest.raises(arcp.Cancelled, match="parent"):
        await soon((await session.subscribe(gate.contexts[0].job_id)).result())


async def test_a_credential_from_the_gateway_reaches_the_worker_and_is_revoked_once(fleet):
    keys, gate = Keys(), Gate()
    await fleet.worker(gate.agent, **keys.settings)
    session = await (await fleet.gateway(**keys.settings)).connect()
    job = await session.submit("held", lease={"model.use": ["*"]})
    await first(job, events.Log)
    (value,) = keys.live.values()
    assert [one.value for one in (*job.credentials, *gate.contexts[0].credentials)] == [value] * 2
    gate.open.set()
    await until(lambda: not keys.live)
    assert keys.revoked == [value]


async def test_a_worker_with_another_secret_key_says_so(fleet):
    keys = Keys()
    await fleet.worker(**keys.settings | {"secret_key": "another"})
    session = await (await fleet.gateway(**keys.settings)).connect()
    with pytest.raises(arcp.InternalError, match="secret_key"):
        await soon(session.invoke("echo", lease={"model.use": ["*"]}))
