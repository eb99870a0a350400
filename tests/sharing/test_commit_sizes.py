"""Everybody on a node waits for the same commit, so no principal's jobs make one large."""

import asyncio
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from arcp import threads
from arcp.runtime.agents import context
from arcp.runtime.calls import recorder
from arcp.runtime.core import journal, pacing
from arcp.runtime.jobs import job as jobs
from arcp.store import isolation, sqlite
from arcp.store.store import Store
from arcp.testing import sample_runtime
from tests.support.waiting import collect, soon, until

COMMIT, PIECE = 80_000, 20_000
VALUE = "".join(f"{number}é" for number in range(50_000))


@pytest.fixture
def sizes(monkeypatch):
    """The bytes of each commit, where one should take about `COMMIT`."""
    found, commit = [], Store.commit

    async def measured(self, batch, *arguments):
        found.append(isolation.size_of(batch))
        return await commit(self, batch, *arguments)

    monkeypatch.setattr(Store, "commit", measured)
    monkeypatch.setattr(recorder, "_PIECE", PIECE)
    for module in (journal, pacing, jobs):
        monkeypatch.setattr(module, "COMMIT_SIZE", COMMIT)
    return found


async def test_jobs_that_emit_at_once_take_turns_and_lose_nothing(serve, sizes, monkeypatch):
    monkeypatch.setattr(context, "_YIELD_EVERY", -1)  # Each event pauses, on any machine.
    together = asyncio.Barrier(30)

    async def work(input, ctx):
        await together.wait()
        for letter in "ab":
            await ctx.log(letter * PIECE)
        await together.wait()

    session = await (await serve(work)).connect()
    for job in [await session.submit("work") for _ in range(30)]:
        assert [event.message for event in await collect(job.events())] == [
            "a" * PIECE,
            "b" * PIECE,
        ]
    assert max(sizes) < 2 * COMMIT


@pytest.mark.parametrize("greets", [False, True], ids=["at its start", "after a small event"])
async def test_a_crowd_makes_few_large_events_during_one_commit(serve, sizes, monkeypatch, greets):
    monkeypatch.setattr(context, "_YIELD_EVERY", -1)
    made, commit = Counter(), Store.commit

    async def slow(*arguments):
        for _ in range(10):
            await asyncio.sleep(0)
        return await commit(*arguments)

    async def work(input, ctx):
        if greets:
            await ctx.log("begun")
        made[served.node.commits] += 1
        await ctx.log("x" * PIECE)

    monkeypatch.setattr(Store, "commit", slow)
    served = await serve(work)
    session = await served.connect()
    await soon(asyncio.gather(*(session.invoke("work") for _ in range(40))))
    assert made.total() == 40 and max(made.values()) <= 2 * COMMIT // PIECE + 1


async def test_large_results_that_are_ready_at_once_share_few_commits(serve, sizes, monkeypatch):
    together, commit = asyncio.Barrier(20), Store.commit

    async def slow(*arguments):
        for _ in range(100):
            await asyncio.sleep(0)
        return await commit(*arguments)

    async def work(input):
        await together.wait()
        return "x" * COMMIT

    monkeypatch.setattr(Store, "commit", slow)
    session = await (await serve(work)).connect()
    results = await soon(asyncio.gather(*(session.invoke("work") for _ in range(20))))
    assert results == ["x" * COMMIT] * 20
    assert max(sizes) < 4 * COMMIT


