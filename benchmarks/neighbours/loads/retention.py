"""Large things that expire, what a principal makes the store keep, and a runtime at rest."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import arcp
from arcp.wire import features
from benchmarks.neighbours.load import MIB, NEIGHBOUR, TOKEN, Scene, load
from tests.support.probe import probe
from tests.support.raw import Raw

_EVERY_STORE = ("memory", "sqlite", "postgresql")


def makers(runtime: arcp.Runtime) -> None:
    @runtime.agent
    async def result(mebibytes: int) -> AsyncIterator[bytes]:
        for _ in range(mebibytes * 4):
            yield bytes(MIB // 4)

    @runtime.agent
    async def artifacts(sizes: list[int], ctx: arcp.Context) -> None:
        async def pieces(size: int) -> AsyncIterator[bytes]:
            for start in range(0, size, MIB):
                yield bytes(min(MIB, size - start))

        for size in sizes:
            await ctx.put_artifact(pieces(size))

    @runtime.agent(durable=True)
    async def steps(sizes: list[int], ctx: arcp.Context) -> None:
        for size in sizes:
            await ctx.step("make", "x".__mul__, size)

    @runtime.agent
    async def listen(_: None, ctx: arcp.Context) -> None:
        while True:
            await ctx.receive()

    @runtime.agent(concurrency=1)
    async def stay(_: None) -> None:
        await asyncio.Event().wait()

    @runtime.agent
    async def query(statement: str) -> int:
        return int((await probe(runtime).store.database.rows(statement))[0][0])

    @runtime.agent
    async def sweep(_: None) -> float:
        began = time.process_time()
        await probe(runtime).sweep()
        return time.process_time() - began


async def _query(scene: Scene, statement: str) -> int:
    """It asks as the neighbour, so that the load's principal is charged nothing for it."""
    async with arcp.connect(scene.url, token=NEIGHBOUR) as session:
        return await session.invoke("query", statement, result_type=int)


async def _is_refused(work: Awaitable[object], limit: str = "stored_bytes") -> bool:
    try:
        await work
    except arcp.InvalidRequest as error:
        assert limit in error.message and error.retryable, error
        return True
    return False


# Expiry


async def _stored(scene: Scene) -> int:
    usage = f"SELECT coalesce(sum(bytes), 0) FROM arcp_usage WHERE principal = '{TOKEN}'"
    return await _query(scene, usage)


async def _make_and_expire(scene: Scene, agent: str, input: Any) -> None:
    """Only the expiry is measured. Nobody reads its result."""
    async with scene.connect() as session:
        job = await session.submit(agent, input, ttl=2)
    live = f"SELECT count(*) FROM arcp_jobs WHERE id = '{job.id}' AND finished_at IS NULL"
    while await _query(scene, live):
        await asyncio.sleep(0.2)
    scene.begin()
    began, stored = time.monotonic(), await _stored(scene)
    while await _stored(scene) > 10_000:
        await asyncio.sleep(0.2)
    scene.notes.append(f"{stored / MIB:.0f} MiB had gone after {time.monotonic() - began:.0f} s")


@load(agents=makers, resume_window=1)
async def huge_result_expires(scene: Scene) -> None:
    """A result of 2 GiB expires."""
    await _make_and_expire(scene, "result", 2048)


@load(agents=makers, stores=_EVERY_STORE, resume_window=1)
async def large_result_expires(scene: Scene) -> None:
    """A result of 300 MiB expires."""
    await _make_and_expire(scene, "result", 300)


@load(agents=makers, stores=_EVERY_STORE, resume_window=1)
async def artifacts_expire(scene: Scene) -> None:
    """An artifact of 300 MiB expires, with 300 small ones."""
    await _make_and_expire(scene, "artifacts", [300 * MIB] + [100] * 300)


@load(agents=makers, stores=_EVERY_STORE, resume_window=1)
async def steps_expire(scene: Scene) -> None:
    """A job expires that has 100 steps of 2 MiB and 500 small ones."""
    await _make_and_expire(scene, "steps", [2 * MIB] * 100 + [1] * 500)


@load(agents=makers, stores=_EVERY_STORE, resume_window=1)
async def huge_step_expires(scene: Scene) -> None:
    """A job expires that has one step of 256 MiB, which is one row."""
    await _make_and_expire(scene, "steps", [256 * MIB])


