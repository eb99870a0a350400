"""Memory under large transfers, a stalled reader, and a long run of short-lived jobs (Linux)."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

import arcp
from arcp.testing import Proxy
from benchmarks.peers.workloads import MIB, PIECE, check, usage
from benchmarks.processes import Runtime, runtime
from benchmarks.scale import STORES, connect, echoes, run, ticks

PIECES = 1024 * MIB // len(PIECE)


@contextmanager
def growth(what: str, server: Runtime) -> Iterator[None]:
    """Print how far each side's resident memory rose, at its highest."""
    for process in ("self", server.process.pid):
        Path(f"/proc/{process}/clear_refs").write_text("5")  # resets the high-water mark
    before = server.ask()["memory"], usage()["memory"]
    yield
    theirs, ours = (server.ask()["peak"] - before[0]) / MIB, (usage()["peak"] - before[1]) / MIB
    print(f"{what}: the runtime grew by {theirs:.0f} MiB, the client by {ours:.0f} MiB")


async def gibibyte() -> AsyncIterator[bytes]:
    for _ in range(PIECES):
        yield PIECE


async def digest(pieces: AsyncIterator[bytes]) -> str:
    total = hashlib.sha256()
    async for piece in pieces:
        total.update(piece)
    return total.hexdigest()


async def transfers() -> None:
    expected = await digest(gibibyte())
    for store in STORES:
        with runtime("plain", store) as server:
            async with arcp.connect(server.url, token="secret") as session:
                with growth(f"a 1 GiB streamed result, {store}", server):
                    job = await session.submit("blob", PIECES)
                    check(await digest(job.stream()) == expected, "the result")
        with runtime("plain", store) as server:
            async with arcp.connect(server.url, token="secret") as session:
                with growth(f"a 1 GiB artifact up and down, {store}", server):
                    ref = await session.put_artifact(gibibyte())
                    saved = await session.save_artifact(ref, server.file.with_name("saved"))
                check(ref.sha256 == expected and saved.stat().st_size == 1024 * MIB, "the artifact")


async def stalled() -> None:
    count = 1_000_000
    for store in STORES:
        with runtime("plain", store) as server:
            async with (
                Proxy(server.url) as proxy,
                arcp.connect(proxy.url, token="secret") as reader,
                arcp.connect(server.url, token="secret") as other,
            ):
                with growth(f"a million events behind a stalled reader, {store}", server):
                    job = await reader.submit("ticker", count)
                    proxy.stall()
                    while not [one async for one in other.jobs(status="success")]:
                        await asyncio.sleep(0.2)
                    proxy.flow()
                    await ticks(job, count)


async def churn() -> None:
    for store in STORES:
        with runtime("short ttl", store) as server:
            sessions = await connect(server.url, 1)
            print(f"jobs with a ttl of 0.5 s, {store}: the runtime's memory, and the files")
            for done in range(25_000, 250_001, 25_000):
                await echoes(sessions, 25_000)
                files = sum(file.stat().st_size for file in server.file.parent.iterdir())
                print(f"{done:9,}{server.ask()['memory'] / MIB:6.0f} MiB{files / MIB:6.0f} MiB")
            await sessions[0].close()


if __name__ == "__main__":
    run(__doc__, transfers, stalled, churn)
