"""W1 to W4 on this project, the official Python SDK and the floor, interleaved."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks import chart
from benchmarks.peers.workloads import SIZES
from benchmarks.processes import official_python, program

OURS, OURS_SQLITE, OURS_POSTGRES = "arcp, memory", "arcp, SQLite", "arcp, PostgreSQL"
THEIRS, THEIRS_SQLITE = "official SDK, memory", "official SDK, SQLite"
TITLES = {"W1": "round trip, µs", "W2": "jobs/s", "W3": "events/s", "W4": "MiB/s"}

# Who must be how many times as fast as whom.
TARGETS = [
    *((OURS, THEIRS, name, times) for name, times in zip(SIZES, (2.5, 3, 5, 7), strict=True)),
    (OURS_SQLITE, THEIRS_SQLITE, "W1", 1),
    *((OURS_SQLITE, THEIRS, name, times) for name, times in (("W2", 2), ("W3", 3), ("W4", 4))),
]


class Peer(NamedTuple):
    script: str
    option: str
    share: float = 1  # of each workload's size, for one that would take minutes


class Sample(NamedTuple):
    figure: float
    server_cpu: float  # microseconds for each job, event or MiB
    client_cpu: float


PEERS = {
    OURS: Peer("ours.py", "memory"),
    OURS_SQLITE: Peer("ours.py", "sqlite:///{directory}/store.db"),
    THEIRS: Peer("official.py", "default"),
    "official SDK, compression off": Peer("official.py", "uncompressed"),
    THEIRS_SQLITE: Peer("official.py", "sqlite:///{directory}/store.db", share=0.1),
    "floor": Peer("floor.py", "none"),
}


def measure(peer: Peer, workload: str, scale: float) -> Sample:
    """In fresh processes, after a warm-up of a tenth of the size."""
    python = official_python() if peer.script == "official.py" else sys.executable
    size = max(1, int(SIZES[workload] * scale * peer.share))
    with tempfile.TemporaryDirectory() as directory:
        option = peer.option.replace("{directory}", directory)
        with (
            program(peer.script, "serve", option, python=python) as server,
            program(peer.script, "drive", option, server.read(), python=python) as client,
        ):
            client.ask(f"{workload} {max(1, size // 10)}")
            before = server.ask()["cpu"]
            run = client.ask(f"{workload} {size}")
            server_cpu = server.ask()["cpu"] - before
    return Sample(run["figure"], server_cpu / size * 1e6, run["cpu"] / size * 1e6)


def report(samples: dict[tuple[str, str], list[Sample]]) -> dict[tuple[str, str], float]:
    medians = {key: statistics.median(s.figure for s in runs) for key, runs in samples.items()}
    for workload in dict.fromkeys(workload for _, workload in samples):
        print(f"\n{workload + ' ' + TITLES[workload]:32}{'median':>10}{'lowest':>10}", end="")
        print(f"{'highest':>10}{'server µs':>12}{'client µs':>12}")
        for (name, which), runs in samples.items():
            if which == workload:
                figures, server, client = zip(*runs, strict=True)
                print(
                    f"{name:32}{medians[name, which]:10,.0f}{min(figures):10,.0f}"
                    f"{max(figures):10,.0f}{statistics.median(server):12,.1f}"
                    f"{statistics.median(client):12,.1f}"
                )
    print()
    for ours, theirs, workload, target in TARGETS:
        if (ours, workload) in medians and (theirs, workload) in medians:
            ratio = medians[ours, workload] / medians[theirs, workload]
            ratio = 1 / ratio if workload == "W1" else ratio
            verdict = "holds" if ratio >= target else "MISSED"
            print(
                f"{workload} {ours} to {theirs}: {ratio:.2f} times; the target {target} {verdict}"
            )
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="of each workload's size")
    parser.add_argument("--workloads", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--peers", nargs="+", default=[""], help="those whose name has one of these"
    )
    parser.add_argument("--postgres", metavar="URL", help="also run on this database")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    peers = PEERS | ({OURS_POSTGRES: Peer("ours.py", options.postgres)} if options.postgres else {})
    names = sorted(name for name in peers if any(part in name for part in options.peers))
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for workload in options.workloads:
            for name in names:
                samples[name, workload].append(measure(peers[name], workload, options.scale))
    medians = report(samples)
    if options.chart:
        options.chart.write_text(chart.draw(medians, TITLES))


if __name__ == "__main__":
    main()
