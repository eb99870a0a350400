"""What a runtime sends becomes only so much work and memory in the client."""

import asyncio
import errno
import itertools
import tempfile
import tracemalloc
from contextlib import contextmanager, suppress

import pytest

import arcp
import arcp.sync
from arcp.client import paging, pending, spool
from arcp.wire import bodies
from tests.client.script import shorten_timeout
from tests.client.voices import V1, Rfc1, Rust, new_id
from tests.durable.deployment import Deployment
from tests.support.waiting import collect, soon, until

KIB, MIB = 1024, 1024**2


@contextmanager
def traced():
    """Gives a function for how much of what was allocated since is still there."""
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


async def turns_during(awaitable):
    task, turns = asyncio.ensure_future(soon(awaitable)), 0
    while not task.done():
        turns += 1
        await asyncio.sleep(0)
    return turns, task.result()


async def loud(input: list[int], ctx):
    count, size = input
    for number in range(count):
        await ctx.log(str(number).ljust(size))


async def lists(count: int):
    return [[]] * count


@pytest.mark.parametrize("voice", [V1, Rust])
async def test_many_handles_share_their_memory_and_their_files(open, voice, monkeypatch):
    monkeypatch.setattr(spool, "_POOL_LIMIT", 256 * KIB)
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **how: files.append(1) or make(**how))
    script, voice, session, peer = await open(voice)
    jobs = [await script.job(session, peer) for _ in range(20)]
    with traced() as kept:
        for number, job in itertools.product(range(4), jobs):
            await peer.send(voice.log(job.id, f"{job.id} {number}".ljust(64 * KIB)))
        await peer.send(*(voice.result(job.id) for job in jobs))
        await soon(asyncio.gather(*jobs))
        assert kept() < 2 * MIB and len(files) == 1
    for job in jobs:
        lines = [event.message.rstrip() for event in await collect(job.events())]
        assert lines == [f"{job.id} {number}" for number in range(4)]


async def test_an_event_does_not_keep_a_large_envelope(open):
    script, voice, session, peer = await open(V1)
    job = await script.job(session, peer)
    with traced() as kept:
        for _ in range(50):
            await peer.send(voice.log(job.id, "short") | {"padding": "x" * 100 * KIB})
        await script.settle(session, peer)
        assert kept() < 2 * MIB


@pytest.mark.parametrize("voice", [V1, Rust])
async def test_frames_of_unknown_jobs_leave_nothing(open, voice):
    script, voice, session, peer = await open(voice)
    with traced() as kept:
        for _ in range(30):
            id = new_id("job").ljust(100 * KIB, "x")
            await peer.send(voice.log(id, "x" * 100 * KIB), voice.error(id, "INTERNAL_ERROR"))
            voice._positions.clear()
        await script.settle(session, peer)
        assert kept() < 2 * MIB


async def test_a_long_backlog_is_read_over_many_turns(serve):
    job = await (await (await serve(loud)).connect()).submit("loud", [80, 100 * KIB])
    await soon(job.result())
    turns, events = await turns_during(collect(job.events()))
    assert len(events) == 80 and turns >= 6


@pytest.mark.parametrize("count", [200_000, 400_000], ids=["inline", "streamed"])
async def test_a_large_result_is_decoded_over_many_turns(serve, count):
    job = await (await (await serve(lists)).connect()).submit("lists", count)
    await collect(job.events())
    turns, value = await turns_during(job.result())
    assert len(value) == count and turns >= 8


async def test_the_turns_that_a_childs_result_takes_decide_no_race(stack):
    orders, first_was_read = [], asyncio.Event()

    async def late(input):
        await first_was_read.wait()

    async def parent(input, ctx):
        orders.append(order := [])

        async def join(child):
            await child
            order.append(child.agent.partition("@")[0])
            first_was_read.set()

        children = await ctx.delegate("lists", 200_000), await ctx.delegate("late")
        await asyncio.gather(*map(join, children))
        await ctx.receive()

    deployment = Deployment(None, stack)
    await deployment.start((parent, {"durable": True}), lists, late, settings={"unload_after": 0})
    job = await deployment.submit(parent, lease={"agent.delegate": ["*"]})
    await until(lambda: orders and len(orders[-1]) == 2)
    await deployment.unloaded(job)
    await soon(job.send("go"))
    await soon(job.result())
    assert len(orders) > 1 and orders[-1] == ["lists", "late"]


