"""The four workloads, and the two programs that each peer is: `serve` and `drive`.

It needs only the standard library, since the official SDK runs it from a venv of its own.
"""

import asyncio
import json
import os
import random
import statistics
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Protocol

MIB = 1024 * 1024
PIECE = random.Random(0).randbytes(256 * 1024)
SIZES = {"W1": 2000, "W2": 10_000, "W3": 50_000, "W4": 64}
IN_FLIGHT = 100


class Client(Protocol):
    async def echo(self, value: Any) -> Any: ...

    async def ticks(self, count: int) -> list[str]: ...

    async def blob(self, pieces: int) -> list[bytes]: ...

    async def close(self) -> None: ...


Serve = Callable[[str], Awaitable[None]]
Connect = Callable[[str, str], Awaitable[Client]]


def check(true: bool, what: str) -> None:
    if not true:
        raise SystemExit(f"wrong output: {what}")


async def _round_trip(client: Client, number: int) -> None:
    check(await client.echo({"n": number}) == {"n": number}, "an echo")


async def one_by_one(client: Client, jobs: int) -> float:
    """W1: the median microseconds of a job."""
    times = []
    for number in range(jobs):
        start = time.perf_counter()
        await _round_trip(client, number)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


async def many_at_once(client: Client, jobs: int, in_flight: int = IN_FLIGHT) -> float:
    """W2: jobs a second."""
    numbers = iter(range(jobs))

    async def work() -> None:
        for number in numbers:
            await _round_trip(client, number)

    start = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(in_flight)))
    return jobs / (time.perf_counter() - start)


async def events(client: Client, count: int) -> float:
    """W3: events a second."""
    start = time.perf_counter()
    messages = await client.ticks(count)
    elapsed = time.perf_counter() - start
    check(messages == [f"tick {number}" for number in range(count)], "the events")
    return count / elapsed


async def stream(client: Client, mebibytes: int) -> float:
    """W4: MiB a second."""
    count = mebibytes * MIB // len(PIECE)
    start = time.perf_counter()
    pieces = await client.blob(count)
    elapsed = time.perf_counter() - start
    check(b"".join(pieces) == PIECE * count, "the streamed result")
    return mebibytes / elapsed


WORKLOADS: dict[str, Callable[[Client, int], Awaitable[float]]] = {
    "W1": one_by_one,
    "W2": many_at_once,
    "W3": events,
    "W4": stream,
}


def usage() -> dict[str, float]:
    """This process's CPU seconds, and its present and highest resident bytes (on Linux)."""
    figures = {"cpu": time.process_time()}
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if name := {"VmRSS": "memory", "VmHWM": "peak"}.get(line.partition(":")[0]):
            figures[name] = int(line.split()[1]) * 1024
    return figures


async def serve_until_told(url: str) -> None:
    """Print the URL, answer each line on stdin with `usage`, and exit when stdin ends."""
    report = sys.stdout
    print(url, flush=True)
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115 - the official SDK logs each job there

    def answer() -> None:
        for _ in sys.stdin:
            print(json.dumps(usage()), file=report, flush=True)
        os._exit(0)

    threading.Thread(target=answer, daemon=True).start()
    await asyncio.Event().wait()


async def _drive(connect: Connect, option: str, url: str) -> None:
    """Run the workload that each line on stdin names, on a session of its own."""
    report, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        name, size = line.split()
        client = await connect(option, url)
        cpu = time.process_time()
        figure = await WORKLOADS[name](client, int(size))
        cpu = time.process_time() - cpu
        await client.close()
        print(json.dumps({"figure": figure, "cpu": cpu}), file=report, flush=True)


async def play_role(serve: Serve, connect: Connect) -> None:
    """Be the program that the command line names."""
    role, option, *url = sys.argv[1:]
    await (serve(option) if role == "serve" else _drive(connect, option, *url))


def main(serve: Serve, connect: Connect) -> None:
    asyncio.run(play_role(serve, connect))
