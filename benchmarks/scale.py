"""Many sessions, a flood beside an echo, many subscribers, ten times the size, and the import."""

import argparse
import asyncio
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable

import arcp
from benchmarks.peers.workloads import check
from benchmarks.processes import Runtime, official_python, program, runtime

STORES = ("memory", "sqlite")


async def connect(url: str, count: int) -> list[arcp.Session]:
    sessions: list[arcp.Session] = []
    while len(sessions) < count:
        wave = range(min(200, count - len(sessions)))
        sessions += await asyncio.gather(
            *(arcp.connect(url, token="secret", reconnect=False) for _ in wave)
        )
    return sessions


async def close(sessions: list[arcp.Session]) -> None:
    await asyncio.gather(*(session.close() for session in sessions))


async def echoes(sessions: list[arcp.Session], jobs: int, in_flight: int = 100) -> None:
    numbers = iter(range(jobs))

    async def work() -> None:
        for number in numbers:
            session = sessions[number % len(sessions)]
            check(await session.invoke("echo", number) == number, "an echo")

    await asyncio.gather(*(work() for _ in range(in_flight)))


async def ticks(job: arcp.Job, count: int) -> None:
    check(sum([isinstance(e, arcp.events.Log) async for e in job.events()]) == count, "the events")


async def cost(server: Runtime, work: Awaitable[object], operations: int) -> float:
    """Microseconds of CPU, on both sides, for each operation."""
    before = server.ask()["cpu"] + time.process_time()
    await work
    return (server.ask()["cpu"] + time.process_time() - before) / operations * 1e6


async def idle() -> None:
    with runtime("heartbeats", "sqlite") as server:
        await close(await connect(server.url, 200))
        before = server.ask()["memory"]
        sessions = await connect(server.url, 10_000)
        await asyncio.sleep(45)  # three heartbeat intervals
        each = (server.ask()["memory"] - before) / len(sessions) / 1024
        await echoes(sessions, len(sessions))
        print(f"10,000 idle sessions, all answering after 3 heartbeats: {each:.1f} KiB each")
        await close(sessions)


async def flood() -> None:
    for kind, store in (("plain", "memory"), ("plain", "sqlite"), ("slow syncs", "sqlite")):
        with runtime(kind, store) as server, program("ours.py", "drive", "", server.url) as flooder:
            flooder.ask("W3 1000")
            (session,) = await connect(server.url, 1)
            flooding = asyncio.create_task(asyncio.to_thread(flooder.ask, "W3 2000000"))
            times = []
            while not flooding.done():
                start = time.perf_counter()
                await session.invoke("echo", 1)
                times.append((time.perf_counter() - start) * 1e3)
                await asyncio.sleep(0.005)
            marks = statistics.quantiles(times, n=100, method="inclusive")
            print(
                f"echo beside {flooding.result()['figure']:,.0f} events/s, {store}, {kind}: "
                f"median {marks[49]:.1f} ms, 99th percentile {marks[98]:.1f} ms, of {len(times)}"
            )
            await session.close()


async def subscribers() -> None:
    count = 1000
    with runtime("plain", "sqlite") as server:
        sessions = await connect(server.url, 1000)
        job = await sessions[0].submit("gated", count)
        watched = await asyncio.gather(*(one.subscribe(job.id) for one in sessions))
        question = await anext(job.events())
        assert isinstance(question, arcp.events.InputRequired)
        before = server.ask()["cpu"]
        await job.answer(question.request_id, "yes")
        await asyncio.gather(*(ticks(one, count) for one in watched))
        each = (server.ask()["cpu"] - before) / count / len(watched) * 1e6
        print(f"1,000 subscribers: {each:.1f} µs of the runtime's CPU for each event delivered")
        await close(sessions)


async def _events(server: Runtime, size: int) -> float:
    (session,) = await connect(server.url, 1)
    async with session:
        return await cost(server, _ticker(session, 50_000 * size), 50_000 * size)


async def _ticker(session: arcp.Session, count: int) -> None:
    await ticks(await session.submit("ticker", count), count)


async def _jobs(
    server: Runtime, *, sessions: int = 1, in_flight: int = 100, stored: int = 0
) -> float:
    opened = await connect(server.url, sessions)
    await echoes(opened, stored or 1000)
    each = await cost(server, echoes(opened, 10_000, in_flight), 10_000)
    await close(opened)
    return each


GROWTH: dict[str, Callable[[Runtime, int], Awaitable[float]]] = {
    "50,000 events in a job": _events,
    "100 jobs in flight": lambda server, size: _jobs(server, in_flight=100 * size),
    "10,000 stored jobs": lambda server, size: _jobs(server, stored=10_000 * size),
    "100 sessions": lambda server, size: _jobs(server, sessions=100 * size),
}


async def growth() -> None:
    for name, measure in GROWTH.items():
        for store in STORES:
            costs: dict[int, list[float]] = {1: [], 10: []}
            for size in (1, 10) * 3:
                with runtime("plain", store) as server:
                    costs[size].append(await measure(server, size))
            small, large = map(statistics.median, costs.values())
            print(
                f"{name}, {store}: {small:.1f} µs; at ten times {large:.1f} ({large / small:.2f})"
            )


async def imports() -> None:
    timed = "import time; start = time.perf_counter(); {}; print(time.perf_counter() - start)"
    programs = {
        "arcp": (sys.executable, "import arcp; arcp.connect"),
        "official SDK": (official_python(), "import arcp"),
    }
    times: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(15):
        for name, (python, code) in programs.items():
            command = [python, "-I", "-c", timed.format(code)]
            times[name].append(float(subprocess.check_output(command)) * 1e3)
    ours, theirs = map(statistics.median, times.values())
    print(f"import: {ours:.0f} ms, the official SDK {theirs:.0f} ms ({ours / theirs:.2f})")


def run(description: str | None, *parts: Callable[[], Awaitable[None]]) -> None:
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))

    async def in_turn() -> None:
        for name in parser.parse_args().only:
            await named[name]()

    asyncio.run(in_turn())


if __name__ == "__main__":
    run(__doc__, idle, flood, subscribers, growth, imports)
