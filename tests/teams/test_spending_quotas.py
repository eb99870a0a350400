"""What a quota refuses, from when, and until when."""

import asyncio
from datetime import UTC, datetime

import httpx
import pytest

import arcp
from arcp.runtime.core import spending
from arcp.testing import ManualClock
from tests.cluster.fleet import Fleet
from tests.durable.deployment import (
    DELEGATES,
    answer,
    deployment,
    failure,
    on_each_database,
    question,
)
from tests.models.calling import LEASE, PRICE, charges, chat, deployed, streamed
from tests.sandbox.proxied import Proxied, World
from tests.support.upstream import MockUpstream
from tests.support.waiting import soon, until

__all__ = ["deployment", "on_each_database"]

NOON = datetime(2030, 2, 27, 12, tzinfo=UTC).timestamp()
TOOLS = {"tool.call": ["*"]}
DAY = 86400


def daily(amount):
    return arcp.Policy(quota={"day": f"USD:{amount}"})


def is_allowed(ctx):
    try:
        ctx.authorize("tool.call", "search")
    except arcp.BudgetExhausted:
        return False
    return True


async def pay(amount, ctx):
    await ctx.spend(amount)
    return is_allowed(ctx)


async def check_later(input, ctx):
    await ctx.ask("Now?")
    return is_allowed(ctx)


async def run(session, agent, input=None, **options):
    job = await session.submit(agent, input, lease=TOOLS, **options)
    return await soon(job.result())


@pytest.mark.parametrize(
    ("quota", "named"),
    [
        ({"week": "USD:1"}, "period is day or month, not 'week'"),
        ({"day": "USD:lots"}, "quota for a day .* not 'USD:lots'"),
        ({"day": "USD:-1"}, "quota for a day .* not 'USD:-1'"),
        ({"month": {"USD": -1}}, "quota for a month"),
        ({"month": 2000}, "quota for a month is a currency and an amount"),
        ({"month": None}, "quota for a month"),
        ({"month": []}, "quota for a month"),
        ({"month": {f"unit{n}": 1 for n in range(101)}}, "over 100 currencies"),
        ({"day": ["USD:1", "EUR:1", "usd:2"]}, "quota for a day has USD twice"),
        ({}, "the quota is empty.* or None"),
        ("USD:1", "a quota is a dict"),
    ],
)
def test_a_wrong_quota_is_refused_by_name(quota, named):
    with pytest.raises(arcp.InvalidRequest, match=named):
        arcp.Policy(quota=quota)


@pytest.mark.parametrize(
    ("currency", "warnings"),
    [("UDS", 1), ("US", 1), ("usf", 1), ("dollars", 1), ("usd", 0), ("RSD", 0), ("USDC", 0)],
)
def test_a_near_miss_of_usd_is_warned_of_once(currency, warnings, caplog):
    for _ in range(2):
        arcp.Policy(quota={"day": f"{currency}:5"})
    assert caplog.text.count("did you mean USD?") == warnings


async def test_a_spent_quota_refuses_submits_until_its_period_ends(serve, store):
    clock = ManualClock(NOON)
    policy = arcp.Policy(quota={"month": "USD:10", "day": ["USD:6", "EUR:1"]})
    tokens = {"a": "alice", "b": "bob"}
    served = await serve(pay, store=store, clock=clock, policy=policy, tokens=tokens)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    assert await run(alice, "pay", "5.99") is True
    assert await run(alice, "pay", "0.01", idempotency_key="crossing") is False
    with pytest.raises(arcp.BudgetExhausted, match=r"alice's .* USD:6 a day .* 2030-02-28T00"):
        await alice.submit("pay", 1)
    assert await run(alice, "pay", "0.01", idempotency_key="crossing") is False
    assert await run(bob, "pay", 1) is True

    clock.advance(DAY / 2)
    assert await run(alice, "pay", 7) is False
    with pytest.raises(arcp.BudgetExhausted) as refused:
        await alice.submit("pay", 1)
    reset = {"currency": "USD", "period": "month", "resets_at": "2030-03-01T00:00:00Z"}
    assert refused.value.details == reset
    quotas = await alice.quotas()
    assert [(one.period, one.currency, one.limit, one.spent) for one in quotas] == [
        ("day", "USD", 6, 7),
        ("day", "EUR", 1, 0),
        ("month", "USD", 10, 13),
    ]
    assert {one.resets_at for one in quotas} == {datetime(2030, 3, 1, tzinfo=UTC)}
    clock.advance(DAY)
    assert await run(alice, "pay", 1) is True


