"""What a principal's live jobs keep in memory is charged to it."""

import asyncio
import gc
import tracemalloc

import msgspec
import pytest

import arcp
from arcp.piecewise import heap
from arcp.runtime.calls import census
from arcp.runtime.core import holdings
from tests.durable.deployment import DELEGATES, answer, failure, waiting_for
from tests.support.waiting import soon, until

KIB, MIB = 1024, 1024**2
TOKENS = {"a": "alice", "b": "bob"}


async def asks(input, ctx):
    return await ctx.ask("Go on?")


async def listens(input, ctx):
    return len(await ctx.receive())


def asks_in_a_thread(input, ctx):
    return ctx.ask("Go on?")


async def park_until_refused(session, agent, input, most=40):
    parked = []
    with pytest.raises(arcp.InvalidRequest) as refusal:
        for _ in range(most):
            parked.append(await soon(session.submit(agent, input)))
            await waiting_for(parked[-1], "message" if agent == "listens" else "answer")
    assert refusal.value.retryable
    return parked, refusal.value.message


@pytest.mark.parametrize("limit", ["held_bytes", "stored_bytes"])
async def test_parked_inputs_count_against_a_limit_until_their_jobs_go(serve, store, limit):
    limits, input = arcp.Limits(**{limit: MIB}), "x" * 300 * KIB
    served = await serve(asks, store=store, tokens=TOKENS, limits=limits)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    parked, refusal = await park_until_refused(alice, "asks", input)
    assert len(parked) == 3
    assert f"{limit} limit of {MIB}" in refusal
    await soon(bob.submit("asks", input))
    await answer(parked[0], "Go on?", "yes")
    await soon(parked[0].result())
    if limit == "stored_bytes":
        await soon(parked[0].delete())
    await soon(alice.submit("asks", input))


@pytest.mark.parametrize(
    ("agent", "input", "fit"),
    [("asks", None, 21), ("asks", [[]] * 1000, 3), ("asks_in_a_thread", None, 2)],
    ids=["tiny", "larger once decoded", "a thread"],
)
async def test_a_job_is_charged_for_more_than_its_json(serve, agent, input, fit):
    served = await serve(asks, asks_in_a_thread, limits=arcp.Limits(held_bytes=512 * KIB))
    parked, refusal = await park_until_refused(await served.connect(), agent, input)
    assert (len(parked), "held_bytes" in refusal) == (fit, True)


@pytest.mark.parametrize(
    "value",
    [[[]] * 50_000, list(range(50_000)), [{"name": "some text", "n": 0.5}] * 20_000, "x" * MIB],
    ids=["lists", "numbers", "objects", "text"],
)
def test_an_input_is_weighed_at_about_what_it_takes(value):
    data = msgspec.json.encode(value)
    tracemalloc.start()
    try:
        decoded = msgspec.json.decode(data)
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert decoded == value
    assert 0.7 < holdings.weight(data) / taken < 2.5


async def test_a_repeat_finds_its_job_however_much_that_holds(serve):
    session = await (await serve(asks, limits=arcp.Limits(held_bytes=MIB))).connect()
    input = "x" * 600 * KIB
    job = await soon(session.submit("asks", input, idempotency_key="k"))
    assert (await soon(session.submit("asks", input, idempotency_key="k"))).id == job.id
    with pytest.raises(arcp.InvalidRequest, match="held_bytes"):
        await soon(session.submit("asks", input, idempotency_key="other"))


async def test_a_replay_finds_its_child_however_much_that_holds(deployment):
    async def parent(input, ctx):
        child = await ctx.delegate("listens", "x" * 600 * KIB)
        await child.send(await ctx.ask("What?"))
        return await child

    settings = {"limits": arcp.Limits(held_bytes=MIB), "unload_after": 0}
    await deployment.start((parent, {"durable": True}), listens, settings=settings)
    job = await deployment.submit("parent", lease=DELEGATES)
    await deployment.unloaded(job)
    await answer(job, "What?", "abc")
    assert await soon(job.result()) == 3


async def test_queued_jobs_start_only_while_their_principal_has_room(serve, store):
    go = asyncio.Event()

    async def works(input):
        await go.wait()

    limits = arcp.Limits(held_bytes=MIB)
    served = await serve(works, asks, store=store, tokens=TOKENS, limits=limits, max_running=1)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    await bob.submit("works")
    jobs = [await alice.submit("asks", "x" * 400 * KIB) for _ in range(5)]
    go.set()
    await waiting_for(jobs[2], "answer")
    for number in range(3):  # The free slot goes round the principals.
        assert await soon(bob.invoke("echo", number)) == number
    assert [(await job.info()).status for job in jobs[3:]] == ["pending"] * 2
    await soon(jobs[0].cancel())
    await waiting_for(jobs[3], "answer")


