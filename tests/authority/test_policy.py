from contextlib import suppress

import pytest

import arcp
from arcp import Policy
from arcp.testing import ManualClock
from tests.support.waiting import collect, soon

TOKENS = {"a": "alice", "b": "bob", "c": "carol"}
WIDE = {"fs.read": ["/**"], "fs.write": ["/**"], "net.fetch": ["**"], "tool.call": ["*"]}
PROXIED = {"x-forwarded-for": "192.0.2.1"}


@pytest.mark.parametrize(
    ("asked", "granted"),
    [
        ({"fs.read": ["/x-data/a/b/*"]}, {"fs.read": ["/x-data/a/b/*"]}),
        ({"fs.read": ["/**"]}, {"fs.read": ["/x-data/a/**"]}),
        ({"fs.read": ["/x-data/**/*.py"]}, {"fs.read": ["/x-data/a/**/*.py"]}),
        ({"fs.read": ["/x-data/a/../b/**"]}, {}),
        ({"fs.write": ["/x-data/a/**"], "tool.call": ["*"]}, {"tool.call": ["web.*"]}),
        ({}, {}),
    ],
)
async def test_a_job_gets_the_part_of_its_request_that_the_policy_allows(stage, asked, granted):
    policy = Policy(lease={"fs.read": ["/x-data/a/**"], "tool.call": ["web.*"]})
    held = await (await stage(policy=policy)).start(lease=asked)
    assert held.job.lease == held.ctx.lease == granted


@pytest.mark.parametrize(
    ("asked", "granted"),
    [
        (None, {"USD": 2}),
        ("USD:1", {"USD": 1}),
        ("USD:0", {"USD": 0}),
        ("usd:10", {"USD": 2}),
        (["USD:1.5", "USD:1.5"], {"USD": 2}),
        ("EUR:9", {"USD": 2, "EUR": 9}),
    ],
)
async def test_the_budget_cap_binds_whatever_is_asked(stage, asked, granted):
    held = await (await stage(policy=Policy(budget="USD:2"))).start(budget=asked)
    assert held.ctx.budget == granted


@pytest.mark.parametrize(("asked", "limit"), [(None, 60), (600, 60), (30, 30)])
async def test_the_run_time_cap_binds_whatever_is_asked(stage, asked, limit):
    clock = ManualClock()
    held = await (await stage(policy=Policy(max_runtime=60), clock=clock)).start(max_runtime=asked)
    clock.advance(limit + 1)
    with pytest.raises(arcp.Timeout, match=f"{limit} s"):
        await soon(held.job)


async def test_only_the_agents_of_the_policy_are_offered_and_run(serve):
    session = await (await serve(policy=Policy(agents=["ech*", "versioned@2"]))).connect()
    assert await session.invoke("echo", 1) == 1
    assert await session.invoke("versioned@2") == {"version": "2"}
    for agent in ("ticker", "versioned@1", "versioned"):
        with pytest.raises(arcp.PermissionDenied):
            await session.submit(agent, {})
    welcome = (await (await serve(policy=Policy(agents="echo"))).raw()).frames[-1]
    assert [agent["name"] for agent in welcome["payload"]["capabilities"]["agents"]] == ["echo"]


@pytest.mark.parametrize(
    ("agents", "lease", "asked", "allowed"),
    [
        (["held"], None, "*", []),
        (["held", "versioned"], None, "*", ["versioned@1", "versioned@2"]),
        (["held", "versioned"], None, "versioned@2", ["versioned@2"]),
        (["held", "versioned@2"], None, "*", ["versioned@2"]),
        (["held", "versioned@2"], None, "versioned@1", []),
        (["held"], {"agent.delegate": ["echo"]}, "*", ["echo"]),
    ],
    ids=str,
)
async def test_delegation_reaches_only_agents_that_the_policy_names(
    stage, agents, lease, asked, allowed
):
    stage = await stage(policy=Policy(agents=agents, lease=lease))
    held, started = await stage.start(lease={"agent.delegate": [asked]}), []
    for agent in ("echo", "versioned@1", "versioned@2"):
        with suppress(arcp.PermissionDenied):
            await soon(await held.ctx.delegate(agent))
            started.append(agent)
    assert started == allowed


async def test_the_run_time_cap_ends_a_child_that_asks_for_longer(stage):
    clock = ManualClock()
    stage = await stage(policy=Policy(max_runtime=60), clock=clock)
    parent = await stage.start(lease={"agent.delegate": ["*"]})
    child = await stage.child(parent, max_runtime=600)
    watched = await stage.session.subscribe(child.job.id)
    clock.advance(61)
    with pytest.raises(arcp.Cancelled, match="parent"):
        await soon(watched)


@pytest.mark.parametrize(
    ("policy", "namespaces"),
    [
        (None, {"tool.call"}),
        (Policy(max_runtime=60), {"tool.call"}),
        (Policy(lease={"fs.read": ["/x-data/**"]}), {"fs.read"}),
    ],
)
async def test_a_caller_from_beyond_loopback_gets_no_files_or_network_unless_a_policy_says(
    serve, policy, namespaces
):
    session = await (await serve(tokens=TOKENS, policy=policy)).connect(token="a", headers=PROXIED)
    assert (await session.submit("echo", lease=WIDE)).lease.keys() == namespaces


async def test_a_watcher_sees_a_job_but_cannot_control_it(serve):
    async def policy(principal):
        return Policy(watch="alice") if principal.name == "bob" else Policy()

    served = await serve(tokens=TOKENS, policy=policy)
    alice, bob, carol = [await served.connect(token=token) for token in TOKENS]
    job, hidden = await alice.submit("ask"), await carol.submit("ask")
    watched = await bob.subscribe(job.id)
    question = await soon(anext(watched.events()))
    assert [one.id for one in await collect(bob.jobs())] == [job.id]
    for attempt in (watched.cancel(), watched.answer(question.request_id, "x")):
        with pytest.raises(arcp.PermissionDenied):
            await attempt
    with pytest.raises(arcp.PermissionDenied):
        await bob.subscribe(hidden.id)
    await job.answer(question.request_id, "mine")
    assert await soon(watched) == {"answer": "mine"}


@pytest.mark.parametrize(
    ("policy", "error"),
    [
        (lambda principal: None, arcp.PermissionDenied),
        (lambda principal: {}[principal.name], arcp.InternalError),
        (lambda principal: {"agents": ["*"]}, arcp.InternalError),
    ],
    ids=["none", "raises", "wrong type"],
)
async def test_a_principal_without_a_policy_gets_no_session(serve, policy, error):
    with pytest.raises(error):
        await (await serve(policy=policy)).connect(reconnect=False)


@pytest.mark.parametrize(
    "fields",
    [
        {"lease": {"fs": ["/a"]}},
        {"budget": "5"},
        {"max_runtime": -1},
        {"agents": [1]},
        {"agents": True},
        {"watch": True},
    ],
    ids=str,
)
def test_a_mistake_in_a_policy_is_raised_where_it_is_written(fields):
    with pytest.raises(arcp.InvalidRequest):
        Policy(**fields)
