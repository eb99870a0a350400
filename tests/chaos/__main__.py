"""Run jobs through random faults, and count what must never happen. Exits 1 if anything did."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.chaos import audit, books_audit
from tests.chaos.run import FAULTS, run
from tests.chaos.saga_audit import SagaCase
from tests.cluster.processes import run_script


def ran_again(case):
    if isinstance(case, SagaCase):
        return any(attempt > 1 for _, _, attempt, _ in case.calls)
    return any(attempt > 1 for _, attempt in case.starts)


async def main(options):
    def show_progress(submitted):
        if submitted % 1000 == 0:
            print(f"{submitted:,} submitted", file=sys.stderr, flush=True)

    directory = Path(tempfile.mkdtemp(prefix="arcp-chaos-"))
    print(f"Logs are in {directory}, and stay if the run fails", file=sys.stderr)
    report = await run(options.kind, options.jobs, options.seed, directory, None, show_progress)
    ends = [case.stored[-1] for case in report.cases if case.stored]
    sagas = [case for case in report.cases if isinstance(case, SagaCase)]
    calls = Counter((what, label) for case in sagas for what, label, *_ in case.calls)
    steps = [count for (what, _), count in calls.items() if what == "did"]
    books = report.books
    unfired = books_audit.ticks_without_a_job(books)
    facts = {
        "jobs": len(report.cases),
        "of them durable": len(sagas),
        "steps": len(steps),
        "events": sum(len(case.stored) for case in report.cases) - len(ends),
        **{name: report.faults[name] for name in FAULTS[options.kind]},
        "nodes that woke up replaced": report.replacements,
        "jobs that ran again": sum(map(ran_again, report.cases)),
        "steps that ran again": sum(count > 1 for count in steps),
        "values replayed": sum(count - 1 for (what, _), count in calls.items() if what == "got"),
        "jobs ended with a retryable error": ends.count(audit.RUNTIME_LOST),
        "charges": sum(len(job.costs) for job in books.jobs),
        "ticks fired": sum(job.tick is not None for job in books.jobs),
        "ticks passed over in an outage": sum(excused for _, excused in unfired),
        "hooks' calls": len(set(books.calls)),
        "of them made again": len(books.calls) - len(set(books.calls)),
        "hooks' failures": books.failed_calls,
    }
    print(f"{options.kind}, seed {options.seed}, {report.seconds:.0f} s")
    for section in (facts, report.counts):
        print("", *(f"{count:>8,}  {name}" for name, count in section.items()), sep="\n")
    for case in [case for case in report.cases if audit.faults_of(case)][:5]:
        print(f"\n{', '.join(audit.faults_of(case))}: {case}")
    for name, found in books_audit.findings(books).items():
        for one in found[:5]:
            print(f"\n{name}: {one}")
    if any(report.counts.values()):
        return 1
    shutil.rmtree(directory)
    return 0


parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
parser.add_argument("kind", choices=FAULTS, help="one process on SQLite, or three on PostgreSQL")
parser.add_argument("--jobs", type=int, default=10_000, help="the faults scale with it")
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()
if arguments.jobs < 20:
    parser.error("--jobs must be 20 or more")
run_script(lambda: main(arguments), *(("initdb", "nginx") if arguments.kind == "cluster" else ()))