async def test_it_binds_running_jobs_and_their_children_at_once(serve, store):
    spent, asked = asyncio.Event(), asyncio.Event()

    async def child(input, ctx):
        asked.set()
        await spent.wait()
        return is_allowed(ctx)

    async def parent(input, ctx):
        allowed = await (await ctx.delegate("child", lease=TOOLS))
        with pytest.raises(arcp.BudgetExhausted, match="quota"):
            await ctx.delegate("child")
        return allowed

    async def spender(input, ctx):
        await asked.wait()
        spent.set()  # The child's check comes before this cost can commit.
        await ctx.spend(5)

    policy = arcp.Policy(quota={"day": "USD:5"})
    served = await serve(parent, child, spender, store=store, policy=policy, clock=ManualClock())
    session = await served.connect()
    job = await session.submit("parent", lease=TOOLS | DELEGATES)
    await session.submit("spender")
    assert await soon(job.result()) is False


async def test_what_was_spent_before_the_first_check_counts_once(serve, store):
    quota, stop = {}, asyncio.Event()

    async def drip(input, ctx):
        count = 0
        while not stop.is_set():
            await ctx.spend(1)
            await asyncio.sleep(0)
            count += 1
        return count

    served = await serve(
        drip, store=store, policy=lambda _: arcp.Policy(**quota), clock=ManualClock()
    )
    job = await (await served.connect()).submit("drip")
    quota["quota"] = {"day": "USD:1000000000"}
    session = await served.connect()
    await session.quotas()
    stop.set()
    count = await soon(job.result())
    (standing,) = await session.quotas()
    assert standing.spent == count > 0


async def test_reads_that_race_with_commits_count_each_cost_once(serve, store, monkeypatch):
    async def drip(input, ctx):
        count = 0
        while is_allowed(ctx):
            await ctx.spend(1)
            assert ctx._basics.spending._accounts["local"].days[NOON // DAY] == {"USD": count + 1}
            await asyncio.sleep(0.001)
            count += 1
        return count

    monkeypatch.setattr(spending, "_READ_EVERY", 0)
    served = await serve(drip, store=store, policy=daily(200), clock=ManualClock(NOON))
    assert await run(await served.connect(), "drip") == 200


async def test_it_binds_the_jobs_and_sessions_of_other_nodes(serve, stack, postgres_store):
    async def poll(input, ctx):
        await ctx.ask("Now?")
        await until(lambda: not is_allowed(ctx))

    fleet, settings = Fleet(serve, stack, postgres_store), {"clock": ManualClock()}
    here = await (await fleet.worker(pay, policy=daily(5), **settings)).connect()
    there = await (await fleet.gateway(policy=daily(5), **settings)).connect()
    await fleet.worker(poll, **settings)  # It has no policy, and keeps that of the submit.
    job = await there.submit("poll", lease=TOOLS)
    await answer(job, "Now?", "yes")
    assert await run(here, "pay", 5) is False
    await soon(job.result())
    assert [one.spent for one in await there.quotas()] == [5]
    with pytest.raises(arcp.BudgetExhausted):
        await there.submit("pay", 1)


async def test_an_idle_principals_figures_are_dropped_and_read_again(serve, monkeypatch):
    monkeypatch.setattr(spending, "_KEPT_IDLE", 0)
    monkeypatch.setattr(spending, "_READ_EVERY", 0.005)
    served = await serve(pay, policy=daily(5), clock=ManualClock())
    session = await served.connect()
    assert await run(session, "pay", 3) is True
    await until(lambda: not served.node.service.accounts._spending._accounts)
    assert await run(session, "pay", 2) is False


def by_name(amount):
    async def policy(principal):
        return daily(amount) if principal.name == "alice" else None

    return policy


def by_claim(amount):
    return lambda principal: daily(amount if principal.claims.get("paid") else 0)


@pytest.mark.parametrize(
    ("before", "after", "allowed"),
    [
        pytest.param(None, daily(5), False, id="added"),
        pytest.param(daily(5), daily(6), True, id="raised"),
        pytest.param(daily(5), None, True, id="removed"),
        pytest.param(by_name(6), by_name(5), False, id="by-name"),
        pytest.param(by_claim(6), by_claim(5), True, id="by-claim"),
    ],
)
async def test_a_sleeping_job_wakes_to_todays_quota(on_each_database, before, after, allowed):
    site = on_each_database
    tokens = {"secret": arcp.Principal("alice", {"paid": True})}

    def deploy(policy):
        runtime = arcp.Runtime(store=site.store, clock=site.clock, tokens=tokens, policy=policy)
        runtime.agent(pay)
        runtime.agent(durable=True)(check_later)
        return runtime

    runtime = deploy(before)
    async with runtime.serve("127.0.0.1", 0) as server:
        async with arcp.connect(server.url, token="secret") as session:
            job = await session.submit("check_later", lease=TOOLS)
            await question(job, "Now?")
            await run(session, "pay", 5)
        await runtime.drain(0)
    async with (
        deploy(after).serve("127.0.0.1", 0) as server,
        arcp.connect(server.url, token="secret") as session,
    ):
        job = await session.subscribe(job.id)
        await answer(job, "Now?", "yes")
        assert await soon(job.result()) is allowed


@pytest.mark.parametrize("crash", [False, True])
async def test_a_replay_is_told_what_its_first_run_was(on_each_database, tmp_path, crash):
    (file := tmp_path / "notes").write_text("text")
    runs = []

    async def checks(ctx):
        try:
            await ctx.fs.read_text(file)
        except arcp.BudgetExhausted as error:
            return [error.details["resets_at"], is_allowed(ctx)]
        return ["read", is_allowed(ctx)]

    async def agent(input, ctx):
        runs.append(seen := [])
        for turn in "123":
            seen.append(await checks(ctx))
            await ctx.ask(turn)
        return [*seen, await checks(ctx)]

    async def after_a_restart(prompt):
        await site.restart(crash=crash)
        await answer(job, prompt, "yes")

    site = on_each_database
    site.clock = ManualClock(NOON)
    await site.start(
        (agent, {"durable": True}), pay, settings={"policy": daily(5), "resume_window": 3 * DAY}
    )
    job = await site.submit(agent, lease=TOOLS | {"fs.read": [f"{tmp_path}/**"]})
    await question(job, "1")
    await run(site.session, "pay", 5)
    await after_a_restart("1")
    await question(job, "2")
    site.clock.advance(DAY)
    await after_a_restart("2")
    await question(job, "3")
    await run(site.session, "pay", 5)
    await after_a_restart("3")
    told = [["read", True], ["2030-02-28T00:00:00Z", False]]
    told += [["read", True], ["2030-03-01T00:00:00Z", False]]
    assert await soon(job.result()) == told
    assert runs == [told[:1], told[:2], told[:3], told[:3]]


async def test_a_replay_finds_its_child_and_its_tools_value_with_the_quota_spent(deployment):
    async def search():
        return "found"

    async def agent(input, ctx):
        found = await ctx.call_tool("search")
        allowed = await (await ctx.delegate("pay", 5, lease=TOOLS))
        await ctx.ask("Go on?")
        return [found, allowed]

    await deployment.start(
        (agent, {"durable": True}), pay, tools=[search], settings={"policy": daily(5)}
    )
    job = await deployment.submit(agent, lease=TOOLS | DELEGATES)
    await question(job, "Go on?")
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "yes")
    assert await soon(job.result()) == ["found", False]