async def test_a_parent_that_holds_all_the_memory_still_gets_its_queued_child(serve):
    go, queued = asyncio.Event(), asyncio.Event()

    async def alone(input):
        await go.wait()

    async def parent(input, ctx):
        child = await ctx.delegate("alone")
        queued.set()
        await child

    runtime = arcp.Runtime(tokens=TOKENS, limits=arcp.Limits(held_bytes=MIB))
    runtime.agent(concurrency=1)(alone)
    runtime.agent(parent)
    served = await serve(runtime)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    first = await bob.submit("alone")
    await until(lambda: first.id in served.node.jobs)
    job = await alice.submit("parent", "x" * 900 * KIB, lease=DELEGATES)
    await soon(queued.wait())
    await soon(job.send("x" * 80 * KIB))
    go.set()
    await soon(job.result())


async def test_a_jobs_open_questions_are_bounded(serve):
    async def asks_many(count, ctx):
        await asyncio.gather(*(ctx.ask(f"Question {number}?") for number in range(count)))

    session = await (await serve(asks_many, limits=arcp.Limits(open_questions=3))).connect()
    await waiting_for(await session.submit("asks_many", 3), "answer")
    error = await failure(await session.submit("asks_many", 4))
    assert "open_questions limit of 3" in error.message


async def test_a_crowd_of_jobs_is_out_of_the_collectors_sight_until_it_leaves(serve, monkeypatch):
    monkeypatch.setattr(holdings, "CROWD", 2 * holdings.JOB)
    monkeypatch.setattr(heap, "_LONG_COLLECTION", -1)
    served = await serve(asks)
    session, callbacks = await served.connect(), list(gc.callbacks)
    jobs = [await session.submit("asks") for _ in range(3)]
    gc.collect()
    assert not any(one is served.node.jobs[jobs[0].id] for one in gc.get_objects())
    await soon(asyncio.gather(*(job.cancel() for job in jobs)))
    assert gc.callbacks == callbacks


async def test_a_crowds_young_objects_are_collected_though_their_number_stays(monkeypatch):
    monkeypatch.setattr(heap, "_LONG_YOUNG_COLLECTION", -1)
    held = holdings.Holdings(limit=1)
    held.change("alice", 2 * holdings.CROWD)
    young = [[]]
    for change in (1, -1) * heap._CHANGES_UNSEEN:
        held.change("alice", change)
    seen = any(one is young for one in gc.get_objects())
    held.change("alice", -2 * holdings.CROWD)
    assert not seen


async def test_an_ended_parents_handles_stay_out_of_sight_while_they_go(serve, monkeypatch):
    monkeypatch.setattr(holdings, "CROWD", 2 * holdings.JOB)
    monkeypatch.setattr(heap, "_LONG_COLLECTION", -1)

    async def parent(input, ctx):
        await asyncio.gather(*(ctx.delegate("asks", number) for number in range(3)))
        await ctx.ask("Go on?")

    served = await serve(asks, parent)
    session, callbacks = await served.connect(), list(gc.callbacks)
    job = await session.submit("parent", lease=DELEGATES)
    await waiting_for(job, "answer")
    owned = served.node.jobs[job.id]
    gc.collect()
    owned.fail(arcp.Cancelled("stopped"))
    assert not any(one is owned for one in gc.get_objects())
    await until(lambda: gc.callbacks == callbacks)


async def test_one_job_may_be_larger_than_the_limit(serve):
    session = await (await serve(limits=arcp.Limits(held_bytes=KIB))).connect()
    for _ in range(2):
        assert len(await soon(session.invoke("echo", "x" * 100 * KIB))) == 100 * KIB


async def test_unread_messages_count_but_one_that_is_waited_for_is_taken(serve):
    session = await (await serve(asks, listens, limits=arcp.Limits(held_bytes=MIB))).connect()
    deaf, listener = await session.submit("asks"), await session.submit("listens")
    await waiting_for(listener, "message")
    for _ in range(3):
        await soon(deaf.send("x" * 300 * KIB))
    with pytest.raises(arcp.InvalidRequest, match="held_bytes"):
        await soon(deaf.send("x" * 300 * KIB))
    await soon(listener.send("x" * 300 * KIB))
    assert await soon(listener.result()) == 300 * KIB


async def test_durable_jobs_stay_loaded_by_their_bytes_and_displace_their_own(serve, monkeypatch):
    monkeypatch.setattr(census, "MOST_IDLE", MIB)
    runtime = arcp.Runtime(tokens=TOKENS)
    runtime.agent(durable=True)(asks)
    served = await serve(runtime)
    alice, bob = await served.connect(token="a"), await served.connect(token="b")
    jobs = []
    for session, size in [(bob, 1), *[(alice, 400 * KIB)] * 5]:
        jobs.append(await session.submit("asks", "x" * size))
        await waiting_for(jobs[-1], "answer")
    await until(lambda: set(served.node.jobs) == {jobs[0].id, jobs[-2].id, jobs[-1].id})
