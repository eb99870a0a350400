"""Measure nodes on a private, fully synced PostgreSQL, and print the table of docs/cluster.md."""

import argparse
import asyncio
import os
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import arcp
from benchmarks import cluster_store
from tests.cluster.processes import NodeProcess, run_script, running
from tests.support.postgres import Postgres

WORKER, GATEWAY = "benchmarks.cluster_app:runtime", "benchmarks.cluster_app:gateway"
SESSIONS = 3
IN_FLIGHT = 100  # for each session
RUNS = 3


def show(what: str, figure: str) -> None:
    print(f"| {what} | {figure} |", flush=True)


@asynccontextmanager
async def cluster(
    server: Postgres, *apps: str
) -> AsyncIterator[tuple[list[arcp.Session], list[NodeProcess]]]:
    """The sessions go to the gateway if there is one, and else to each node in turn."""
    store = server.new_store()
    nodes = [NodeProcess(app, store) for app in apps]
    entries = nodes[-1:] if GATEWAY in apps else nodes
    async with AsyncExitStack() as stack:
        for node in nodes:
            await stack.enter_async_context(running(node))
        urls = [entries[n % len(entries)].url for n in range(SESSIONS)]
        yield [await stack.enter_async_context(arcp.connect(url)) for url in urls], nodes


def database_totals(server: Postgres) -> tuple[int, int, float]:
    """Its statements, commits and processor seconds so far."""
    sums = "sum(calls), sum(calls) FILTER (WHERE query = 'COMMIT')"
    statements, commits = server.sql(f"SELECT {sums} FROM pg_stat_statements").split("|")
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    ticks = 0
    for pid in (server.pid, *children):
        with suppress(FileNotFoundError, ProcessLookupError):  # then its parent has counted it
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return int(statements), int(commits), ticks / os.sysconf("SC_CLK_TCK")


async def jobs_per_second(sessions: list[arcp.Session], jobs: int, in_flight: int) -> float:
    numbers = iter(range(jobs))

    async def call(session: arcp.Session) -> None:
        for number in numbers:
            assert await session.invoke("echo", number) == number

    began = time.perf_counter()
    await asyncio.gather(*(call(session) for session in sessions for _ in range(in_flight)))
    return jobs / (time.perf_counter() - began)


async def events_per_second(sessions: list[arcp.Session], events: int) -> float:
    each = events // len(sessions)

    async def read(session: arcp.Session) -> None:
        job = await session.submit("ticker", {"n": each})
        assert sum([1 async for _ in job.events()]) == each

    began = time.perf_counter()
    await asyncio.gather(*map(read, sessions))
    return each * len(sessions) / (time.perf_counter() - began)


async def measure_jobs(
    server: Postgres, name: str, sessions: list[arcp.Session], jobs: int, in_flight: int
) -> None:
    await jobs_per_second(sessions, jobs // 5, in_flight)
    before = database_totals(server)
    rates = [await jobs_per_second(sessions, jobs, in_flight) for _ in range(RUNS)]
    statements, commits, seconds = (
        (end - start) / (RUNS * jobs)
        for start, end in zip(before, database_totals(server), strict=True)
    )
    show(f"Jobs/s, {name}", f"{statistics.median(rates):,.0f}")
    show(
        f"Database work for each job, {name}",
        f"{statements:.1f} statements, {commits:.2g} commits, {seconds * 1e3:.2f} ms of CPU: "
        f"{1 / seconds:,.0f} jobs/s for each core",
    )


async def throughput(server: Postgres, scale: float) -> None:
    jobs, events = int(10_000 * scale), int(300_000 * scale)
    for name, apps in (
        ("one node", [WORKER]),
        ("three nodes", [WORKER] * 3),
        ("a gateway and two workers", [WORKER, WORKER, GATEWAY]),
    ):
        async with cluster(server, *apps) as (sessions, _):
            if len(apps) == 1:
                await measure_jobs(server, "one at a time", sessions[:1], jobs // 10, 1)
            await measure_jobs(server, name, sessions, jobs, IN_FLIGHT)
            rates = [await events_per_second(sessions, events) for _ in range(RUNS)]
            show(f"Events/s, {name}", f"{statistics.median(rates):,.0f}")


async def across_nodes(server: Postgres, scale: float) -> None:
    async with cluster(server, WORKER, GATEWAY) as ([session, *_], [worker, _]):
        job = await session.submit("stopwatch", max(int(1000 * scale), 10))
        delays = [
            time.monotonic() - float(event.message)
            async for event in job.events()
            if isinstance(event, arcp.events.Log)
        ]
        ranks = statistics.quantiles(delays, n=100)
        figure = f"median {ranks[49] * 1e3:.1f} ms, 99th percentile {ranks[98] * 1e3:.1f} ms"
        show("Delay of an event, from its agent to a caller on another node", figure)

        job = await session.submit("stopwatch", 10**6)
        await anext(job.events())
        began = time.perf_counter()
        await worker.kill()
        with suppress(arcp.InternalError):
            await job.result()
        show(
            "From a node's `kill -9` to its caller's error", f"{time.perf_counter() - began:.1f} s"
        )


async def large_store(server: Postgres, scale: float) -> None:
    sizes = 1000, max(int(1_000_000 * scale), 1000)
    for name, (small, large) in (await cluster_store.costs(server, sizes)).items():
        show(
            f"{name}, with {sizes[0]:,} and {sizes[1]:,} stored",
            f"{small * 1e3:.2f} and {large * 1e3:.2f} ms: {large / small:.2f} times",
        )


PARTS = {"throughput": throughput, "across-nodes": across_nodes, "large-store": large_store}


async def main(options: argparse.Namespace) -> int:
    settings = {"shared_buffers": "1GB", "max_wal_size": "4GB"}
    with Postgres(synced=True, shared_preload_libraries="pg_stat_statements", **settings) as server:
        server.sql("CREATE EXTENSION pg_stat_statements")
        version = server.sql("SHOW server_version").split()[0]
        load = os.getloadavg()[0]
        print(f"{os.cpu_count()} cores, PostgreSQL {version}, load {load:.1f} at the start\n")
        print("| Measure | Result |\n|---|---|")
        for part in options.only or PARTS:
            await PARTS[part](server, options.scale)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/benchmark cluster", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--scale", type=float, default=1.0, help="0.1 does a tenth of the work")
    arguments = parser.parse_args()
    if not arguments.scale >= 0.01:
        parser.error("--scale must be 0.01 or more")
    run_script(lambda: main(arguments), "initdb")
