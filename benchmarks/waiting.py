"""What durable jobs cost while they wait, and how fast they wake. Prints a table (Linux only)."""

import argparse
import asyncio
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import arcp
from arcp.events import InputRequired
from benchmarks.peers.workloads import MIB, check
from benchmarks.waiting_app import WAITS, WINDOW
from tests.cluster.processes import NodeProcess, run_script, running
from tests.support.postgres import Postgres
from tests.support.waiting import first, soon

APP = "benchmarks.waiting_app:runtime"
STORES = {"memory": "Memory", "sqlite": "SQLite", "postgres": "PostgreSQL"}
MEMORY_CAP = 2048 * MIB  # for each process
PATIENCE = 900  # for each part on each store
SESSION_JOBS = 1000  # Each session submits this many jobs, and closes.
IN_FLIGHT = 200
IDLE = 5.0
RESTARTS = 3
WAKES = 100
WINDOWS = 10


@dataclass
class Bench:
    """One store, and its column of the table."""

    name: str
    directory: str
    database: Postgres | None
    options: argparse.Namespace
    table: dict[str, dict[str, str]]

    def new_store(self) -> str:
        if self.name == "sqlite":
            return f"sqlite:///{tempfile.mkdtemp(dir=self.directory)}/jobs.db"
        return self.database.new_store() if self.database else "memory"

    def show(self, what: str, figure: str) -> None:
        self.table.setdefault(what, {})[self.name] = figure
        print(f"{self.name}: {what}: {figure}", file=sys.stderr, flush=True)


def status(node: NodeProcess, field: str) -> int:
    text = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(text.partition(f"\n{field}:")[2].split()[0])


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, both those that run and those that have ended."""
    ticks = 0
    for one in (pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def own_cpu(node: NodeProcess) -> float:
    """The seconds of its threads that are alive. Unlike `cpu_seconds`, it is exact."""
    nanoseconds = 0
    for thread in Path(f"/proc/{node.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


@dataclass
class Footprint:
    """Of an idle node. Its CPU and the database's are percentages of a core."""

    mebibytes: float
    threads: int
    cpu: list[float]


async def footprint(bench: Bench, node: NodeProcess) -> Footprint:
    pids = [node.process.pid, *([bench.database.pid] if bench.database else [])]
    before = [cpu_seconds(pid) for pid in pids]
    await asyncio.sleep(IDLE)
    cpu = [(cpu_seconds(pid) - at) / IDLE * 100 for pid, at in zip(pids, before, strict=True)]
    return Footprint(status(node, "VmRSS") / 1024, status(node, "Threads"), cpu)


def show_footprint(bench: Bench, when: str, empty: Footprint, full: Footprint) -> None:
    bench.show(f"Memory added, MiB, {when}", f"{full.mebibytes - empty.mebibytes:.1f}")
    bench.show(f"Threads added, {when}", str(full.threads - empty.threads))
    shares = [" + ".join(f"{share:.1f}" for share in one.cpu) for one in (empty, full)]
    bench.show(f"Idle CPU, % of a core, {when}", " → ".join(shares))


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e3:,.1f} ({max(seconds) * 1e3:,.1f})"


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


@asynccontextmanager
async def serving(bench: Bench, *, unload_at_once: bool = False) -> AsyncIterator[NodeProcess]:
    node = NodeProcess(
        APP, bench.new_store(), env={"UNLOAD_AT_ONCE": "1"} if unload_at_once else {}
    )
    async with running(node):
        yield node


async def echo_latency(node: NodeProcess) -> float:
    async def echo(number: int) -> None:
        check(await session.invoke("echo", number) == number, "an echo")

    async with arcp.connect(node.url) as session:
        return statistics.median([await timed(echo(number)) for number in range(300)])


