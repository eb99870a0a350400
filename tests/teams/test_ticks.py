"""Schedules on running nodes."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

import arcp
from arcp.runtime.service.ticks import Ticks
from arcp.store import schedules as stored
from arcp.store.database import InDoubt, StoreError
from arcp.store.store import Store
from arcp.testing import Harness, ManualClock, SyncHarness
from tests.cluster.processes import NodeProcess, running
from tests.support.waiting import collect, soon, until
from tests.teams import ticking
from tests.teams.ticking import at, report

site, lasting, cluster, alone = ticking.site, ticking.lasting, ticking.cluster, ticking.alone


async def test_a_tick_is_a_submit_as_its_principal(site):
    options = {"input": {"n": 1}, "budget": "USD:9", "labels": {"team": "ops"}}
    one = await site.start(settings={"policy": arcp.Policy(budget="USD:2")}, **options)
    await site.move_to("01-01T08:59:59", one)
    assert await one.ticks() == []
    await site.move_to("01-01T09:00", one)
    (job,) = await collect(one.session.jobs())
    assert job.labels == {"team": "ops", "schedule": "hourly", "tick": "2030-01-01T09:00:00Z"}
    assert (job.principal, job.budget) == ("ann", {"USD": 2})
    assert await soon((await one.session.subscribe(job.id)).result()) == {"n": 1}
    assert await one.schedule() == arcp.ScheduleInfo(
        name="hourly",
        agent="report",
        principal="ann",
        cron="0 * * * *",
        timezone="UTC",
        overlap="skip",
        next_at=datetime(2030, 1, 1, 10, tzinfo=UTC),
        last_at=datetime(2030, 1, 1, 9, tzinfo=UTC),
        last_job_id=job.id,
        last_job_status="success",
    )


@pytest.mark.parametrize("overlap", ["skip", "allow"])
async def test_overlap(site, overlap):
    gate = asyncio.Event()

    async def slow(input):
        await gate.wait()

    async def tick(hour):
        await site.move_to(f"01-01T{hour:02}:00")
        await until(lambda: one.node.service.ticker.next_due() > site.clock.now())

    one = await site.start(agent=slow, overlap=overlap)
    await tick(9)
    first = (await one.schedule()).last_job_id
    await tick(10)
    problem = (await one.schedule()).last_problem
    assert problem is None if overlap == "allow" else first in problem
    gate.set()
    await one.rested()
    await tick(11)
    assert len(await one.ticks()) == {"skip": 2, "allow": 3}[overlap]
    assert (await one.schedule()).last_problem is None


async def test_a_refusal_is_shown_and_only_a_passing_one_is_tried_again(site, caplog):
    trouble = []

    def policy(principal):
        if trouble:
            raise trouble[0]
        return arcp.Policy()

    one = await site.start(settings={"policy": policy})
    trouble.append(arcp.PermissionDenied("ann has\0left"))
    await site.move_to("01-01T09:00", one)
    assert (await one.schedule()).last_problem == "PERMISSION_DENIED: ann has left"
    assert "hourly has no job for 2030-01-01T09:00:00Z: PERMISSION_DENIED" in caplog.text
    trouble.clear()
    await site.move_to("01-01T09:30", one)
    trouble.append(arcp.Unavailable("the directory is down"))
    await site.move_to("01-01T10:00", one)
    assert "the directory is down" in (await one.schedule()).last_problem
    trouble.clear()
    await site.move_to("01-01T10:01", one)
    assert await one.ticks() == ["01-01T10:00"]
    assert (await one.schedule()).last_problem is None


async def test_a_spent_quota_refuses_ticks_until_the_next_day(site):
    async def costly(input, ctx):
        await ctx.spend(5)

    one = await site.start(agent=costly, settings={"policy": arcp.Policy(quota={"day": "USD:5"})})
    for time in "01-01T09:00", "01-01T10:00":
        await site.move_to(time, one)
    assert (await one.schedule()).last_problem.startswith("BUDGET_EXHAUSTED")
    await site.move_to("01-02T00:00", one)
    assert await one.ticks() == ["01-01T09:00", "01-02T00:00"]


async def test_a_last_job_s_status_shows_until_it_expires(site):
    async def fails(input):
        raise ValueError("again")

    one = await site.start(agent=fails, ttl=60)
    assert (await one.schedule()).last_job_status is None
    await site.move_to("01-01T09:00", one)
    failed = await one.schedule()
    assert failed.last_job_status == "error"
    await site.move_to("01-01T09:01", one)
    later = await one.schedule()
    assert (later.last_job_id, later.last_job_status) == (failed.last_job_id, None)


async def test_a_new_owner_is_not_told_how_the_former_one_s_job_ended(lasting):
    one = await lasting.start(principal="bob")
    await lasting.move_to("01-01T09:00", one)
    await one.stop()
    info = await (await lasting.start()).schedule()
    assert info.last_job_id and info.last_job_status is None


async def test_who_sees_a_schedule(alone):
    policies = {"ann": arcp.Policy(), "ops": arcp.Policy(watch="a*"), "bob": arcp.Policy(watch="c")}
    one = await alone.start(settings={"policy": lambda who: policies[who.name]})
    for name, count in {"ann": 1, "ops": 1, "bob": 0}.items():
        assert len(await (await alone.join(one.runtime, name)).session.schedules()) == count


async def test_a_clock_that_is_set_back_repeats_no_tick(site):
    one = await site.start(settings={"ttl": 0})
    await site.move_to("01-01T09:00", one)
    await one.node.sweep()
    site.clock._now -= 7200
    for course in one.node.service.ticker._courses.values():
        course.alarm.ring()  # It would notice within seconds.
    await until(lambda: one.node.service.ticker.next_due() == at("2030-01-01T08:00Z"))
    assert (await one.schedule()).next_at.hour == 10
    for time, jobs in ("08:00", 1), ("09:00", 1), ("10:00", 2):
        await site.move_to(f"01-01T{time}", one)
        assert one.node.stats.accepted == jobs


# Starting


@dataclass
class Order:
    count: int


async def typed(order: Order):
    return order.count


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agent": None}, "no agent named 'report'"),
        ({"agent": typed, "input": {"count": "x"}}, "count"),
        ({"agent": typed}, "its input is missing, and report needs one"),
        ({"settings": {"policy": arcp.Policy(agents="other")}}, "does not let ann run report"),
        ({"settings": {"policy": lambda who: None}}, "no policy admits ann"),
        ({"settings": {"limits": arcp.Limits(input_size=9)}, "input": "x" * 9}, "input_size"),
    ],
)
async def test_a_schedule_that_cannot_run_stops_the_start(alone, options, cause):
    with pytest.raises(arcp.InvalidRequest, match=f"the schedule 'hourly' is refused: .*{cause}"):
        await alone.start(**options)


async def test_a_lost_node_is_replaced_though_the_policy_now_forbids_a_schedule(lasting):
    agents = ["report"]
    one = await lasting.start(settings={"policy": lambda who: arcp.Policy(agents=agents)})
    agents.clear()
    one.node.crash_and_restart()
    await until(lambda: one.runtime._host.ready)


async def test_a_running_runtime_takes_no_schedule(alone):
    runtime = alone.runtime()
    async with Harness() as harness:
        for session in harness.connect(runtime), alone.join(runtime):
            await session
            with pytest.raises(arcp.InvalidRequest, match="before it starts"):
                runtime.schedule("late", "report", cron="@daily", principal="ann")
            await harness.close()


# Downtime and change


async def test_downtime_is_made_up_for_by_one_job_even_after_a_script(lasting):
    await (await lasting.start()).stop()
    await lasting.move_to("01-03T11:20")
    script = await lasting.start(None)
    assert await script.session.schedules() == []
    await script.stop()
    for _ in range(2):
        one = await lasting.start()
        await one.rested()
        assert await one.ticks() == ["01-03T11:00"]
        await one.stop()


@pytest.mark.parametrize("change", [{"cron": "5 * * * *"}, {"input": 2}])
async def test_a_changed_schedule_makes_up_for_nothing(lasting, change):
    await (await lasting.start()).stop()
    await lasting.move_to("01-03T11:20")
    one = await lasting.start(**change)
    await one.rested()
    assert await one.ticks() == []
    await lasting.move_to("01-03T12:10", one)
    assert len(await one.ticks()) == 1


def test_the_stored_fingerprint_has_each_part_of_a_definition():
    def fingerprint(agent="report", **changes):
        runtime = arcp.Runtime()
        usual = {"cron": "0 * * * *", "principal": "ann", "budget": "USD:2"}
        runtime.schedule("hourly", agent, {"a": 1}, **usual | changes)
        (schedule,) = runtime._host.schedules
        return schedule.fingerprint()

    assert fingerprint() == "1518b6d092cea849"  # With another, an upgrade would lose missed ticks.
    changes = {
        "agent": "other",
        "cron": "5 * * * *",
        "timezone": "Europe/Berlin",
        "principal": "bob",
        "overlap": "allow",
        "budget": "USD:3",
    }
    for name, value in changes.items():
        assert fingerprint(**{name: value}) != fingerprint(), name


# Faults


@pytest.mark.parametrize("landed", [False, True])
async def test_a_crash_at_the_commit_of_a_ticks_job(lasting, monkeypatch, landed):
    commit, reached = Store.commit, asyncio.Event()

    async def hang(store, batch, node, number):
        if not batch.new_jobs or reached.is_set():
            return await commit(store, batch, node, number)
        if landed:
            await commit(store, batch, node, number)
        reached.set()
        return await asyncio.Future()

    monkeypatch.setattr(Store, "commit", hang)
    first = await lasting.start(overlap="allow")
    await lasting.move_to("01-01T09:00")
    await soon(reached.wait())
    await lasting.crash(first)
    await lasting.declare_dead(first)
    second = await lasting.start(overlap="allow")
    await second.rested()
    assert await second.ticks() == ["01-01T09:00"]


@pytest.mark.parametrize("number", [1, 2])
@pytest.mark.parametrize("fault", ["refused", "in doubt", "in doubt and landed"])
async def test_a_failure_of_each_transaction_of_a_tick(cluster, monkeypatch, number, fault):
    one = await cluster.start(overlap="allow")
    database, count = one.node.store.database, 0
    transaction = database.transaction

    @asynccontextmanager
    async def failing():
        nonlocal count
        async with transaction() as sql:
            before = await sql.rows("SELECT version FROM arcp_schedules")
            yield sql
            changes_it = before != await sql.rows("SELECT version FROM arcp_schedules")
            count += changes_it
            fails = changes_it and count == number
            if fails and "landed" not in fault:
                raise (StoreError if fault == "refused" else InDoubt)("the link broke")
        if fails:
            raise InDoubt("the link broke")

    await one.node.committed()
    monkeypatch.setattr(database, "transaction", failing)
    await cluster.move_to("01-01T09:00")
    await until(lambda: one.node.service.ticker.next_due() == at("2030-01-01T10:00Z"))
    assert count >= 2
    assert await one.ticks() == ["01-01T09:00"]
    assert (await one.schedule()).last_problem is None


async def test_nodes_that_differ_fire_each_tick_once(cluster):
    settings = {"policy": arcp.Policy(watch="*")}
    nodes = [
        await cluster.start(settings=settings, overlap="allow", **change)
        for change in ({}, {"principal": "bob"}, {"cron": "0,30 * * * *", "input": 3})
    ]
    front = await cluster.start(None, agent=None, settings=settings)
    expected = [f"01-01T{hour:02}:{minute}" for hour in range(9, 14) for minute in ("00", "30")]
    for time in expected:
        await cluster.move_to(time, *nodes)
    assert await front.ticks() == expected
    assert (await front.schedule()).cron == "0,30 * * * *"
    await nodes.pop().stop()
    assert (await front.schedule()).cron == "0 * * * *"


async def test_a_node_whose_read_is_out_of_date_does_not_get_the_tick(cluster, monkeypatch):
    replace, reached, go_on = stored.replace, asyncio.Event(), asyncio.Event()

    async def slow_at_first(*arguments):
        if not reached.is_set():
            reached.set()
            await go_on.wait()
        return await replace(*arguments)

    monkeypatch.setattr(stored, "replace", slow_at_first)
    slow = await cluster.start(overlap="allow")
    await cluster.move_to("01-01T09:00")
    await soon(reached.wait())
    await until((await cluster.start(overlap="allow")).ticks)
    go_on.set()
    await until(lambda: slow.node.service.ticker.next_due() == at("2030-01-01T10:00Z"))
    assert await slow.ticks() == ["01-01T09:00"]


async def test_a_tick_waits_for_its_node_until_that_is_taken_for_dead(cluster, monkeypatch):
    submit, reached, wake = Ticks._submit, asyncio.Event(), asyncio.Event()

    async def paused(*arguments):
        if not reached.is_set():
            reached.set()
            await wake.wait()
        return await submit(*arguments)

    monkeypatch.setattr(Ticks, "_submit", paused)
    first = await cluster.start(overlap="allow")
    await cluster.move_to("01-01T09:00")
    await soon(reached.wait())
    second = await cluster.start(overlap="allow")
    await second.rested()
    assert await second.ticks() == []
    await cluster.declare_dead(first)
    wake.set()
    await until(second.ticks)
    await until(lambda: first.node.lost)
    assert await second.ticks() == ["01-01T09:00"]


async def test_a_front_node_ticks_for_a_worker_that_joins_later(cluster):
    front = await cluster.start(agent=None)
    await cluster.move_to("01-01T09:00", front)
    assert "no agent named 'report'" in (await front.schedule()).last_problem
    worker = await cluster.start(None)
    await until(lambda: worker.node.stats.ended["report@1", "success"])
    assert await front.ticks() == ["01-01T09:00"]


async def test_a_draining_node_leaves_its_ticks_to_the_next(lasting):
    first = await lasting.start()
    await first.runtime.drain(0)
    await lasting.move_to("01-01T09:00", first)
    assert (await first.schedule()).last_at is None
    await first.stop()
    assert await until((await lasting.start()).ticks) == ["01-01T09:00"]


every_second = arcp.Runtime()
every_second.agent(report)
every_second.schedule("often", "report", cron="* * * * * *", principal="local", overlap="allow")


async def test_a_killed_process_repeats_no_tick(sqlite_store):
    async def ticks_beyond(count):
        async with arcp.connect(node.url) as session:

            async def more():
                found = [job.labels["tick"] for job in await collect(session.jobs())]
                return len(found) > count and found

            return await until(more)

    node = NodeProcess(f"{__name__}:every_second", sqlite_store)
    async with running(node):
        before = await ticks_beyond(0)
        await node.kill()
        await node.start()
        after = await ticks_beyond(len(before) + 1)
    assert len(set(after)) == len(after)


@pytest.mark.parametrize("has_lifespan", [False, True])
async def test_schedules_in_a_sub_app_are_warned_of(alone, caplog, has_lifespan):
    runtime = alone.runtime()
    runtime.schedule("hourly", "report", cron="@hourly", principal="ann")
    app, inner = Starlette(), Starlette()
    runtime.mount(app if has_lifespan else inner)
    app.mount("/inner", inner)

    def visit():
        with TestClient(app, base_url="http://localhost") as client:
            return client.get("/arcp/healthz" if has_lifespan else "/inner/arcp/healthz")

    assert (await soon(asyncio.to_thread(visit))).status_code == 200
    assert ("call runtime.mount on the outermost app" in caplog.text) != has_lifespan


# The harness


def test_a_harness_starts_at_a_date_and_leaves_a_later_clock_alone(arcp_harness):
    start = datetime(2030, 3, 30, tzinfo=UTC)
    session = arcp_harness.connect(report, clock=ManualClock(start))
    job = session.submit("report", delay=60)
    arcp_harness.advance(60)
    assert job.info().started_at == start.replace(minute=1)
    arcp_harness.connect(typed, clock=(own := ManualClock(start)))
    arcp_harness.advance(60)
    assert own.now() == start.timestamp()
    with pytest.raises(arcp.InvalidRequest, match="no time zone"):
        ManualClock("2030-03-30")


def test_the_harness_stops_at_each_tick_and_waits_for_its_job():
    runtime = arcp.Runtime(ttl=1e9)

    @runtime.agent
    def in_a_thread(input):
        return sum(range(1_000_000))  # This outlasts a few turns of the loop.

    runtime.schedule("daily", "in_a_thread", cron="@daily", principal="local")
    with SyncHarness() as harness:
        session = harness.connect(runtime)
        harness.advance(2 * 86400)
        harness.restart(crash=True)
        harness.advance(86400)
        assert [job.status for job in session.jobs()] == ["success"] * 3
        assert [one.name for one in session.schedules()] == ["daily"]


async def test_the_harness_takes_a_schedule_through_a_clock_change():
    runtime = arcp.Runtime(ttl=1e9)
    runtime.agent(report)
    runtime.schedule("n", "report", cron="30 2 * * *", timezone="Europe/Berlin", principal="local")
    async with Harness() as harness:
        session = await harness.connect(runtime, clock=ManualClock("2030-10-26T00:00Z"))
        await harness.advance(3 * 86400)
        ticks = [job.labels["tick"][8:16] for job in await collect(session.jobs())]
    assert ticks == ["28T01:30", "27T00:30", "26T00:30"]
