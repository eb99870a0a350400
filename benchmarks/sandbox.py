"""What a sandbox adds to the start of a program, and what many cost at once. Prints two tables."""

import argparse
import asyncio
import os
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import psutil

import arcp
from benchmarks.peers.workloads import MIB, check

TRIVIAL = ["/bin/echo", "up"]
# Each waits at a FIFO, which closes only when all have said that they are up.
WAITING = ["/bin/sh", "-c", "exec < gate; echo up; read _; echo down"]
WAYS = {"bare": "A bare subprocess", "plain": "A command", "sandboxed": "A sandboxed command"}
MOST_ADDED = 50.0  # This is a median in ms, over a bare subprocess.
WARM_UP = 10
BETWEEN_ECHOES = 0.005
MEMORY_CAP = 2048 * MIB
PATIENCE = 60

Lease = dict[str, list[str]]


async def output_of(way: str, session: arcp.Session, lease: Lease) -> AsyncIterator[bytes]:
    if way == "bare":
        process = await asyncio.create_subprocess_exec(*TRIVIAL, stdout=asyncio.subprocess.PIPE)
        assert process.stdout is not None
        async for line in process.stdout:
            yield line
        await process.wait()
    else:
        job = await session.submit(way, lease=lease)
        async for piece in job.stream():
            yield piece


async def timed_start(way: str, session: arcp.Session, lease: Lease) -> tuple[float, float]:
    """The seconds to its first output, and to its end."""
    async with asyncio.timeout(PATIENCE):
        began = time.perf_counter()
        pieces = [(one, time.perf_counter()) async for one in output_of(way, session, lease)]
        ended = time.perf_counter()
    check(b"".join(piece for piece, _ in pieces) == b"up\n", "a program's output is wrong")
    return pieces[0][1] - began, ended - began


def median(seconds: list[float]) -> float:
    return 1000 * statistics.median(seconds)


def spread(seconds: list[float]) -> str:
    tail = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
    return f"{median(seconds):.1f} ({1000 * tail:.1f})"


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


async def starts(session: arcp.Session, lease: Lease, count: int) -> float:
    """Print a table, and return the most that a sandbox adds to a median."""
    first: dict[str, list[float]] = {way: [] for way in WAYS}
    end: dict[str, list[float]] = {way: [] for way in WAYS}
    for number in range(-WARM_UP, count):
        for way in WAYS:
            to_first, to_end = await timed_start(way, session, lease)
            if number >= 0:
                first[way].append(to_first)
                end[way].append(to_end)
            await asyncio.sleep(0.01)  # What one start leaves to do must not slow the next.
    row(f"Median (p95) of {count} starts", "To the first output, ms", "To the end, ms")
    print("|---|--:|--:|")
    for way, label in WAYS.items():
        row(label, spread(first[way]), spread(end[way]))
    added = {
        way: [median(times["sandboxed"]) - median(times[way]) for times in (first, end)]
        for way in ("plain", "bare")
    }
    for way, both in added.items():
        row(f"The sandbox adds to {WAYS[way].lower()}", *(f"**{one:.1f}**" for one in both))
    return max(added["bare"])


async def echoes(neighbour: arcp.Session, meanwhile: "asyncio.Future[None]") -> str:
    """The neighbour shares the runtime's loop, so each call counts from when it was due."""
    times: list[float] = []
    while len(times) < 2 or not meanwhile.done():
        due = time.perf_counter() + BETWEEN_ECHOES
        await asyncio.sleep(BETWEEN_ECHOES)
        check(await neighbour.invoke("echo", len(times)) == len(times), "an echo is wrong")
        times.append(time.perf_counter() - due)
    await meanwhile
    return f"{spread(times)}, at worst {1000 * max(times):.1f}"


def memory() -> list[int]:
    """That of the runtime, of its descendants, and of the machine, which has the kernel's too."""
    own = psutil.Process()
    descendants = sum(one.memory_full_info().pss for one in own.children(recursive=True))
    return [own.memory_info().rss, descendants, -psutil.virtual_memory().available]


