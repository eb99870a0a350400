"""Run loads beside another principal's echo calls, and fail if one hurts that principal."""

import argparse
import asyncio
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.neighbours.load import MIB, Load, Scene, every_load
from benchmarks.processes import ROOT, Program
from tests.support.postgres import Postgres

LONGEST_WAIT = 0.250
FREE_MEMORY = 64 * MIB
MEMORY_FOR_A_BYTE = 10
_MEMORY_CAP = 8192 * MIB  # Each of the three processes has this much.
_TIME_CAP = 600.0


@contextmanager
def started(module: str, *arguments: str, log: Path) -> Iterator[Program]:
    command = [sys.executable, "-m", f"benchmarks.neighbours.{module}", *arguments]
    pipe = subprocess.PIPE
    with (
        log.open("a") as errors,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=errors, text=True, cwd=ROOT
        ) as process,
    ):
        try:
            yield Program(process)
        finally:
            process.kill()
            with suppress(BrokenPipeError):  # It has failed, which its load's line will say.
                process.stdin.close()


class Meter:
    """The runtime's memory, from Linux's own high-water mark, and the neighbour's waits."""

    def __init__(self, server: Program, neighbour: Program) -> None:
        self._files = Path(f"/proc/{server.process.pid}")
        self._neighbour = neighbour
        self.begin()

    def begin(self) -> None:
        self._neighbour.ask()
        (self._files / "clear_refs").write_text("5")
        self._memory_before = self._peak()

    def _peak(self) -> int:
        found = re.search(r"VmHWM:\s*(\d+) kB", (self._files / "status").read_text())
        assert found
        return int(found[1]) * 1024

    def read(self) -> tuple[dict[str, float], int]:
        return self._neighbour.ask(), self._peak() - self._memory_before


def store_url(kind: str, directory: Path, stack: ExitStack) -> str:
    if kind == "postgresql":
        return str(stack.enter_context(Postgres()).url)
    return f"sqlite:///{directory / 'store.db'}" if kind == "sqlite" else kind


def measure(name: str, load: Load, kind: str) -> bool:
    """Print the load's line, and return whether it kept within the bounds."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store, log = store_url(kind, directory, stack), directory / "errors.log"
        began = time.monotonic()
        try:
            server = stack.enter_context(started("server", name, store, log=log))
            url, pid = server.read(), server.process.pid
            given = [url, str(pid), *["--full-disk"] * load.fills_disk]
            given += ["--over-http"] * load.over_http
            meter = Meter(server, stack.enter_context(started("neighbour", *given, log=log)))
            scene = Scene(url, store, directory, psutil.Process(pid), meter.begin)
            asyncio.run(asyncio.wait_for(load.run(scene), _TIME_CAP))
            echoes, grown = meter.read()
        except (Exception, SystemExit):
            print(f"{name:<34} {kind:<10} FAILED", flush=True)
            print(traceback.format_exc()[-3000:], log.read_text()[-3000:], file=sys.stderr)
            return False
    allowed = FREE_MEMORY + MEMORY_FOR_A_BYTE * scene.accepted + scene.decoded
    within = echoes["cpu"] <= LONGEST_WAIT and grown <= allowed
    print(
        f"{name:<34} {kind:<10} {echoes['calls']:>7.0f} {echoes['cpu'] * 1e3:>7.0f} "
        f"{echoes['wall'] * 1e3:>7.0f} {grown / MIB:>7.0f} {allowed / MIB:>7.0f} "
        f"{time.monotonic() - began:>6.0f}  {'ok' if within else 'OVER'}",
        *(f"\n    {note}" for note in scene.notes),
        flush=True,
    )
    return within


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark neighbours", description=__doc__)
    parser.add_argument("loads", nargs="*", help="loads, or topics of them; all by default")
    parser.add_argument("--store", choices=("memory", "sqlite", "postgresql"))
    parser.add_argument("--list", action="store_true", help="say what each load does")
    arguments = parser.parse_args()
    loads = every_load()
    topics = {name: load.run.__module__.rpartition(".")[2] for name, load in loads.items()}
    if unknown := set(arguments.loads) - loads.keys() - set(topics.values()):
        parser.error(f"no load or topic is named {min(unknown)}; see --list")
    chosen = [n for n in loads if not arguments.loads or {n, topics[n]} & set(arguments.loads)]
    if arguments.list:
        for name in chosen:
            print(f"{topics[name]:<12} {name:<34} {loads[name].run.__doc__}")
        return
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start")
    print(f"{'':<45} {'':>7} {'worst echo, ms':>15} {'memory, MiB':>15}")
    print(f"{'load':<34} {'store':<10}  echoes     CPU    wall   grown allowed      s")
    passed = [
        measure(name, loads[name], kind)
        for name in chosen
        for kind in ([arguments.store] if arguments.store else loads[name].stores)
    ]
    print(f"{sum(passed)} of {len(passed)} kept within the bounds")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
