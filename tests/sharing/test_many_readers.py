"""What one principal's sessions read, together, is bounded in work and in bytes."""

import asyncio
import gc
import weakref

import pytest

import arcp
from arcp.piecewise import heap
from arcp.runtime.core import logs
from arcp.runtime.sessions import delivery, pacer
from arcp.runtime.sessions.peer import Peer
from arcp.store import histories
from tests.durable.deployment import Deployment
from tests.support.crowd import Member, dismiss, watchers
from tests.support.waiting import collect, soon, until

KIB, MIB = 1024, 1024**2
TOKENS = {"a": "alice", "b": "bob"}


async def chatty(input: list[int], ctx):
    count, size = input
    await ctx.receive()
    for number in range(count):
        await ctx.log(str(number).ljust(size))


async def alternating(count: int, ctx):
    """A session that takes no progress gets one span for each line."""
    await ctx.receive()
    for number in range(count):
        await ctx.log("x")
        await ctx.progress(number)


@pytest.fixture
def crowd():
    """A list of members, which leave before the runtime stops."""
    return []


@pytest.fixture
def serve_crowd(serve, stack, crowd):
    async def start(**settings):
        served = await serve(chatty, alternating, tokens=TOKENS, **settings)
        stack.push_async_callback(dismiss, crowd)
        return served

    return start


def note_reads(monkeypatch, node):
    """The list gets the size of what each query returns."""
    database, sizes = node.store.database, []
    rows = database.rows

    async def noting(*arguments):
        found = await rows(*arguments)
        sizes.append(sum(len(cell) for row in found for cell in row if isinstance(cell, bytes)))
        return found

    monkeypatch.setattr(database, "rows", noting)
    return sizes


def note_unsent(monkeypatch, node):
    """The list gets what all links hold together, after each write."""
    flush, totals = Peer.flush, [0]

    def noting(peer, more=()):
        flush(peer, more)
        totals.append(sum(link.unsent_bytes for link in node.links))

    monkeypatch.setattr(Peer, "flush", noting)
    return totals


@pytest.mark.parametrize("dialect", ["v1", "rfc1"])
async def test_one_turn_serves_only_so_many_watchers(serve_crowd, store, dialect, monkeypatch):
    monkeypatch.setattr(pacer, "WORK", 4 * pacer.VISIT_WORK)
    served = await serve_crowd(store=store)
    sessions = [await served.connect(token="a", dialect=dialect) for _ in range(24)]
    job = await soon(sessions[0].submit("chatty", [3, 1]))
    handles = await soon(asyncio.gather(*(one.subscribe(job.id) for one in sessions[1:])))
    flush, turns = Peer.flush, [0]

    def counting(peer, more=()):
        if more and not turns[-1]:
            asyncio.get_running_loop().call_soon(turns.append, 0)
        turns[-1] += bool(more)
        flush(peer, more)

    monkeypatch.setattr(Peer, "flush", counting)
    await soon(job.send("go"))
    for handle in handles:
        lines = [one for one in await collect(handle.events()) if type(one) is arcp.events.Log]
        assert [line.message for line in lines] == ["0", "1", "2"]
    assert max(turns) <= 12


async def stall(served, crowd, count, input):
    job = await soon((await served.connect(token="a")).submit("chatty", input))
    crowd += await soon(watchers(served.url, "a", [job.id], count, narrow=True))
    for member in crowd:
        member.transport.pause_reading()
    await soon(job.send("go"))
    return job


async def test_stalled_sessions_share_one_bound_and_miss_nothing(serve_crowd, crowd, monkeypatch):
    served = await serve_crowd(limits=arcp.Limits(unsent_size=MIB))
    totals = note_unsent(monkeypatch, served.node)
    job = await stall(served, crowd, 20, [300, 2 * KIB])
    await soon(job.result())
    await until(lambda: sum(bool(link.unsent_bytes) for link in served.node.links) == 20)
    for member in crowd:
        member.transport.resume_reading()
    await until(lambda: all(member.ends for member in crowd))
    assert all(member.events >= 300 for member in crowd)
    assert max(totals) <= MIB


async def test_a_session_that_acknowledges_gets_more_than_stalled_ones(
    serve_crowd, crowd, monkeypatch
):
    monkeypatch.setattr(pacer, "STALLED_AFTER", 60)
    served = await serve_crowd(limits=arcp.Limits(unsent_size=4 * MIB))
    node = served.node
    await stall(served, crowd, 3, [1, 900 * KIB])
    await until(lambda: sum(link.unsent_bytes for link in node.links) > 2 * MIB)
    job = await soon((await served.connect(token="a")).submit("chatty", [1000, KIB]))
    await soon(job.send("go"))
    await soon(job.result())
    crowd.append(member := await soon(Member.join(served.url, "a")))
    member.send("job.submit", {"agent": "echo"})
    await member.reply()
    await until(lambda: member.ends)
    member.send("session.ack", {"last_processed_seq": 1})
    writes = note_unsent(monkeypatch, node)
    await member.ask("job.subscribe", {"job_id": job.id, "history": True})
    await until(lambda: member.ends == 2)
    assert len(writes) < 100