@pytest.mark.parametrize("voice", [V1, Rfc1])
async def test_a_result_that_is_too_large_fails_before_its_end(open, voice):
    script, voice, session, peer = await open(voice, max_result_size=10 * KIB)
    job = await script.job(session, peer)
    await peer.send(*(voice.chunk(job.id, index, "x" * 4 * KIB, True) for index in range(3)))
    with pytest.raises(arcp.InternalError, match="max_result_size") as refusal:
        await soon(job.result())
    assert refusal.value.job_id == job.id


@pytest.mark.parametrize(
    ("cursors", "jobs"),
    [(lambda: itertools.cycle("abcde"), 1), (lambda: map(str, itertools.count()), 0)],
    ids=["in a circle", "empty for ever"],
)
async def test_a_listing_that_leads_nowhere_ends(open, cursors, jobs, monkeypatch):
    monkeypatch.setattr(paging, "_EMPTY_IN_A_ROW", 10)
    script, voice, session, peer = await open(V1)
    summary = {"job_id": new_id("job"), "agent": "echo", "status": "running"}

    async def answer():
        for cursor in itertools.islice(cursors(), 20):
            reply = voice.reply(await peer.request())
            reply["payload"] |= {"jobs": [summary] * jobs, "next_cursor": cursor}
            await peer.send(reply)

    script.start(answer())
    with pytest.raises(arcp.InternalError, match="does not advance"):
        await collect(session.jobs())


async def test_pongs_do_not_pile_up_for_a_runtime_that_never_reads(open):
    script, voice, session, peer = await open(V1)
    job = await script.job(session, peer)
    peer.socket.transport.pause_reading()
    for _ in range(200):
        await peer.send(voice.frame("session.ping", {"nonce": "x" * 100 * KIB}))
    await peer.send(voice.result(job.id))
    await soon(job.result())
    unsent = session._exchange.link.unsent
    peer.socket.transport.abort()
    assert unsent < 4 * MIB


async def test_requests_that_were_given_up_keep_only_so_much(open, monkeypatch):
    monkeypatch.setattr(pending, "_GIVEN_UP_LIMIT", 250 * KIB)
    _, _, session, _ = await open(V1)
    shorten_timeout(session, 0.001)
    for _ in range(10):
        with suppress(arcp.RequestTimeout):
            await soon(session.submit("echo", "x" * 100 * KIB))
    inputs = [len(request.message.input) for request in session._exchange.table.unanswered()]
    assert len(inputs) == 10 and sum(inputs) < 250 * KIB


async def test_only_the_first_unreadable_frames_are_logged(open, caplog):
    script, voice, session, peer = await open(V1)
    await peer.send(*[voice.frame("session.ping", {"nonce": []})] * 100)
    await script.settle(session, peer)
    assert len(caplog.records) == 10


@pytest.mark.parametrize("fails", ["append", "read"])
async def test_a_failure_of_the_disk_names_its_job(serve, fails, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(spool._File, fails, fail)
    job = await (await (await serve(loud)).connect()).submit("loud", [4, 600 * KIB])
    with pytest.raises(arcp.InternalError, match="Input/output error") as failure:
        await soon(job.result())
        await collect(job.events())
    assert failure.value.job_id == job.id


async def test_a_blocking_reader_reads_ahead_by_bytes(serve, monkeypatch):
    served, decoded, to_event = await serve(loud), [], bodies.to_event
    monkeypatch.setattr(bodies, "to_event", lambda event: decoded.append(1) or to_event(event))

    def read_one():
        with arcp.sync.connect(served.url) as session:
            job = session.submit("loud", [12, 900 * KIB])
            job.result(timeout=20)
            events = job.events()
            next(events)
            session._portal.call(until, lambda: events._pumping is None)

    await soon(asyncio.to_thread(read_one))
    assert len(decoded) <= 3


async def test_a_blocking_timeout_does_not_count_the_reading_of_the_result(serve):
    served = await serve(lists)

    def read():
        with arcp.sync.connect(served.url) as session:
            job = session.submit("lists", 100_000)
            list(job.events())
            return job.result(timeout=0)

    assert len(await soon(asyncio.to_thread(read))) == 100_000
