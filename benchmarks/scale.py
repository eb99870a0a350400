"""Many sessions, a flood beside an echo, many subscribers, the import, and ten times the size."""

import argparse
import asyncio
import functools
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import arcp
from benchmarks.peers.workloads import check
from benchmarks.processes import Runtime, official_python, program, runtime

STORES = ("memory", "sqlite")
MOST_GROWTH = 1.5  # At ten times the size, a unit of work may cost this many times as much.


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


class Cost(NamedTuple):
    """Microseconds of CPU for one unit of work."""

    runtime: float
    both_sides: float


async def cost(server: Runtime, work: Awaitable[object], units: int) -> Cost:
    theirs, ours = server.ask()["cpu"], time.process_time()
    await work
    theirs, ours = server.ask()["cpu"] - theirs, time.process_time() - ours
    return Cost(theirs / units * 1e6, (theirs + ours) / units * 1e6)


Measure = Callable[[Runtime, int], Awaitable[Cost]]
OneJob = Callable[[arcp.Session, int], Awaitable[None]]


def _within_a_job(one_job: OneJob, usual: int, jobs: int = 10) -> Measure:
    """Both sizes do the same work in all, so that no fixed cost favours the larger."""

    async def measure(server: Runtime, factor: int) -> Cost:
        async def work() -> None:
            for _ in range(jobs // factor):
                await one_job(session, usual * factor)

        async with arcp.connect(server.url, token="secret") as session:
            await one_job(session, usual)
            return await cost(server, work(), jobs * usual)

    return measure


@functools.cache
def _records(count: int) -> list[dict[str, object]]:
    """Each takes about 100 bytes of JSON."""
    return [{"id": n, "text": f"{n:050}", "score": n / 8, "tags": ["a", "b"]} for n in range(count)]


async def _input(session: arcp.Session, count: int) -> None:
    check(await session.invoke("length", _records(count)) == count, "the length")


async def _events(session: arcp.Session, count: int) -> None:
    await ticks(await session.submit("ticker", count), count)


def _counting(agent: str) -> OneJob:
    async def one_job(session: arcp.Session, count: int) -> None:
        done = await session.invoke(agent, count, lease={"agent.delegate": ["echo"]})
        check(done == count, f"the count of {agent}")

    return one_job


async def _jobs(server: Runtime, *, sessions: int = 1, in_flight: int = 100, kept: int = 0) -> Cost:
    opened = await connect(server.url, sessions)
    await echoes(opened, kept or 1000)
    each = await cost(server, echoes(opened, 10_000, in_flight), 10_000)
    await close(opened)
    return each


GROWTH: dict[str, Measure] = {
    "an input of 1,000 records (100 KB)": _within_a_job(_input, 1000, jobs=200),
    "an input of 10,000 records (1 MB)": _within_a_job(_input, 10_000, jobs=30),
    "50,000 events in a job": _within_a_job(_events, 50_000),
    "400 children in a row": _within_a_job(_counting("children_in_a_row"), 400),
    "400 children at once": _within_a_job(_counting("children_at_once"), 400),
    "1,000 durable steps in a row": _within_a_job(_counting("steps_in_a_row"), 1000),
    "1,000 durable steps at once": _within_a_job(_counting("steps_at_once"), 1000),
    "10,000 jobs kept": lambda server, factor: _jobs(server, kept=10_000 * factor),
    "100 jobs in flight": lambda server, factor: _jobs(server, in_flight=100 * factor),
    "100 sessions": lambda server, factor: _jobs(server, sessions=100 * factor),
}


async def _grows_in_proportion(name: str, store: str) -> bool:
    """Print the medians of three runs at each size."""
    runs: dict[int, list[Cost]] = {1: [], 10: []}
    for factor in (1, 10) * 3:
        with runtime("plain", store) as server:
            runs[factor].append(await GROWTH[name](server, factor))
    usual, large = (Cost(*map(statistics.median, zip(*one, strict=True))) for one in runs.values())
    ratios = large.runtime / usual.runtime, large.both_sides / usual.both_sides
    within = max(ratios) <= MOST_GROWTH
    print(
        f"{name}, {store}: {usual.runtime:.2f} µs in the runtime; at ten times {large.runtime:.2f} "
        f"({ratios[0]:.2f}; both sides {ratios[1]:.2f}){'' if within else '  OVER'}",
        flush=True,
    )
    return within


async def growth() -> None:
    passed = [await _grows_in_proportion(name, store) for name in GROWTH for store in STORES]
    if missed := passed.count(False):
        raise SystemExit(f"{missed} of {len(passed)} cost over {MOST_GROWTH} times as much a unit")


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
    run(__doc__, idle, flood, subscribers, imports, growth)
