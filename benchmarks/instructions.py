"""The instructions that W1 to W4 take, by callgrind, in this tree and in an earlier one."""

import argparse
import compileall
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.workloads import SIZES
from benchmarks.processes import ROOT, Program, program

STORES = {"memory": "memory", "sqlite": "sqlite:///{directory}/store.db"}
UNITS = {"W1": "job", "W2": "job", "W3": "event", "W4": "MiB"}


class Count(NamedTuple):
    """Instructions for each job, event or MiB."""

    runtime: float
    client: float

    def by_side(self) -> dict[str, float]:
        return {"runtime": self.runtime, "client": self.client, "both": self.runtime + self.client}


def copy_package(source: str, tree: Path) -> Path:
    """Put the `arcp` of a directory or a commit in `tree`, where no edit can change it mid-run."""
    if Path(source, "arcp").is_dir():
        shutil.copytree(Path(source, "arcp"), tree / "arcp")
    else:
        archive = subprocess.run(["git", "archive", source, "arcp"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise SystemExit(f"{source} is neither a commit nor a directory that holds arcp/")
        tree.mkdir()
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    compileall.compile_dir(tree, quiet=1, force=True)
    return tree


@contextmanager
def under_callgrind(tree: Path, profile: Path, *arguments: str) -> Iterator[Program]:
    launcher = [
        "env",
        f"PYTHONPATH={tree}",
        "PYTHONHASHSEED=0",
        f"LOCKSTEP_FILE={profile.with_name('turn')}",
        "valgrind",
        "--quiet",
        "--tool=callgrind",
        "--instr-atstart=no",
        f"--callgrind-out-file={profile}",
        f"--vgdb-prefix={profile}-vgdb",
    ]
    with program("lockstep.py", *arguments, launcher=launcher) as started:
        yield started


def tell_callgrind(peer: Program, profile: Path, command: str) -> None:
    subprocess.run(
        ["vgdb", f"--vgdb-prefix={profile}-vgdb", f"--pid={peer.process.pid}", command],
        check=True,
        capture_output=True,
        timeout=120,
    )


def dumped_total(profile: Path) -> int:
    total = re.search(r"^totals: ([1-9]\d*)", Path(f"{profile}.1").read_text(), re.MULTILINE)
    if total is None:
        raise SystemExit(f"callgrind counted nothing in the {profile.name}")
    return int(total[1])


def measure(tree: Path, workload: str, store: str, scale: float, keep: Path | None) -> Count:
    """In fresh processes. The count starts after a warm-up of a tenth of the size."""
    size = max(1, int(SIZES[workload] * scale))
    with tempfile.TemporaryDirectory() as directory:
        option = STORES[store].format(directory=directory)
        runtime_profile, client_profile = Path(directory, "runtime"), Path(directory, "client")
        with (
            under_callgrind(tree, runtime_profile, "serve", option) as runtime,
            under_callgrind(tree, client_profile, "drive", option, runtime.read()) as client,
        ):
            client.ask(f"{workload} {max(1, size // 10)}")
            tell_callgrind(runtime, runtime_profile, "instrumentation on")
            tell_callgrind(client, client_profile, "instrumentation on")
            client.ask(f"{workload} {size}")
            tell_callgrind(runtime, runtime_profile, "dump")
            tell_callgrind(client, client_profile, "dump")
        if keep is not None:
            keep.mkdir(parents=True, exist_ok=True)
            for profile in (runtime_profile, client_profile):
                shutil.copy(f"{profile}.1", keep / f"{tree.name}-{workload}-{store}-{profile.name}")
        return Count(dumped_total(runtime_profile) / size, dumped_total(client_profile) / size)


def report(workload: str, store: str, now: Count, earlier: Count | None) -> None:
    for side, count in now.by_side().items():
        line = f"{f'{workload}, per {UNITS[workload]}':16}{store:8}{side:8}{count:14,.0f}"
        if earlier is not None:
            before = earlier.by_side()[side]
            line += f"{before:14,.0f}{count / before:8.3f}"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT_OR_DIR", help="the earlier tree")
    parser.add_argument("--workloads", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    parser.add_argument("--scale", type=float, default=0.125, help="of each workload's size")
    parser.add_argument("--profiles", type=Path, metavar="DIR", help="keep callgrind's files here")
    options = parser.parse_args()
    if shutil.which("valgrind") is None:
        raise SystemExit("valgrind is not installed")
    cases = [(workload, store) for workload in options.workloads for store in options.stores]
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(os.cpu_count()) as pool:
        # The two names are of one length, so that the paths take the same memory.
        trees = [copy_package(str(ROOT), Path(directory, "new"))]
        heading = f"{'instructions':32}{'this tree':>14}"
        if options.against:
            trees.append(copy_package(options.against, Path(directory, "old")))
            heading += f"{'earlier':>14}{'ratio':>8}"
        print(heading, flush=True)
        runs = [(tree, workload, store) for workload, store in cases for tree in trees]
        counts = pool.map(lambda run: measure(*run, options.scale, options.profiles), runs)
        for workload, store in cases:
            now = next(counts)
            report(workload, store, now, earlier=next(counts) if options.against else None)


if __name__ == "__main__":
    main()
