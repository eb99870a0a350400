"""`concurrency`, `rate` and a policy's `max_running` hold for the whole cluster."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

import arcp
from arcp.store.database import InDoubt
from arcp.testing import ManualClock
from tests.cluster.fleet import NODE_TIMEOUT, Fleet
from tests.sharing.turnstile import Turnstile, numbered, owners, runtime_for_all, submit_all
from tests.support.waiting import first, soon, until

DELEGATES = {"agent.delegate": ["*"]}
KINDS = ["concurrency", "max_running"]


@pytest.fixture
def gate():
    return Turnstile()


def capped(kind, cap, *agents, options=None, **settings):
    """A runtime on which `agents` are under that cap, and `echo` is under no agent's."""
    runtime = runtime_for_all(
        policy=arcp.Policy(max_running=cap if kind == "max_running" else None), **settings
    )
    own = {} if kind == "max_running" else {kind: cap}
    for agent in agents:
        runtime.agent(**own, **options or {})(agent)
    runtime.agent(name="echo")(lambda input: input)
    return runtime


async def has_no_places(served):
    return not await served.node.store.database.rows("SELECT 1 FROM arcp_places")


@pytest.mark.parametrize("kind", KINDS)
async def test_nodes_that_race_fill_a_cap_and_never_pass_it(
    serve, stack, postgres_store, gate, kind
):
    fleet = Fleet(serve, stack, postgres_store)
    nodes = [await fleet.add(capped(kind, 3, gate.hold, store=postgres_store)) for _ in range(3)]
    sessions = [await node.connect(token="alice") for node in nodes]
    submits = (submit_all(one, "hold", numbered(f"{n}-", 10)) for n, one in enumerate(sessions))
    jobs = [job for own in await asyncio.gather(*submits) for job in own]
    await gate.has_started(3)
    assert await soon((await nodes[0].connect(token="bob")).invoke("echo", 1)) == 1
    statuses = [info.status async for info in sessions[0].jobs()]
    assert (statuses.count("running"), statuses.count("pending")) == (3, 27)
    gate.open()
    await soon(asyncio.gather(*jobs))
    assert (gate.most, len(gate.started)) == (3, 30)
    await until(lambda: has_no_places(nodes[0]))


@pytest.mark.parametrize("kind", KINDS)
async def test_a_place_is_freed_by_a_cancel_a_failure_and_a_crash(serve, sqlite_store, gate, kind):
    async def work(name: str):
        assert name != "fails"
        await gate.hold(name)

    served = await serve(capped(kind, 1, work, options={"retries": 1}, store=sqlite_store))
    alice = await served.connect(token="alice")
    jobs = await submit_all(alice, "work", ["cancelled", "fails", "retried", "last"])
    await gate.has_started(1)
    await jobs[0].cancel()
    await gate.has_started(2)
    served.node.crash_and_restart()
    await gate.has_started(3)
    await gate.turn()
    assert (gate.started, gate.most) == (["cancelled", "retried", "retried", "last"], 1)


async def test_a_dead_nodes_place_goes_to_another(serve, stack, postgres_store, gate):
    fleet = Fleet(serve, stack, postgres_store)
    settings = {"store": postgres_store, "node_timeout": NODE_TIMEOUT / 2}
    doomed = await fleet.add(capped("concurrency", 1, gate.hold, **settings))
    await (await doomed.connect(token="alice")).submit("hold", "lost")
    await gate.has_started(1)
    other = await fleet.add(capped("concurrency", 1, gate.hold, **settings))
    await (await other.connect(token="alice")).submit("hold", "next")
    await fleet.crash(doomed)
    await gate.has_started(2)
    assert gate.most == 1


@pytest.mark.parametrize("concurrency", [None, 1])
async def test_a_claim_whose_answer_is_lost_leaves_no_job_and_no_place_behind(
    serve, stack, postgres_store, gate, monkeypatch, concurrency
):
    fleet = Fleet(serve, stack, postgres_store)
    worker = await fleet.add(capped("concurrency", concurrency, gate.hold, store=postgres_store))
    gateway, database, lost = await fleet.gateway(), worker.node.store.database, []
    real = database.transaction

    @asynccontextmanager
    async def transaction():
        async with real() as sql:
            yield sql
            claimed = await sql.rows("SELECT id FROM arcp_jobs WHERE node IS NOT NULL")
        if claimed and not lost:
            lost.append(claimed)
            raise InDoubt("the database failed: no answer")

    monkeypatch.setattr(database, "transaction", transaction)
    gate.open()
    assert await soon((await gateway.connect()).invoke("hold", "a")) == "a"
    assert lost
    await until(lambda: worker.node.all_slots_free)
    await until(lambda: has_no_places(worker))