async def test_a_flood_holds_up_no_other_principals_job(serve, monkeypatch):
    monkeypatch.setattr(pacing.Floods, "commit_begins", lambda _: None)  # No flood ever ends.
    monkeypatch.setattr(pacing, "COMMIT_SIZE", PIECE // 4)
    begun = []

    async def work(size, ctx):
        begun.append(ctx.principal)
        await ctx.log("x" * size)

    served = await serve(work, tokens={"a": "alice", "b": "bob"})
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    jobs = [await alice.submit("work", PIECE) for _ in range(3)]
    await soon(bob.invoke("work", 1))
    assert begun == ["alice", "bob"]
    await soon(asyncio.gather(*(job.cancel() for job in jobs)))
    await until(lambda: served.node.all_slots_free)


@pytest.mark.parametrize(
    ("count", "value"), [(2, VALUE), (30, "x" * 18_000)], ids=["large", "many"]
)
async def test_steps_share_out_their_values_among_commits(serve, sizes, count, value):
    together = asyncio.Barrier(count)

    async def make():
        await together.wait()
        return value

    async def work(input, ctx):
        return await ctx.step("make", make) == value

    runtime = sample_runtime()
    runtime.agent(durable=True)(work)
    session = await (await serve(runtime)).connect()
    assert all(await soon(asyncio.gather(*(session.invoke("work") for _ in range(count)))))
    assert max(sizes) < 3 * COMMIT < sum(sizes)


async def test_large_inputs_that_come_at_once_get_a_commit_each(serve, sqlite_store, sizes):
    async def work(input):
        return len(input)

    runtime = sample_runtime(store=sqlite_store)
    runtime.agent(durable=True)(work)
    served, text = await serve(runtime), "x" * 1_000_000
    sessions = [await served.connect() for _ in range(4)]
    async with served.node.store.database.transaction():  # The commit under way is a slow one.
        calls = asyncio.gather(*(session.invoke("work", text) for session in sessions))
        await until(lambda: len(served.node.keys_in_use) == len(sessions))
    assert await soon(calls) == [len(text)] * len(sessions)
    assert max(sizes) < 2 * len(text)


async def test_an_input_of_several_parts_is_in_no_commit(serve, store, sizes):
    async def work(input):
        return len(input)

    session = await (await serve(work, store=store)).connect()
    assert await soon(session.invoke("work", "x" * 3_000_000)) == 3_000_000
    assert max(sizes) < COMMIT


async def test_a_slow_provisioner_holds_up_no_other_large_input(serve):
    asked, go_on, text = asyncio.Event(), asyncio.Event(), "x" * 3_000_000

    async def issue(request):
        if "model.use" in request.lease:
            asked.set()
            await go_on.wait()

    async def revoke(id):
        pass

    served = await serve(credentials=SimpleNamespace(issue=issue, revoke=revoke))
    one, other = await served.connect(), await served.connect()
    slow = asyncio.create_task(one.invoke("echo", text, lease={"model.use": ["*"]}))
    await soon(asked.wait())
    assert await soon(other.invoke("echo", text), 5) == text
    go_on.set()
    assert await soon(slow) == text


async def test_a_step_is_replayed_from_its_pieces_and_not_from_those_of_a_lost_attempt(
    serve, sqlite_store, sizes, monkeypatch
):
    runs, commit = [], Store.commit

    async def make():
        runs.append(None)
        return f"{len(runs)}{VALUE}"

    async def work(input, ctx):
        value = await ctx.step("make", make)
        if ctx.attempt == 2:
            served.node.crash_and_restart()
            await asyncio.Event().wait()
        return value == f"2{VALUE}"

    async def crash_between_pieces(self, batch, *arguments):
        if len(runs) == 1 and sum(sizes) > COMMIT and not served.node.lost:
            sizes.clear()
            served.node.crash_and_restart()
        return await commit(self, batch, *arguments)

    monkeypatch.setattr(Store, "commit", crash_between_pieces)
    runtime = sample_runtime(store=sqlite_store)
    runtime.agent(durable=True)(work)
    served = await serve(runtime)
    assert await soon((await served.connect()).invoke("work")) is True
    assert len(runs) == 2


async def test_the_loop_makes_way_for_a_commit_in_its_thread(serve, sqlite_store, monkeypatch):
    lent, waits, sync = threading.Event(), [], sqlite._Transaction._sync

    def starved_sync(transaction):
        lent.clear()
        waits.append(lent.wait(2))
        sync(transaction)

    session = await (await serve(store=sqlite_store)).connect()
    with monkeypatch.context() as patch:
        patch.setattr(sqlite._Transaction, "_sync", starved_sync)
        patch.setattr(sqlite._Transaction, "_quickness", property(lambda _: 0, lambda *_: 0), False)
        patch.setattr(threads, "time", SimpleNamespace(sleep=lambda _: lent.set()))
        await soon(session.invoke("echo"))
    assert waits and all(waits)
