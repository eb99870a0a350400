"""Hooks across crashes, deploys and the nodes of a cluster."""

import asyncio
import os

import pytest

import arcp
from arcp import events
from arcp.runtime.core.hints import Hints
from arcp.store.database import InDoubt
from arcp.store.hook_calls import HookCalls
from arcp.store.store import open_store
from arcp.testing import Harness, ManualClock, sample_runtime
from tests.cluster.fleet import NODE_TIMEOUT, Fleet
from tests.cluster.processes import NodeProcess, running
from tests.support.waiting import first, soon, until
from tests.teams.hooked import Heard, forever, owed, paid

DAY = 86400

killable = sample_runtime(node_timeout=NODE_TIMEOUT)


@killable.on("question")
@killable.on("end")
async def note(job):
    """It hangs until the test has made the file `open`."""
    is_open = os.path.exists(f"{os.environ['NOTES']}/open")
    with open(f"{os.environ['NOTES']}/calls", "a") as calls:
        calls.write(f"{'made' if is_open else 'begun'} {job.agent} {job.status}\n")
    if not is_open:
        await forever()


async def test_calls_that_a_kill_cuts_short_are_made_by_the_next_start(durable_store, tmp_path):
    def calls():
        return sorted((tmp_path / "calls").read_text().splitlines())

    (tmp_path / "calls").touch()
    app = "tests.teams.test_hooks_across_nodes:killable"
    async with running(NodeProcess(app, durable_store, env={"NOTES": str(tmp_path)})) as (node,):
        async with arcp.connect(node.url) as session:
            await soon(session.invoke("echo"))
            await session.submit("ask")
            await until(lambda: len(calls()) == 2)
        await node.kill()
        (tmp_path / "open").touch()
        await node.start()
        await until(lambda: len(calls()) == 5)
    lost_with_its_node = "made ask@1 error"
    assert calls()[2:] == [lost_with_its_node, "made ask@1 input_required", "made echo@1 success"]


async def test_nodes_share_the_calls_and_make_each_once(serve, stack, postgres_store):
    fleet, heard = Fleet(serve, stack, postgres_store), Heard()
    nodes = [await fleet.add(heard.runtime(store=postgres_store)) for _ in range(3)]
    sessions = [await node.connect() for node in nodes]
    jobs = await asyncio.gather(*(one.submit("echo") for one in sessions for _ in range(60)))
    await until(lambda: len(heard.ends) >= len(jobs))
    await paid(nodes[0])
    assert heard.ended == sorted(job.id for job in jobs)


async def test_a_call_whose_claim_got_no_answer_does_not_wait_for_that_claim_to_lapse(
    serve, postgres_store, monkeypatch
):
    heard, take = Heard(), HookCalls.take

    async def lose_the_answer(*arguments, **options):
        monkeypatch.setattr(HookCalls, "take", take)
        assert await take(*arguments, **options)
        raise InDoubt("the connection was lost")

    monkeypatch.setattr(HookCalls, "take", lose_the_answer)
    served = await serve(heard.runtime(store=postgres_store, clock=ManualClock()))
    info = await heard.end_of(await (await served.connect()).submit("echo"))
    assert info.status == "success" and HookCalls.take is take


async def test_a_node_without_the_hook_records_its_calls_from_the_moment_that_one_has_it(
    serve, stack, postgres_store, monkeypatch
):
    monkeypatch.setattr(Hints, "nodes_changed", lambda _: None)  # A hint may be lost.
    fleet, heard = Fleet(serve, stack, postgres_store), Heard()
    session = await (await fleet.worker()).connect()
    await serve(heard.on(fleet.runtime()))
    job = await session.submit("ask")
    await job.cancel()
    assert (await heard.end_of(job)).status == "cancelled"


