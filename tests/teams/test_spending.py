"""What is counted as spending, and the reports of it."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest

import arcp
from arcp import events
from arcp.runtime.service import accounts
from arcp.store import schema
from arcp.store.batch import Batch
from arcp.store.database import InDoubt, Unstorable
from arcp.store.store import open_store
from arcp.store.writes import AppendLog
from arcp.testing import ManualClock
from arcp.wire import teams
from tests.cluster.processes import NodeProcess, running
from tests.durable.deployment import (
    DELEGATES,
    answer,
    events_of,
    failure,
    on_each_database,
    question,
    warnings,
)
from tests.support.waiting import soon, until

__all__ = ["on_each_database"]

NOON = datetime(2030, 1, 31, 12, tzinfo=UTC)
TOKENS = {name: name for name in ("alice", "bob", "team/carol", "boss")}


async def pay(costs, ctx):
    for currency, amount in costs:
        await ctx.spend(amount, currency)


async def paid(session, *costs, **options):
    job = await session.submit("pay", costs, **options)
    await soon(job.result())
    return job


async def in_the_log(job):
    total = Counter()
    for metric in await events_of(job, events.Metric):
        if metric.name != "cost.budget.remaining":
            total[metric.unit] += Decimal(str(metric.value))
    return dict(total)


async def total(session, **options):
    (row,) = await session.usage(by=[], **options)
    return row.jobs, row.spent


def watchers(principal):
    return arcp.Policy(watch={"boss": "*", "bob": "team/*"}.get(principal.name, ()))


async def test_costs_add_up_exactly_with_or_without_a_budget_and_outlast_their_jobs(serve, store):
    clock = ManualClock(NOON.timestamp())
    served = await serve(pay, store=store, clock=clock, ttl=1)
    session = await served.connect()
    assert await total(session) == (0, {})
    tiny, huge = "0." + "0" * 39 + "1", "1" + "0" * 30
    first = await paid(session, *[("usd", "0.1")] * 3, ("tokens", huge), ("EUR", "0"))
    second = await paid(session, ("USD", "0.2"), ("tokens", tiny), budget="USD:1")
    assert (await first.info()).spent == {"USD": Decimal("0.3"), "tokens": Decimal(huge)}
    assert (await second.info()).spent == {"USD": Decimal("0.2"), "tokens": Decimal(tiny)}
    await session.close()
    clock.advance(3600)
    await served.node.sweep()
    session = await served.connect()
    assert [job async for job in session.jobs()] == []
    spent = {"USD": Decimal("0.5"), "tokens": Decimal(huge + tiny[1:])}
    assert await session.usage() == [
        arcp.Usage(principal="local", agent="pay", jobs=2, spent=spent)
    ]


async def test_a_child_spends_under_its_own_agent_and_its_reservation_is_no_spending(serve, store):
    async def parent(input, ctx):
        await ctx.spend(1)
        await (await ctx.delegate("pay", [("USD", 2)], budget="USD:5"))
        return str(ctx.budget["USD"])

    session = await (await serve(parent, pay, store=store)).connect()
    job = await session.submit("parent", lease=DELEGATES, budget="USD:10")
    assert await soon(job.result()) == "7"
    assert (await job.info()).spent == {"USD": 1}
    rows = [(row.agent, row.jobs, row.spent) for row in await session.usage(by="agent")]
    assert rows == [("parent", 1, {"USD": 1}), ("pay", 1, {"USD": 2})]


async def test_repeats_and_refusals_are_not_counted_as_jobs(serve, store):
    session = await (await serve(pay, store=store)).connect()
    for _ in range(2):
        await paid(session, ("USD", 1), idempotency_key="once")
    with pytest.raises(arcp.DuplicateKey):
        await paid(session, ("USD", 2), idempotency_key="once")
    with pytest.raises(arcp.AgentNotAvailable):
        await session.submit("nobody")
    assert await total(session) == (1, {"USD": 1})


async def test_a_report_has_whole_days_of_the_runtimes_clock(serve, store):
    clock = ManualClock(NOON.timestamp())
    session = await (await serve(pay, store=store, clock=clock)).connect()
    for amount in (1, 2, 4):
        await paid(session, ("USD", amount))
        clock.advance(86400)
    days = [date(2030, 1, 31), date(2030, 2, 1), date(2030, 2, 2)]
    assert [row.day for row in await session.usage(by="day")] == days
    assert await session.usage(by="month") == [
        arcp.Usage(month=date(2030, 1, 1), jobs=1, spent={"USD": 1}),
        arcp.Usage(month=date(2030, 2, 1), jobs=2, spent={"USD": 6}),
    ]
    east = timezone(timedelta(hours=5))
    for span, expected in [
        ({"since": days[1]}, 6),
        ({"until": "2030-02-02"}, 3),
        ({"until": "2030-02-02T00:00:00Z"}, 3),
        ({"since": NOON + timedelta(days=1, hours=11)}, 6),
        ({"since": NOON, "until": NOON + timedelta(hours=1)}, 1),
        ({"since": datetime(2030, 2, 2, 3, tzinfo=east)}, 6),
        ({"since": days[1], "until": days[1]}, None),
        ({"since": date.min, "until": date.max}, 7),
    ]:
        assert (await total(session, **span))[1].get("USD") == expected, span


@pytest.mark.parametrize("lines_at_once", [2, 500])
async def test_a_report_shows_only_those_who_may_be_watched(
    serve, store, monkeypatch, lines_at_once
):
    monkeypatch.setattr(accounts, "_LINES_AT_ONCE", lines_at_once)
    monkeypatch.setattr(accounts, "_READS_FOR_A_PAGE", 1)
    served = await serve(pay, store=store, tokens=TOKENS, policy=watchers)
    alice, bob, carol, boss = [await served.connect(token=name) for name in TOKENS]
    for session, amount in ((alice, 1), (bob, 2), (carol, 4)):
        await paid(session, ("USD", amount), ("EUR", amount))
    assert [row.principal for row in await alice.usage()] == ["alice"]
    assert [row.principal for row in await bob.usage()] == ["bob", "team/carol"]
    assert await total(bob) == (2, {"EUR": 6, "USD": 6})
    assert await total(boss) == (3, {"EUR": 7, "USD": 7})
    assert await total(boss, principal="bob") == (1, {"EUR": 2, "USD": 2})
    with pytest.raises(arcp.PermissionDenied, match="bob watch 'alice'"):
        await bob.usage(principal="alice")


@pytest.mark.parametrize(
    ("field", "sees_all"), [("inspect", True), ("answer", False), ("cancel", False)]
)
async def test_a_report_reads_others_lines_only_for_a_watcher(serve, monkeypatch, field, sees_all):
    asked_for, lines = [], accounts.spending.lines

    async def noting(sql, principal, *rest):
        asked_for.append(principal)
        return await lines(sql, principal, *rest)

    monkeypatch.setattr(accounts.spending, "lines", noting)
    served = await serve(pay, tokens=TOKENS, policy=arcp.Policy(**{field: "*"}))
    alice, bob, *_ = [await served.connect(token=name) for name in TOKENS]
    await paid(alice, ("USD", 1))
    await paid(bob, ("USD", 2))
    assert await total(bob) == ((2, {"USD": 3}) if sees_all else (1, {"USD": 2}))
    assert asked_for == [None if sees_all else "bob"]


async def test_a_long_report_comes_in_bounded_pages(serve):
    clock = ManualClock(NOON.timestamp())
    session = await (await serve(pay, clock=clock)).connect()
    costs = [(f"unit{number:060}", 1) for number in range(100)]
    for _ in range(15):
        await paid(session, *costs)
        clock.advance(86400)
    first = await session._exchange.call(teams.ListUsage(by=["day"]))
    assert first.next_cursor and len(first.rows) < 15
    rows = await session.usage(by="day")
    assert [(row.jobs, row.spent) for row in rows] == [(1, dict(costs))] * 15
    with pytest.raises(arcp.InvalidRequest, match="cursor"):
        await session._exchange.call(teams.ListUsage(cursor="nonsense"))


async def test_wrong_arguments_are_refused_by_name(serve):
    session = await (await serve()).connect()
    for wrong, named in [
        ({"by": ["week"]}, "by takes .* not 'week'"),
        ({"by": 5}, "by takes"),
        ({"since": "yesterday"}, "since must be a date"),
        ({"since": 5}, "since must be a date"),
        ({"until": datetime(2030, 1, 1)}, "until has no time zone"),
        ({"since": "2030-01-02", "until": "2030-01-01"}, "until, 2030-01-01, is before since"),
        ({"principal": 5}, "principal is a name"),
    ]:
        with pytest.raises(arcp.InvalidRequest, match=named):
            await session.usage(**wrong)


async def test_currencies_are_bounded_and_never_crowd_out_a_quotas(serve):
    policy = arcp.Policy(quota={"day": "credits:100"})
    served = await serve(pay, policy=policy, clock=ManualClock())
    session = await served.connect()
    for stem, counted, cause in [
        ("aaaa", 100, "the job has used 100"),
        ("bbbb", 100, "the job has used 100"),
        ("cccc", 0, "local has used 200"),
    ]:
        costs = [(f"{stem}{number}", 1) for number in range(102)]
        job = await paid(session, *costs, ("credits", 1), ("USD", 1))
        assert len((await job.info()).spent) == counted + 2
        (warning,) = await warnings(job)
        assert cause in warning
    _, spent = await total(session)
    assert (len(spent), spent["credits"], spent["USD"]) == (202, 3, 3)


async def test_spaces_around_a_unit_hide_no_cost(serve, store):
    async def sloppy(input, ctx):
        await ctx.spend(1, " usd")
        await ctx.metric("cost.search", 2, "USD\n")
        return str(ctx.budget["USD"])

    policy = arcp.Policy(quota={"day": "USD:3"})
    session = await (await serve(sloppy, store=store, policy=policy)).connect()
    assert await soon(session.invoke("sloppy", budget="USD:5")) == "2"
    assert await total(session) == (1, {"USD": 3})
    with pytest.raises(arcp.BudgetExhausted):
        await session.submit("sloppy")


async def test_a_unit_that_is_no_name_is_left_out_with_a_warning(serve, store):
    session = await (await serve(pay, store=store)).connect()
    job = await paid(session, ("", 1), ("nul\0", 1), ("x" * 65, 1), ("$", 1))
    assert "printable characters" in (await warnings(job))[0]
    assert await total(session) == (1, {"$": 1})


@pytest.mark.parametrize(("options", "spent"), [({"durable": True}, 7), ({"retries": 1}, 8)])
async def test_a_replay_counts_a_cost_as_often_as_it_logs_it(on_each_database, options, spent):
    async def agent(input, ctx):
        await ctx.spend(1)
        await ctx.step("buy", ctx.spend, 2)
        await ctx.ask("Go on?")
        await ctx.spend(4)

    site = on_each_database
    await site.start(agent, **options)
    job = await site.submit(agent)
    await question(job, "Go on?")
    await site.restart(crash=True)
    await answer(job, "Go on?", "yes")
    await soon(job.result())
    assert await in_the_log(job) == (await job.info()).spent == {"USD": spent}
    assert await total(site.session) == (1, {"USD": spent})


async def test_a_cost_with_no_budget_is_stored_before_a_retried_agent_goes_on(on_each_database):
    async def agent(input, ctx):
        await ctx.log("This lets the next event pass without a pause.")
        commits = site.node.commits
        await ctx.spend(1)
        row = await site.node.store.jobs.get(ctx.job_id)
        return [site.node.commits > commits, row.state.spent]

    site = on_each_database
    await site.start(agent, retries=1)
    assert await soon((await site.submit(agent)).result()) == [True, {"USD": "1"}]


async def test_a_commit_in_doubt_counts_once(serve, postgres_store, monkeypatch):
    served = await serve(pay, store=postgres_store, policy=arcp.Policy(quota={"day": "USD:9"}))
    session, store, doubted = await served.connect(), served.node.store, set()
    commit = store.commit

    async def land_and_fail(batch, node, number):
        left_out = await commit(batch, node, number)
        if (batch.costs or batch.new_jobs) and number not in doubted:
            doubted.add(number)
            raise InDoubt("the database failed: no answer")
        return left_out

    monkeypatch.setattr(store, "commit", land_and_fail)
    await paid(session, ("USD", 3))
    assert len(doubted) == 2
    assert await total(session) == (1, {"USD": 3})
    assert [one.spent for one in await session.quotas()] == [3]


async def test_a_cost_and_its_event_outlive_records_that_cannot_be_stored(
    serve, durable_store, monkeypatch
):
    async def spoilt(input, ctx):
        await ctx.log("This lets the next event pass without a pause.")
        await ctx.metric("cost.search", 2, "USD", dimensions={"query": "poison"})
        await ctx.receive()

    write = Batch.write

    async def refuse_poison(batch, *arguments, **options):
        duplicates = await write(batch, *arguments, **options)
        if any(b"poison" in one.records for one in batch.writes.get(AppendLog, ())):
            raise Unstorable("the store cannot hold a value: too odd")
        return duplicates

    monkeypatch.setattr(Batch, "write", refuse_poison)
    session = await (await serve(spoilt, store=durable_store)).connect()
    job = await session.submit("spoilt")
    assert "too odd" in (await failure(job)).message
    assert await in_the_log(job) == (await job.info()).spent == {"USD": 2}
    assert await total(session) == (1, {"USD": 2})


async def test_an_upgrade_counts_the_jobs_that_are_kept(serve, durable_store, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
        store = await open_store(durable_store)
    insert = (
        "INSERT INTO arcp_jobs (id, principal, agent, created_at, spec, status, state, "
        "finished_at) VALUES (?, 'local', ?, ?, ?, 'success', ?, 1)"
    )
    evening = NOON.timestamp() + 11 * 3600
    async with store.database.transaction() as sql:
        await sql.many(insert, [(f"job_{n}", f"pay@{n}", evening, b"{}", b"{}") for n in (1, 2)])
    await store.close()
    session = await (await serve(store=durable_store)).connect()
    assert await session.usage(by=["agent", "day"]) == [
        arcp.Usage(agent="pay", day=NOON.date(), jobs=2)
    ]


async def test_the_totals_match_the_logs_and_the_jobs_after_a_node_is_killed(stack, postgres_store):
    nodes = [NodeProcess("tests.teams.spending_app:runtime", postgres_store) for _ in range(3)]
    await stack.enter_async_context(running(*nodes))
    ids = []
    for node in reversed(nodes):
        async with arcp.connect(node.url) as session:
            for agent in ("plain", "retried", "durable") * 3:
                ids.append((await session.submit(agent, 20)).id)
    session = await stack.enter_async_context(arcp.connect(nodes[1].url))
    jobs = [await session.subscribe(id) for id in ids]

    async def is_under_way():
        return (await jobs[-1].info()).spent

    await until(is_under_way)
    await nodes[0].kill()
    for job in jobs[1::3] + jobs[2::3]:
        await answer(job, "Finish?", "yes")
    for job in jobs[::3]:
        with suppress(arcp.InvalidRequest):  # It has ended with its node.
            await job.cancel()
    logged = Counter()
    for job in jobs:
        with suppress(arcp.InternalError, arcp.Cancelled):
            await soon(job.result(), 60)
        info = await job.info()
        assert await in_the_log(job) == info.spent
        logged.update(info.spent)
    assert await total(session) == (len(jobs), logged)
    assert logged["USD"] >= 18 * 20 * Decimal("0.003")