async def test_versions_share_a_cap(serve, gate):
    runtime = capped("concurrency", 1, gate.hold)
    runtime.agent(version="2", concurrency=1)(gate.hold)
    alice = await (await serve(runtime)).connect(token="alice")
    jobs = [await alice.submit(f"hold@{version}", version) for version in "12"]
    await soon(alice.invoke("echo"))
    assert [(await job.info()).status for job in jobs] == ["running", "pending"]
    assert await gate.turn() == ["2"]


async def test_a_caps_places_go_round_whatever_else_takes_turns(serve, gate):
    others = Turnstile()
    runtime = capped("concurrency", 1, gate.hold, max_running=2)
    runtime.agent(name="other")(others.hold)
    served = await serve(runtime)
    alice, bob, carol = [await served.connect(token=name) for name in ("alice", "bob", "carol")]
    await submit_all(alice, "hold", numbered("a", 5))
    await gate.has_started(1)
    await submit_all(carol, "hold", numbered("c", 5))
    await submit_all(bob, "other", numbered("b", 20))
    for _ in range(4):
        await others.turn()
        count = len(gate.started)
        gate.let_out(gate.inside[0])
        await gate.has_started(count + 1)
    assert owners(gate.started) == "acaca"


@pytest.mark.parametrize("unload_after", [0, 60], ids=["unloaded", "in memory"])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_job_that_waits_does_not_count_and_needs_a_place_to_go_on(
    serve, gate, kind, unload_after
):
    async def work(name: str, ctx):
        if name == "asks":
            await ctx.ask("Go?")
        await ctx.step("hold", gate.hold, name)

    served = await serve(
        capped(kind, 1, work, options={"durable": True}, unload_after=unload_after)
    )
    alice = await served.connect(token="alice")
    asks, *_ = await submit_all(alice, "work", ["asks", "runs", "queued"])
    question = await first(asks, arcp.events.InputRequired)
    await gate.has_started(1)
    await until(lambda: unload_after or asks.id not in served.node.jobs)
    await asks.answer(question.request_id, "yes")
    await until(lambda: served.node.returning)
    assert await gate.turn(2) == ["asks", "queued"]
    assert gate.most == 1


async def by_result(child):
    await child


async def by_events(child):
    async for _ in child.events():
        pass


async def by_stream(child):
    async for _ in child.stream():
        pass


async def by_polling(child):
    while (await child.info()).status != "success":
        await asyncio.sleep(0.002)


@pytest.mark.parametrize("wait", [by_result, by_events, by_stream, by_polling])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_parent_lends_its_place_only_while_it_waits(serve, gate, kind, wait):
    async def tree(name: str, ctx):
        if len(name) < 3:
            children = [await ctx.delegate("tree", name + one, lease=DELEGATES) for one in "lr"]
            await gate.hold(f"{name} beside its children")
            for child in children:
                await wait(child)
        await gate.hold(name)

    gate.open()
    alice = await (await serve(capped(kind, 1, tree))).connect(token="alice")
    await soon(alice.invoke("tree", "t", lease=DELEGATES))
    assert (len(gate.started), gate.most) == (10, 1)


async def cancels_a_child_it_looked_at(ctx, moment):
    child = await ctx.delegate("endless")
    await child.info()
    await moment.wait()
    await child.cancel()


async def cancels_a_child_too_late(ctx, moment):
    child = await ctx.delegate("failing")
    await child.info()
    await asyncio.wait([child._settled])
    with suppress(arcp.InvalidRequest):
        await child.cancel()


async def cancels_the_rest_of_a_gather(ctx, moment):
    children = [await ctx.delegate(name) for name in ("failing", "endless")]
    with suppress(arcp.InvalidRequest):
        await asyncio.gather(*children)
    await children[1].cancel()