async def test_calls_wait_while_every_node_with_the_hook_is_down(serve, stack, postgres_store):
    fleet, heard = Fleet(serve, stack, postgres_store), Heard()
    async with heard.on(fleet.runtime()).connect():
        pass
    worker = await fleet.worker()
    job = await (await worker.connect()).submit("ask", "Sure?")
    await job.answer((await first(job, events.InputRequired)).request_id, "yes")
    await soon(job.result())
    assert await owed(worker) == {"end:heard": 1, "question:heard": 1}
    await serve(heard.on(fleet.runtime()))
    await paid(worker)
    assert heard.ended == [job.id] and heard.questions[0][1].prompt == "Sure?"


@pytest.mark.parametrize("ends", ["before its commit", "during its commit"])
async def test_a_submit_that_loses_its_key_to_another_node_calls_nothing(
    serve, stack, postgres_store, monkeypatch, ends
):
    fleet, heard = Fleet(serve, stack, postgres_store), Heard()
    slow = await fleet.add(heard.runtime(forever, store=postgres_store))
    quick = await fleet.add(heard.runtime(forever, store=postgres_store))
    loser, winner = await slow.connect(), await quick.connect()
    commit, held, release = slow.node.store.commit, [], asyncio.Event()

    async def hold(batch, *rest):
        held.append(batch)
        await release.wait()
        return await commit(batch, *rest)

    monkeypatch.setattr(slow.node.store, "commit", hold)
    options = {"idempotency_key": "the same"}
    try:
        if ends == "before its commit":  # Another commit is in the way.
            opening = asyncio.create_task(slow.connect())
            await until(lambda: held)
        losing = asyncio.create_task(loser.submit("forever", **options))
        await until(lambda: slow.node.jobs and held)
        job = await soon(winner.submit("forever", **options))
        (twin,) = slow.node.jobs.values()
        twin.fail(arcp.Cancelled("as at its parent's end"))
    finally:
        release.set()
    assert (await soon(losing)).id == job.id
    if ends == "before its commit":
        await soon(opening)
    await job.cancel()
    await heard.end_of(job)
    await paid(slow)
    assert heard.ended == [job.id]


async def test_the_calls_of_a_removed_hook_wait_for_it_and_are_dropped_in_the_end(
    durable_store, caplog
):
    async def stored(read):
        if durable_store.startswith("sqlite"):  # Only one process can open the file.
            return await read(HookCalls(harness._stages()[0].node.parts.basics.store.database))
        store = await open_store(durable_store)
        try:
            return await read(HookCalls(store.database))
        finally:
            await store.close()

    async def has_forgotten():
        harness.clock.advance(600)
        return not await stored(HookCalls.last_seen)

    heard = Heard(broken=True)
    async with Harness() as harness:
        session = await harness.connect(heard.runtime(), store=durable_store)
        job = await session.submit("echo")
        await harness.advance(0)
        await harness.restart(sample_runtime())
        await harness.advance(DAY)
        await until(lambda: "no node has the end hook heard, which keeps its 1 owed" in caplog.text)
        heard.broken = False
        await harness.restart(heard.runtime())
        await harness.advance(0)
        assert heard.ended == [job.id]

        heard.broken = True
        await soon(session.invoke("echo"))
        await harness.advance(0)
        await harness.restart(sample_runtime())
        await harness.advance(3 * DAY)
        await until(has_forgotten)
        await soon(session.invoke("echo"))
        assert await stored(HookCalls.count) == {}
    assert "the end hook heard is given up with 1 owed call" in caplog.text


async def test_a_hook_that_some_node_has_is_never_taken_for_removed(serve, stack, postgres_store):
    fleet, heard, clock = Fleet(serve, stack, postgres_store), Heard(), ManualClock()
    await serve(heard.on(fleet.runtime(clock=clock)))
    worker = await fleet.worker(clock=clock)

    async def is_fresh():
        seen = await HookCalls(worker.node.store.database).last_seen()
        return seen["end:heard"] == clock.now()

    for _ in range(5):
        clock.advance(DAY)
        await until(is_fresh)
    await heard.end_of(await (await worker.connect()).submit("echo"))
