"""A crowd of calls, cancels or signals goes through a few at a time."""

import asyncio
from collections import Counter

import pytest

import arcp
from arcp.runtime.calls import makers, scope
from arcp.runtime.core import commons
from arcp.runtime.jobs import orphans
from arcp.runtime.rules import lifecycle
from arcp.store import signals
from arcp.store.jobs import Jobs
from arcp.store.store import Store
from tests.durable.deployment import DELEGATES, Effects, answer, deployment, failure, waiting_for
from tests.support.waiting import soon, until

__all__ = ["deployment"]


class Turns:
    """Counts what happens in each turn of the loop."""

    def __init__(self):
        self.counts = Counter()
        self._turn = 0
        self._tick()

    def _tick(self):
        self._turn += 1
        self.next = asyncio.get_running_loop().call_soon(self._tick)

    async def count(self, value):
        self.counts[self._turn] += 1
        return value


@pytest.fixture
async def turns():
    turns = Turns()
    yield turns
    turns.next.cancel()


async def test_steps_that_never_wait_give_the_loop_up(serve, turns):
    async def steps(count, ctx):
        return len([await ctx.step("count", turns.count, number) for number in range(count)])

    session = await (await serve(steps)).connect()
    assert await soon(session.invoke("steps", 500)) == 500
    assert max(turns.counts.values()) <= makers._CALLS_IN_A_ROW


async def test_gathered_steps_begin_a_few_in_a_turn(serve, turns):
    async def waits(number):
        await turns.count(number)
        await asyncio.sleep(0)
        return number

    async def steps(count, ctx):
        return await asyncio.gather(*(ctx.step("wait", waits, number) for number in range(count)))

    session = await (await serve(steps)).connect()
    assert await soon(session.invoke("steps", 1000)) == list(range(1000))
    assert max(turns.counts.values()) <= scope.CROWD


@pytest.mark.parametrize("crash", [False, True])
async def test_a_replay_gives_each_call_of_a_crowd_its_own_outcome(deployment, monkeypatch, crash):
    monkeypatch.setattr(scope, "CROWD", 4)
    monkeypatch.setattr(commons, "CROWDED_CALLS", 2)
    ran = Effects()

    async def next_number():
        return await ran.do(len(ran))

    async def steps(input, ctx):
        before.append(await asyncio.gather(*(ctx.step("next", next_number) for _ in range(40))))
        await ctx.ask("Go on?")
        return before[-1]

    before = []
    await deployment.start(steps, durable=True)
    job = await deployment.submit(steps)
    await waiting_for(job, "answer")
    await deployment.restart(crash=crash)
    await answer(job, "Go on?", "yes")
    assert await soon(job.result()) == before[0]
    assert len(ran) == 40 and len(before) > 1


async def test_a_parents_end_cancels_a_few_children_at_once_and_the_rest_soon(serve, monkeypatch):
    monkeypatch.setattr(orphans, "AT_ONCE", 3)
    monkeypatch.setattr(orphans, "IN_A_TURN", 2)

    async def asks(input, ctx):
        await ctx.ask("Go on?")

    async def parent(count, ctx):
        await asyncio.gather(*(ctx.delegate("asks", number) for number in range(count)))
        await ctx.ask("Go on?")

    served = await serve(asks, parent)
    job = await (await served.connect()).submit("parent", 10, lease=DELEGATES)
    await waiting_for(job, "answer")
    owned = served.node.jobs[job.id]
    children = [served.node.jobs[id] for id in owned.children]
    owned.interrupt("stopped")
    assert sum(child.over for child in children) == 3
    await failure(job)
    await until(lambda: all(child.row.status == "cancelled" for child in children))


async def test_a_child_that_is_unloaded_before_its_turn_is_cancelled_too(deployment, monkeypatch):
    monkeypatch.setattr(orphans, "AT_ONCE", 0)

    async def asks(input, ctx):
        await ctx.ask("Go on?")

    async def parent(input, ctx):
        await (await ctx.delegate("asks"))

    await deployment.start(asks, parent, durable=True)
    job = await deployment.submit(parent, lease=DELEGATES)
    await waiting_for(job, "child")
    jobs = deployment.node.jobs
    (child,) = jobs[job.id].children
    jobs[job.id].fail(arcp.Cancelled("stopped"))
    jobs[child].set_aside(until=lifecycle.NEVER)

    async def is_cancelled():
        return (await deployment.node.store.jobs.get(child)).status == "cancelled"

    await until(is_cancelled)


async def test_a_parents_end_signals_its_queued_children_in_one_write(serve, store, monkeypatch):
    writes, commit = [], Store.commit

    async def counting(self, batch, *arguments):
        writes.append(sum(map(len, batch.writes.values())))
        return await commit(self, batch, *arguments)

    async def parent(count, ctx):
        children = await asyncio.gather(*(ctx.delegate("works", n) for n in range(count)))
        monkeypatch.setattr(Store, "commit", counting)
        return [child.id for child in children]

    async def works(input):
        await asyncio.Event().wait()

    runtime = arcp.Runtime(store=store)
    runtime.agent(parent)
    runtime.agent(concurrency=1)(works)
    served = await serve(runtime)
    session = await served.connect()
    await session.submit("works")  # It keeps the children in the queue, so no claim cancels them.
    ids = await soon(session.invoke("parent", 30, lease=DELEGATES))
    assert writes[0] < 15

    async def all_are_cancelled():
        return {(await served.node.store.jobs.get(id)).status for id in ids} == {"cancelled"}

    await until(all_are_cancelled)


@pytest.mark.parametrize("size", [10, 100_000], ids=["many", "large"])
async def test_signals_are_read_in_pages_of_few_bytes(serve, store, monkeypatch, size):
    monkeypatch.setattr(signals, "PAGE", 8)
    monkeypatch.setattr(signals, "PAGE_SIZE", 250_000)
    go, pages, read = asyncio.Event(), [], Jobs.open_signals

    async def works(input):
        await go.wait()

    async def listens(input, ctx):
        return (await ctx.receive()).strip()

    async def counting(*arguments):
        waiting = await served.node.store.database.rows("SELECT id FROM arcp_signals")
        if not pages and len(waiting) < len(texts):
            return []
        pages.append(await read(*arguments))
        return pages[-1]

    served = await serve(works, listens, store=store, max_running=1)
    session, texts = await served.connect(), [str(number) for number in range(10)]
    await session.submit("works")
    jobs = {text: await session.submit("listens") for text in texts}
    monkeypatch.setattr(Jobs, "open_signals", counting)
    await soon(asyncio.gather(*(job.send(text.ljust(size)) for text, job in jobs.items())))
    go.set()
    assert await soon(asyncio.gather(*jobs.values())) == texts
    assert max(map(len, pages)) == (8 if size == 10 else 2)