# Charges


@load(stores=_EVERY_STORE, limits=arcp.Limits(stored_bytes=8 * MIB))
async def large_leases(scene: Scene) -> None:
    """100 jobs with leases of 240 KB, against a `stored_bytes` of 8 MiB."""
    lease = {"tool.call": [f"{number:04}" + "x" * 3996 for number in range(60)]}
    async with scene.connect() as session:
        refused = [await _is_refused(session.invoke("echo", 1, lease=lease)) for _ in range(100)]
    scene.accepted = refused.count(False) * 240_000
    assert 0 < scene.accepted <= 8 * MIB


@load(agents=makers, stores=_EVERY_STORE, limits=arcp.Limits(stored_bytes=8 * MIB))
async def endless_messages(scene: Scene) -> None:
    """200 messages of 256 KiB to a job that takes each, against a `stored_bytes` of 8 MiB."""
    async with scene.connect() as session:
        job = await session.submit("listen")
        refused = [await _is_refused(job.send("x" * (MIB // 4))) for _ in range(200)]
    scene.accepted = refused.count(False) * MIB // 4
    assert 0 < scene.accepted <= 8 * MIB


@load(agents=makers, limits=arcp.Limits(queued_jobs=30_000))
async def refused_at_a_full_queue(scene: Scene) -> None:
    """With 30,000 jobs queued, 300 sessions at once are each refused ten more."""
    async with scene.connect() as session:
        while not any(
            await asyncio.gather(
                *(_is_refused(session.submit("stay"), "queued_jobs") for _ in range(1000))
            )
        ):
            pass

        async def be_refused(raw: Raw) -> None:
            for _ in range(10):
                assert "queued_jobs" in (await raw.submit("stay"))["payload"]["message"]
            await raw.close()

        links = [await Raw.open(scene.url) for _ in range(300)]
        for raw in links:
            await raw.hello(TOKEN)
        scene.begin()
        await asyncio.gather(*map(be_refused, links))


@load(stores=_EVERY_STORE, limits=arcp.Limits(tombstones=500))
async def many_tombstones(scene: Scene) -> None:
    """10,000 keyed jobs expire, past a `tombstones` of 500. The neighbour's key is remembered."""

    async def is_remembered(session: arcp.Session, key: str) -> bool:
        try:
            await session.submit("echo", "other", idempotency_key=key)
        except arcp.DuplicateKey:
            return True
        return False

    async with arcp.connect(scene.url, token=NEIGHBOUR) as other, scene.connect() as session:
        await other.invoke("echo", 1, idempotency_key="once", ttl=0)
        for start in range(0, 10_000, 250):
            keys = map(str, range(start, start + 250))
            await asyncio.gather(*(session.invoke("echo", idempotency_key=k, ttl=0) for k in keys))
        while await is_remembered(session, "9000"):
            await asyncio.sleep(0.2)
        assert await is_remembered(other, "once")


# At rest


@load(agents=makers, stores=_EVERY_STORE, resume_window=600)
async def held_by_a_departed_session(scene: Scene) -> None:
    """A session leaves without acknowledging 20,000 expired jobs, which are then filed once."""
    raw = await Raw.open(scene.url)
    await raw.hello(TOKEN, features.ALL)
    for _ in range(40):
        for _ in range(500):
            await raw.send("job.submit", {"agent": "echo", "input": 1, "ttl_sec": 0})
        for _ in range(500):
            await raw.expect("job.result")
    scene.accepted = 20_000 * len(json.dumps(raw.frames[-1]))
    await raw.close()
    unfiled = f"SELECT count(*) FROM arcp_jobs WHERE principal = '{TOKEN}' AND held_by IS NULL"
    while await _query(scene, unfiled):
        await asyncio.sleep(0.2)
    held = "SELECT count(*) FROM arcp_jobs WHERE held_by IS NOT NULL"
    assert await _query(scene, held) == 20_000
    async with scene.connect() as session:
        least = min([await session.invoke("sweep", result_type=float) for _ in range(20)])
    scene.notes.append(f"a sweep, of which there is one a second, then takes {least * 1e3:.1f} ms")
    assert least < 0.02