async def cancels_the_loser_of_a_race(ctx, moment):
    children = [await ctx.delegate(name) for name in ("failing", "endless")]
    tasks = [asyncio.create_task(child.result()) for child in children]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    tasks[0].exception()
    tasks[1].cancel()
    await children[1].cancel()


async def reads_a_stream_that_fails(ctx, moment):
    with suppress(arcp.InvalidRequest):
        await by_stream(await ctx.delegate("failing"))


async def logs_after_its_childs_end(ctx, moment):
    child = await ctx.delegate("failing")
    await child.info()
    await asyncio.wait([child._settled])
    await ctx.log("working")


async def times_a_question_out(ctx, moment):
    with suppress(TimeoutError):
        await asyncio.wait_for(ctx.ask("Go?"), 0.1)


@pytest.mark.parametrize(
    ("lend", "durable"),
    [
        (cancels_a_child_it_looked_at, False),
        (cancels_a_child_it_looked_at, True),
        (cancels_a_child_too_late, False),
        (cancels_the_rest_of_a_gather, False),
        (cancels_the_rest_of_a_gather, True),
        (cancels_the_loser_of_a_race, False),
        (reads_a_stream_that_fails, False),
        (logs_after_its_childs_end, False),
        (times_a_question_out, False),
        (times_a_question_out, True),
    ],
)
async def test_a_job_takes_its_place_back_before_it_works(serve, gate, lend, durable):
    moment = asyncio.Event()

    async def work(name: str, ctx):
        if name == "lends":
            await lend(ctx, moment)
        await gate.hold(name)

    async def failing(input):
        await moment.wait()
        raise arcp.InvalidRequest("no")

    runtime = capped("concurrency", 1, work, options={"durable": durable})
    runtime.agent(failing)
    runtime.agent(endless)
    served = await serve(runtime)
    alice = await served.connect(token="alice")
    await submit_all(alice, "work", ["lends", "borrows"], lease=DELEGATES)
    await gate.has_started(1)
    moment.set()
    await until(lambda: served.node.returning)
    await soon(alice.invoke("echo"))
    assert await gate.turn() == ["lends"]
    assert gate.most == 1


async def endless(input):
    await asyncio.Event().wait()


async def by_wait_for(child):
    await asyncio.wait_for(child.result(), 0.02)


async def by_timeout(child):
    async with asyncio.timeout(0.02):
        await child


@pytest.mark.parametrize("wait", [by_wait_for, by_timeout])
async def test_a_parent_can_time_out_the_child_that_has_its_place(serve, wait):
    async def parent(input, ctx):
        child = await ctx.delegate("endless")
        with suppress(TimeoutError):
            await wait(child)
        await child.cancel()
        return "done"

    alice = await (await serve(capped("max_running", 1, parent, endless))).connect(token="alice")
    assert await soon(alice.invoke("parent", lease=DELEGATES)) == "done"


async def test_a_plain_function_waits_for_its_children_under_a_cap(serve):
    def countdown(number: int, ctx):
        return number and 1 + ctx.delegate("countdown", number - 1, lease=DELEGATES).result()

    alice = await (await serve(capped("concurrency", 1, countdown))).connect(token="alice")
    assert await soon(alice.invoke("countdown", 3, lease=DELEGATES)) == 3


async def test_a_plain_function_reads_its_childs_events_under_a_cap(serve):
    def countdown(number: int, ctx):
        ctx.log("begun")
        return number and len([*ctx.delegate("countdown", number - 1, lease=DELEGATES).events()])

    alice = await (await serve(capped("concurrency", 1, countdown))).connect(token="alice")
    assert await soon(alice.invoke("countdown", 1, lease=DELEGATES)) == 1


async def test_an_unloaded_parent_waits_for_a_child_on_another_node(serve, stack, postgres_store):
    async def parent(input, ctx):
        return [await (await ctx.delegate("child", number)) for number in range(2)]

    async def child(number: int):
        return number

    fleet = Fleet(serve, stack, postgres_store)
    settings = {"options": {"durable": True}, "store": postgres_store, "unload_after": 0}
    await fleet.add(capped("max_running", 1, child, **settings))
    served = await fleet.add(capped("max_running", 1, parent, **settings))
    await until(lambda: "child@1" in served.node.known_agents)
    alice = await served.connect(token="alice")
    assert await soon(alice.invoke("parent", lease=DELEGATES)) == [0, 1]