async def restart(node: NodeProcess) -> dict[str, float]:
    """The median seconds of a stop, and of a start until the first job's result."""

    def cpu_of_the_ended() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    async def stop() -> None:
        check(await node.terminate() == 0, "the exit status")

    async def start() -> None:
        await node.start()
        async with arcp.connect(node.url) as session:
            check(await session.invoke("echo", 1) == 1, "an echo")

    seconds = defaultdict(list)
    for _ in range(RESTARTS):
        cpu = cpu_of_the_ended() + own_cpu(node)
        seconds["A stop, s"].append(await timed(stop()))
        seconds["The runtime's CPU for a stop, s"].append(cpu_of_the_ended() - cpu)
        seconds["A start, s"].append(await timed(start()))
        seconds["The runtime's CPU for a start, s"].append(own_cpu(node))
    return {what: statistics.median(each) for what, each in seconds.items()}


async def until_waiting(session: arcp.Session, count: int) -> None:
    while await session.invoke("count_waiting") != count:
        await asyncio.sleep(0.2)


async def until_unloaded(session: arcp.Session, job: arcp.Job) -> None:
    while not await session.invoke("is_unloaded", job.id):
        await asyncio.sleep(0.01)


async def fill(node: NodeProcess, count: int) -> list[str]:
    """Submit that many jobs, and return their ids once all wait."""
    ids = [""] * count

    async def submit(session: arcp.Session, numbers: Iterator[int]) -> None:
        for number in numbers:
            ids[number] = (await session.submit("waiter", number)).id

    for start in range(0, count, SESSION_JOBS):
        numbers = iter(range(start, min(start + SESSION_JOBS, count)))
        async with arcp.connect(node.url) as session:
            await asyncio.gather(*(submit(session, numbers) for _ in range(IN_FLIGHT)))
    async with arcp.connect(node.url) as session:
        await until_waiting(session, count)
    return ids