async def test_stalled_links_at_the_limit_are_dropped_and_can_resume(
    serve_crowd, crowd, monkeypatch
):
    monkeypatch.setattr(pacer, "STALLED_AFTER", 0.1)
    served = await serve_crowd(limits=arcp.Limits(unsent_size=MIB))
    node = served.node
    totals = note_unsent(monkeypatch, node)
    bob = await served.connect(token="b")
    await stall(served, crowd, 8, [2, 600 * KIB])
    attached = len(crowd) + 2
    await until(lambda: node.sessions < attached)
    assert await soon(bob.invoke("echo", "x" * 600 * KIB))
    for member in crowd:
        member.transport.resume_reading()
    await until(lambda: all(member.ends or member.closed for member in crowd))
    for member in [member for member in crowd if not member.ends]:
        point = member.resume_point(member.last_seq)
        crowd.append(back := await soon(Member.join(served.url, "a", resume=point)))
        await until(lambda back=back: back.ends)
        assert member.events + back.events >= 2
    assert max(totals) <= 3 * MIB


async def test_a_long_ledger_and_its_replay_are_read_in_pages(
    serve_crowd, crowd, store, monkeypatch
):
    monkeypatch.setattr(histories, "PAGE_SIZE", 16 * KIB)
    served = await serve_crowd(store=store)
    job = await soon((await served.connect(token="a")).submit("alternating", 6000))
    (member,) = crowd[:] = await soon(watchers(served.url, "a", [job.id], 1))
    await soon(job.send("go"))
    await until(lambda: member.ends)
    await dismiss(crowd)
    sizes = note_reads(monkeypatch, served.node)
    point = member.resume_point(member.last_seq - 2000)
    crowd.append(back := await soon(Member.join(served.url, "a", resume=point)))
    await until(lambda: back.ends)
    assert (back.events, back.last_seq) == (1999, member.last_seq)
    assert sum(sizes) > 400 * KIB and max(sizes) < 160 * KIB
    assert len(sizes) < 1000  # The spans of one segment share a read.


async def test_a_ledger_goes_with_its_link_without_the_collector(serve_crowd, crowd, stack):
    served = await serve_crowd()
    crowd.append(member := await soon(Member.join(served.url, "a")))
    await member.ask("job.submit", {"agent": "echo"})
    await until(lambda: member.ends)
    gc.disable()
    stack.callback(gc.enable)
    spans = weakref.ref(served.node.links[0].delivery.ledger.spans)
    await dismiss(crowd)
    await until(lambda: spans() is None)


async def test_many_sessions_are_out_of_the_collectors_way_until_they_leave(
    serve_crowd, crowd, monkeypatch
):
    monkeypatch.setattr(logs, "_CROWD", 50)
    monkeypatch.setattr(heap, "_LONG_COLLECTION", -1)
    served = await serve_crowd()
    crowd += await soon(watchers(served.url, "a", [], 3))
    node = served.node

    def are_visited():
        links = {id(link.delivery) for link in node.links}
        return any(id(thing) in links for thing in gc.get_objects())

    gc.collect()
    assert not are_visited()
    callbacks = len(gc.callbacks)
    await dismiss(crowd)
    await until(lambda: len(gc.callbacks) < callbacks)


async def test_sessions_that_never_acknowledge_share_their_ledgers_length(serve_crowd, crowd):
    served = await serve_crowd(limits=arcp.Limits(unacknowledged_spans=100))
    job = await soon((await served.connect(token="a")).submit("alternating", 100))
    crowd += await soon(watchers(served.url, "a", [job.id], 20))
    await soon(job.send("go"))
    await until(lambda: all(member.ends for member in crowd))
    assert sum(len(link.delivery.ledger.spans) for link in served.node.links) <= 600


async def test_a_session_leaves_many_jobs_in_pieces_and_comes_back_to_all(
    serve_crowd, crowd, store, monkeypatch
):
    monkeypatch.setattr(delivery, "_LEFT_IN_A_TURN", 1)
    served = await serve_crowd(store=store)
    alice = await served.connect(token="a")
    jobs = await soon(asyncio.gather(*(alice.submit("chatty", [1, 1]) for _ in range(30))))
    (member,) = crowd[:] = await soon(watchers(served.url, "a", [job.id for job in jobs], 1))
    await soon(asyncio.gather(*(job.send("go") for job in jobs[15:]), dismiss(crowd)))
    await soon(asyncio.gather(*(job.send("go") for job in jobs[:15]), *jobs))
    await until(lambda: not served.node.open_logs)
    point = member.resume_point(member.last_seq)
    crowd.append(back := await soon(Member.join(served.url, "a", resume=point)))
    await until(lambda: member.ends + back.ends == 30)


async def test_a_job_that_wakes_reads_its_past_in_pages(store, stack, monkeypatch):
    async def value(number):
        return str(number).ljust(40 * KIB)

    async def worker(input, ctx):
        values = [await ctx.step("value", value, number) for number in range(30)]
        for text in values:
            await ctx.say(text)
        await ctx.receive()
        return [int(text) for text in values]

    deployment = Deployment(store, stack)
    await deployment.start(worker, durable=True, settings={"unload_after": 0})
    job = await deployment.submit("worker")
    await deployment.unloaded(job)
    sizes = note_reads(monkeypatch, deployment.node)
    await soon(job.send("go"))
    assert await soon(job.result()) == list(range(30))
    assert sum(sizes) > 2 * MIB and max(sizes) < 3 * histories.PAGE_SIZE