@pytest.fixture
def upstream():
    with MockUpstream() as upstream:
        yield upstream


async def test_model_calls_count_and_are_refused(sqlite_store, stack, upstream):
    async def agent(model, ctx):
        await chat(ctx, model=model)
        with pytest.raises(httpx.HTTPStatusError, match="402"):
            await chat(ctx)

    site = deployed(sqlite_store, stack, upstream)
    await site.start(agent, settings={"policy": daily("0.0000001")})
    unpriced = await failure(await site.submit(agent, "unpriced", lease=LEASE))
    assert "cannot be called under a quota" in unpriced.message
    job = await site.submit(agent, "small", lease=LEASE)
    await soon(job.result())
    (request,) = upstream.requests
    (row,) = await site.session.usage()
    assert row.spent == (await job.info()).spent == {"USD": request.usage.cost(**PRICE)}


async def test_a_call_that_a_crash_cut_counts_as_its_estimate(sqlite_store, stack, upstream):
    async def agent(input, ctx):
        await streamed(ctx)

    upstream.hold("stream", times=1)
    site = deployed(sqlite_store, stack, upstream)
    await site.start(agent)
    job = await site.submit(agent, lease=LEASE)
    await upstream.holding()
    await site.restart(crash=True)
    ((cost, basis),) = await charges(job)
    (row,) = await site.session.usage()
    assert (basis, row.spent) == ("estimate", {"USD": cost})


async def test_it_cuts_a_programs_tunnel_and_refuses_its_requests(serve, stack):
    contexts, done = asyncio.Queue(), asyncio.Event()

    async def held(input, ctx):
        contexts.put_nowait(ctx)
        await done.wait()

    session = await (await serve(held, pay, policy=daily(5), clock=ManualClock())).connect()
    origin = await World(stack).origin()
    lease = {"net.fetch": [f"https://{origin.authority}/**", f"{origin.url}/**"]}
    job = await session.submit("held", lease=lease)
    proxied = Proxied(stack, await soon(contexts.get()), job, done, arcp.Limits(), None)
    stack.callback(done.set)
    near, far = await proxied.tunnel(origin)
    await run(session, "pay", 5)
    near.send("more")
    assert await far.is_cut()
    assert (await proxied.answer(origin.url)).startswith("HTTP/1.1 403 local's quota of USD:5")


async def test_a_job_that_waited_in_the_queue_meets_the_quota_of_its_start(serve, store):
    limit = [10]
    clock = ManualClock(NOON)
    served = await serve(pay, store=store, clock=clock, policy=lambda _: daily(*limit))
    session = await served.connect()
    job = await session.submit("pay", 5, lease=TOOLS, delay=60)
    limit[0] = 5
    clock.advance(61)
    assert await soon(job.result()) is False