async def wake(bench: Bench, node: NodeProcess, ids: list[str]) -> None:
    """Time jobs from all over the store, from their answer or message to their result."""

    async def finish(job: arcp.Job, number: int, reply: Awaitable[None]) -> None:
        await reply
        check(await soon(job.result()) == 2 * number + 7, "a woken job's result")

    times: dict[str, list[float]] = {"answer": [], "message": []}
    costs = []
    async with arcp.connect(node.url) as session:
        stride = len(WAITS) * (len(ids) // len(WAITS) // WAKES) + 1
        for number in range(0, len(ids), stride)[:WAKES]:
            job, wait = await session.subscribe(ids[number]), WAITS[number % len(WAITS)]
            await until_unloaded(session, job)
            check((await job.info()).waiting_for == wait, "what a job waits for")
            if wait == "answer":
                question = await first(job, InputRequired)
                reply = job.answer(question.request_id, 7)
            elif wait == "message":
                reply = job.send(7)
            else:
                continue
            cpu = own_cpu(node)
            times[wait].append(await timed(finish(job, number, reply)))
            costs.append(own_cpu(node) - cpu)
        await until_waiting(session, len(ids) - len(costs))
    bench.show("From an answer to the result, ms", spread(times["answer"]))
    bench.show("From a message to the result, ms", spread(times["message"]))
    bench.show("The runtime's CPU for either, ms", spread(costs))


async def crowd(bench: Bench) -> None:
    """One node with no waiting job, and then with many."""
    lasting = bench.name != "memory"
    async with serving(bench) as node:
        quick = await restart(node) if lasting else {}
        alone = await echo_latency(node)
        empty = await footprint(bench, node)
        cpu = own_cpu(node)
        ids = await fill(node, bench.options.jobs)
        each = (own_cpu(node) - cpu) / len(ids) * 1e6
        bench.show("The runtime's CPU to run and unload a job, µs", f"{each:,.0f}")
        beside = await echo_latency(node)
        bench.show("An echo job's round trip, ms", f"{alone * 1e3:.2f} → {beside * 1e3:.2f}")
        show_footprint(bench, "in the process that ran them", empty, await footprint(bench, node))
        if lasting:
            for what, seconds in (await restart(node)).items():
                bench.show(what, f"{quick[what]:.2f} → {seconds:.2f}")
            await echo_latency(node)
            show_footprint(bench, "after a restart", empty, await footprint(bench, node))
        await wake(bench, node, ids)


async def history(bench: Bench) -> None:
    """A job with a long record, from an answer to its next question."""
    steps, times, costs = bench.options.records, [], []
    total = steps * (steps - 1)
    async with serving(bench, unload_at_once=True) as node, arcp.connect(node.url) as session:
        job = await session.submit("veteran", steps)
        questions = (event async for event in job.events() if isinstance(event, InputRequired))
        question = await anext(questions)
        for _ in range(5):
            await until_unloaded(session, job)
            began, cpu = time.perf_counter(), own_cpu(node)
            await job.answer(question.request_id, 1)
            question = await anext(questions)
            times.append(time.perf_counter() - began)
            costs.append(own_cpu(node) - cpu)
            total += 1
            check(question.prompt == str(total), "a replayed sum")
        await job.answer(question.request_id, 0)
        check(await job.result() == total, "a replayed sum")
    bench.show(f"From an answer to the next question, after {steps:,} steps, ms", spread(times))
    bench.show("The runtime's CPU for that, ms", spread(costs))


async def steps(bench: Bench) -> None:
    """Late steps of one job, in turns with early steps of new jobs, so that drift hits both."""
    many, early = bench.options.steps, []

    async def run_a_new_job(_: InputRequired) -> str:
        order = {"before": WINDOW, "windows": 1}
        early.extend(await session.invoke("stepper", order, on_input=lambda _: "yes"))
        return "yes"

    async with serving(bench) as node, arcp.connect(node.url) as session:
        order = {"before": many, "windows": WINDOWS}
        late = await session.invoke("stepper", order, on_input=run_a_new_job)
    starts = [WINDOW] * WINDOWS + [many + index * WINDOW for index in range(WINDOWS)]
    sums = [2 * sum(range(start, start + WINDOW)) for start in starts]
    check([window[0] for window in early + late] == sums, "the steps' values")
    for column, what in ((1, "µs"), (2, "µs of the runtime's CPU")):
        costs = [statistics.median(one[column] for one in run) * 1e6 for run in (early, late)]
        figure = f"{costs[0]:,.0f} → {costs[1]:,.0f}"
        bench.show(f"A job's 100th → its {many:,}th step, {what}", figure)


PARTS = {part.__name__: part for part in (crowd, history, steps)}


def cap_memory() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_DATA)
    cap = MEMORY_CAP if most == resource.RLIM_INFINITY else min(most, MEMORY_CAP)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, most))


def print_table(table: dict[str, dict[str, str]], stores: list[str]) -> None:
    print(f"| | {' | '.join(STORES[name] for name in stores)} |")
    print("|---|" + "--:|" * len(stores))
    for what, figures in table.items():
        print(f"| {what} | {' | '.join(figures.get(name, '') for name in stores)} |")


async def main(options: argparse.Namespace) -> int:
    table: dict[str, dict[str, str]] = {}
    # Memory comes last, so that the table's rows are in the order of a full column.
    for name in sorted(options.stores, key=lambda name: name == "memory"):
        with (
            tempfile.TemporaryDirectory() as directory,
            Postgres(synced=True) if name == "postgres" else nullcontext() as database,
        ):
            bench = Bench(name, directory, database, options, table)
            for part in options.only:
                await soon(PARTS[part](bench), PATIENCE)
    print_table(table, options.stores)
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/benchmark waiting", description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--jobs", type=int, default=100_000, help="that wait, in `crowd`")
    parser.add_argument("--records", type=int, default=10_000, help="to replay, in `history`")
    parser.add_argument("--steps", type=int, default=100_000, help="of one job, in `steps`")
    arguments = parser.parse_args()
    if min(arguments.jobs, arguments.records, arguments.steps) < WINDOW:
        parser.error(f"--jobs, --records and --steps must be {WINDOW} or more")
    cap_memory()
    run_script(lambda: main(arguments), *(["initdb"] if "postgres" in arguments.stores else []))