async def test_no_window_holds_more_starts_than_the_rate(serve, stack, durable_store):
    clock, starts = ManualClock(), []

    async def note(input):
        starts.append(clock.now())

    fleet = Fleet(serve, stack, durable_store)
    for _ in range(2 if durable_store.startswith("postgres") else 1):
        served = await fleet.add(capped("rate", "3/min", note, store=durable_store, clock=clock))
    alice, began = await served.connect(token="alice"), clock.now()
    await soon(alice.invoke("note"))
    clock.advance(40)
    await submit_all(alice, "note", range(6))
    for seconds, count in (0, 3), (19, 3), (1, 4), (39, 4), (1, 6), (20, 7):
        clock.advance(seconds)
        await until(lambda count=count: len(starts) >= count)
        await soon(alice.invoke("echo"))
    assert [round(at - began) for at in starts] == [0, 40, 40, 60, 100, 100, 120]
    assert len(await served.node.store.database.rows("SELECT 1 FROM arcp_starts")) == 3


async def test_a_rate_outlasts_a_restart_and_does_not_count_a_wake_up(serve, sqlite_store):
    async def chat(input, ctx):
        return await ctx.receive()

    settings = {"options": {"durable": True}, "store": sqlite_store, "unload_after": 0}
    served = await serve(capped("rate", "1/h", chat, **settings))
    alice = await served.connect(token="alice")
    begun, queued = await submit_all(alice, "chat", range(2))

    await until(lambda: served.node.store.jobs.unloaded())
    served.node.crash_and_restart()
    await soon(begun.send("hello"))
    assert await soon(begun.result()) == "hello"
    assert (await queued.info()).status == "pending"


async def test_a_lane_with_capped_and_uncapped_jobs_moves(serve, gate):
    caps = iter([None, 1])
    runtime = runtime_for_all(max_running=3, policy=lambda _: arcp.Policy(max_running=next(caps)))
    runtime.agent(gate.hold)
    served = await serve(runtime)
    free, bound = await served.connect(token="alice"), await served.connect(token="alice")
    await submit_all(free, "hold", numbered("f", 4))
    await submit_all(bound, "hold", numbered("b", 2))
    for name in gate.inside:
        gate.let_out(name)
    await gate.has_started(5)
    await soon(free.submit("hold", "now"))
    assert gate.started[3:5] == ["f3", "b0"]
    assert "b1" not in gate.started


@pytest.mark.parametrize(("kind", "cap"), [("concurrency", 1), ("max_running", 1), ("rate", "1/h")])
async def test_a_queue_that_a_cap_holds_costs_no_write(
    serve, sqlite_store, gate, monkeypatch, kind, cap
):
    served = await serve(capped(kind, cap, gate.hold, store=sqlite_store))
    await submit_all(await served.connect(token="alice"), "hold", numbered("a", 5))
    await gate.has_started(1)
    await served.node.committed()
    with monkeypatch.context() as patch:
        patch.setattr(served.node.store.database, "transaction", None)
        await served.node.look_at_the_queue()
    assert gate.started == ["a0"]


async def test_a_suspect_keeps_no_slot_from_one_that_goes_before_it(
    serve, sqlite_store, gate, monkeypatch
):
    monkeypatch.setattr("arcp.runtime.upkeep.trials._SHORTEST", 0.01)

    async def node(**settings):
        runtime = runtime_for_all(store=sqlite_store, **settings)
        runtime.agent(name="hardy", retries=5)(gate.hold)
        runtime.agent(name="frail", retries=3)(gate.hold)
        return await serve(runtime)

    served = await node()
    await (await served.connect(token="alice", reconnect=False)).submit("hardy", "a")
    await (await served.connect(token="bob", reconnect=False)).submit("frail", "b")
    await gate.has_started(2)
    served.node.crash_and_restart()
    await gate.has_started(4)
    await served.node.crash()
    gate.open()
    await node(max_running=1)
    await gate.has_started(6)