async def crowd(
    session: arcp.Session,
    neighbour: arcp.Session,
    lease: Lease,
    gate: Path,
    count: int,
    idle: float,
) -> int:
    """Print a table, and return how many ran at the same moment."""
    outputs = [output_of("waiting", session, lease) for _ in range(count)]
    up: list[float] = []

    async def start(output: AsyncIterator[bytes]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                check(await anext(output) == b"up\n", "a program's output is wrong")
                up.append(time.perf_counter())

    async def start_all() -> None:
        await asyncio.gather(*map(start, outputs))

    calm = await echoes(neighbour, asyncio.create_task(asyncio.sleep(idle)))
    os.mkfifo(gate)
    with gate.open("r+b", 0):
        before, began = memory(), time.perf_counter()
        starting = await echoes(neighbour, asyncio.create_task(start_all()))
        if len(up) < count:
            return len(up)
        idling = await echoes(neighbour, asyncio.create_task(asyncio.sleep(idle)))
        cpu = time.process_time()
        await asyncio.sleep(idle)
        cpu = time.process_time() - cpu
        added = [(now - then) / count / MIB for then, now in zip(before, memory(), strict=True)]
        own = psutil.Process()
        files, alive = own.num_fds(), sum(one.cmdline() == WAITING for one in own.children(True))
    async with asyncio.timeout(PATIENCE):
        for output in outputs:
            check([one async for one in output] == [b"down\n"], "a program did not pass the gate")
    row(f"{count} sandboxes at once", "")
    print("|---|--:|")
    row("Running at the same moment", f"**{alive}**")
    row("Until all are up, s", f"{max(up) - began:.2f}")
    places = ("in the runtime", "in its own processes", "on the machine, with the kernel's")
    for place, each in zip(places, added, strict=True):
        row(f"Memory for each {place}, MiB", f"{each:.2f}")
    row(f"The runtime's open files, of {resource.getrlimit(resource.RLIMIT_NOFILE)[0]}", f"{files}")
    row("The runtime's share of a core while they idle", f"{cpu / idle:.1%}")
    for when, times in (("before", calm), ("as they start", starting), ("as they idle", idling)):
        row(f"A neighbour's echo {when}: median (p95), ms", times)
    return alive


async def echo(number: int) -> int:
    return number


async def report(directory: Path, options: argparse.Namespace) -> list[str]:
    """Return the targets that were missed."""
    (read := directory / "read").mkdir()
    lease = {
        "fs.read": [f"{read}/**"],
        "fs.write": [f"{directory}/write/**"],
        "net.fetch": ["https://example.com/**"],
    }
    runtime, missed = arcp.Runtime(), []
    runtime.agent(echo)
    runtime.command("plain", TRIVIAL)
    runtime.command("sandboxed", TRIVIAL, sandbox=True)
    runtime.command("waiting", WAITING, cwd=read, sandbox=True)
    async with runtime.connect() as session, runtime.connect(principal="neighbour") as neighbour:
        if "starts" in options.only:
            if (added := await starts(session, lease, options.starts)) > MOST_ADDED:
                missed.append(f"A sandbox added {added:.1f} ms, and may add {MOST_ADDED:g}.")
            print()
        if "crowd" in options.only:
            wanted = options.sandboxes
            alive = await crowd(session, neighbour, lease, read / "gate", wanted, options.idle)
            if alive < wanted:
                missed.append(f"Only {alive} of {wanted} sandboxes ran at once.")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark sandbox", description=__doc__)
    parts = ["starts", "crowd"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--starts", type=int, default=200, help="starts each way")
    parser.add_argument("--sandboxes", type=int, default=100, help="sandboxes at once")
    parser.add_argument("--idle", type=float, default=5, help="seconds for each idle figure")
    parser.add_argument("--files", type=int, default=1024, help="the limit on open files")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_NOFILE, (options.files, options.files))
    with tempfile.TemporaryDirectory() as directory:
        if missed := asyncio.run(report(Path(directory), options)):
            raise SystemExit(" ".join(missed))


if __name__ == "__main__":
    main()
