"""A slow reader only falls behind, and a flood starves nobody."""

import asyncio
import zlib

import pytest

import arcp
from tests.support.waiting import collect, soon, until

BOUND = 4 * 1024 * 1024
LINE = "x" * 10_000


async def wordy(count: int, ctx):
    for number in range(count):
        await ctx.log(f"{number} {LINE}")
    return count


def buffered(served):
    return max(one.unsent_bytes for one in served.node.links)


async def test_a_stalled_subscriber_delays_nobody_and_misses_nothing(serve, store):
    go = asyncio.Event()

    async def gated(count: int, ctx):
        await go.wait()
        return await wordy(count, ctx)

    served = await serve(gated, store=store)
    proxy = await served.proxy()
    job = await (await served.connect()).submit("gated", 3000)
    slow = await (await served.connect(proxy.url)).subscribe(job.id)
    proxy.stall()
    go.set()
    assert await soon(job.result(), 60) == 3000
    (follow,) = [one.delivery.follows[job.id] for one in served.node.links if one.follows(job.id)]
    assert follow.cursor < 3000 and not follow.log.committing and buffered(served) < BOUND
    proxy.flow()
    seen = await collect(slow.events(), 60)
    assert [int(event.message.split()[0]) for event in seen] == list(range(3000))


async def test_a_client_that_leaves_while_stalled_frees_its_reader(serve):
    served = await serve(wordy)
    proxy = await served.proxy()
    session = await served.connect(proxy.url, reconnect=False)
    await session.submit("wordy", 3000)
    proxy.stall()
    await until(lambda: not served.node.jobs and served.node.background_tasks)
    proxy.cut()
    await until(lambda: not served.node.background_tasks and not served.node.open_logs)


async def test_a_client_that_asks_and_never_reads_is_no_longer_read(serve):
    served = await serve()
    raw = await served.raw()
    raw.socket.transport.pause_reading()
    (connection,) = served.node.links

    async def pester():
        while True:
            await raw.send("session.ping", {"nonce": "n" * 100_000})
            await asyncio.sleep(0)

    pestering = asyncio.create_task(pester())
    await until(lambda: not connection.reading)
    assert buffered(served) < 20 * 1024 * 1024
    assert await (await served.connect()).invoke("echo", 1) == 1
    pestering.cancel()
    await asyncio.wait([pestering])


@pytest.mark.parametrize("flood", [("ticker", {"n": 10**9}), ("blob", {"bytes": 10**10})])
async def test_a_flood_starves_neither_its_own_session_nor_another(serve, store, flood):
    served = await serve(store=store)
    session, other = await served.connect(), await served.connect()
    job = await session.submit(*flood)
    await soon(anext(job.events()))
    for caller in (session, other):
        assert await soon(caller.invoke("echo", 1)) == 1
    await soon(job.cancel())
    assert (await job.info()).status == "cancelled"


async def test_pings_are_answered_in_the_middle_of_a_transfer(serve):
    raw = await (await serve()).raw()
    await raw.submit("blob", {"bytes": 64 * 1024 * 1024})
    await raw.expect("job.event")
    await raw.settle()
    assert not raw.of_type("job.result")


async def test_transfers_survive_cuts(serve, store):
    served = await serve(store=store)
    proxy = await served.proxy()
    session = await served.connect(proxy.url)
    data = zlib.compress(str(list(range(900_000))).encode(), 1)
    cuts = []

    def cut_sometimes(done, total):
        if done // 700_000 > len(cuts) % 3 and len(cuts) < 6:
            cuts.append(proxy.cut())

    ref = await soon(session.put_artifact(data, on_progress=cut_sometimes))
    assert cuts and await soon(session.fetch_artifact(ref)) == data
    job = await session.submit("blob", {"bytes": 5_000_000})
    size = 0
    async for piece in job.stream():
        size += len(piece)
        if size < 1_000_000:
            proxy.cut()
    assert size == 5_000_000
    assert isinstance(await job.info(), arcp.JobInfo)
