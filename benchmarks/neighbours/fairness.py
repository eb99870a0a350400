"""Fail unless a new job takes one of the next two free slots, behind another principal's queue.

The nodes are real processes: one on SQLite, and then three on a private PostgreSQL.
"""

import argparse
import asyncio
import os
import resource
import statistics
import tempfile
import time
from collections import deque
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

import arcp
from benchmarks.neighbours.load import MIB, NEIGHBOUR, TOKEN
from tests.cluster.processes import NodeProcess, run_script, running
from tests.support.postgres import Postgres

SLOTS = 2  # Each node has this many.
MOST_SLOTS_WAITED = 2
_NEW_JOBS = 30
_TIMED_TURNS = 200
_IN_A_SESSION = 5_000
_IN_FLIGHT = 500
_MEMORY_CAP = 4096 * MIB  # Each process has this much.
_TIME_CAP = 1200.0
_PATIENCE = 60.0
_LONGEST = 1_000_000

runtime = arcp.Runtime(
    tokens={TOKEN: TOKEN, NEIGHBOUR: NEIGHBOUR},
    max_running=SLOTS,
    limits=arcp.Limits(queued_jobs=2 * _LONGEST),
)


@runtime.agent
async def hold(call: tuple[int, str]) -> None:
    """Tell the benchmark whose job this is, and keep the slot until it hangs up."""
    port, principal = call
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{principal}\n".encode())
    await reader.read()
    writer.close()


class Turnstile:
    """It hears of each job that starts, and ends them one at a time."""

    port: int

    def __init__(self) -> None:
        self._starts: asyncio.Queue[str] = asyncio.Queue()
        self._inside: deque[asyncio.StreamWriter] = deque()

    async def open(self, stack: AsyncExitStack) -> None:
        server = await asyncio.start_server(self._enter, "127.0.0.1", 0)
        stack.callback(server.close)
        self.port = server.sockets[0].getsockname()[1]

    async def _enter(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        principal = (await reader.readline()).decode().strip()
        self._inside.append(writer)
        self._starts.put_nowait(principal)

    async def next_start(self) -> str:
        return await asyncio.wait_for(self._starts.get(), _PATIENCE)

    async def turn(self) -> str:
        """End the oldest job, and return whose took its slot."""
        self._inside.popleft().close()
        return await self.next_start()


class Crowd:
    """The principal with the long queue."""

    def __init__(self, url: str, gate: Turnstile, slots: int) -> None:
        self._url = url
        self._gate = gate
        self.queued = -slots

    async def fill(self, length: int) -> None:
        while self.queued < length:
            # A session remembers all its jobs, so none takes many.
            async with arcp.connect(self._url, token=TOKEN) as session:
                count = min(length - self.queued, _IN_A_SESSION)
                for first in range(0, count, _IN_FLIGHT):
                    call, wave = (self._gate.port, TOKEN), min(count - first, _IN_FLIGHT)
                    await asyncio.gather(*(session.submit("hold", call) for _ in range(wave)))
            self.queued += count

    async def turn(self) -> str:
        principal = await self._gate.turn()
        self.queued -= principal == TOKEN
        return principal


async def cost_of_a_turn(crowd: Crowd, nodes: list[NodeProcess]) -> tuple[float, float]:
    """The median seconds from a job's end to the next one's start, and the nodes' CPU for one."""

    def cpu() -> float:
        return sum(sum(psutil.Process(node.process.pid).cpu_times()[:2]) for node in nodes)

    before, waits = cpu(), []
    for _ in range(_TIMED_TURNS):
        began = time.perf_counter()
        await crowd.turn()
        waits.append(time.perf_counter() - began)
    return statistics.median(waits), (cpu() - before) / _TIMED_TURNS


async def slots_waited(crowd: Crowd, session: arcp.Session, port: int) -> int:
    """Which of the next free slots a new job takes. It gives up one past the bound."""
    await session.submit("hold", (port, NEIGHBOUR))
    for count in range(1, MOST_SLOTS_WAITED + 1):
        if await crowd.turn() == NEIGHBOUR:
            return count
    return MOST_SLOTS_WAITED + 1


async def measure(name: str, store: str, node_count: int, longest: int) -> bool:
    """Print a line for a tenth of the queue and one for all of it. Returns whether it was fair."""
    nodes = [NodeProcess(f"{__spec__.name}:runtime", store) for _ in range(node_count)]
    gate, fair = Turnstile(), True
    async with AsyncExitStack() as stack:
        await gate.open(stack)
        await stack.enter_async_context(running(*nodes))
        links = [arcp.connect(node.url, token=NEIGHBOUR) for node in nodes]
        sessions = [await stack.enter_async_context(link) for link in links]
        crowd = Crowd(nodes[0].url, gate, SLOTS * node_count)
        await crowd.fill(0)
        for _ in range(SLOTS * node_count):
            await gate.next_start()
        for length in (longest // 10, longest):
            worst = 0
            for number in range(_NEW_JOBS):
                await crowd.fill(length)
                session = sessions[number % node_count]
                worst = max(worst, await slots_waited(crowd, session, gate.port))
            wait, cpu = await cost_of_a_turn(crowd, nodes)
            fair &= worst <= MOST_SLOTS_WAITED
            print(
                f"{name:<26} {length:>8,} {worst:>11} {wait * 1e3:>9.1f} {cpu * 1e3:>8.1f}  "
                f"{'ok' if worst <= MOST_SLOTS_WAITED else 'UNFAIR'}",
                flush=True,
            )
    return fair


async def main(kinds: list[str], longest: int) -> int:
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start")
    print(f"{'':<26} {'queued':>8} {'worst slot':>11} {'turn, ms':>9} {'CPU, ms':>8}")
    fair = []
    async with asyncio.timeout(_TIME_CAP):
        if "sqlite" in kinds:
            with tempfile.TemporaryDirectory() as directory:
                store = f"sqlite:///{Path(directory, 'store.db')}"
                fair.append(await measure("One node on SQLite", store, 1, longest))
        if "postgresql" in kinds:
            with Postgres() as server:
                fair.append(await measure("Three nodes on PostgreSQL", server.url, 3, longest))
    return int(not all(fair))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/benchmark fairness", description=__doc__)
    parser.add_argument("--store", choices=("sqlite", "postgresql"))
    parser.add_argument("--queued", type=int, default=100_000, help="the queue's length")
    arguments = parser.parse_args()
    least, most = 20 * _TIMED_TURNS, _LONGEST
    if not least <= arguments.queued <= most:
        parser.error(f"--queued is from {least:,} to {most:,}")
    stores = [arguments.store] if arguments.store else ["sqlite", "postgresql"]
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    needed = ["initdb"] if "postgresql" in stores else []
    run_script(lambda: main(stores, arguments.queued), *needed)
