"""Fuzz the parsers with atheris. An input that breaks a rule is kept in .fuzz/TARGET/."""

import argparse
import asyncio
import inspect
import logging
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["arcp"]):
    from tests.fuzz import links
    from tests.fuzz.catalogue import ODD_VALUES, TARGETS

_MEMORY_CAP_MIB = 2048
_SECONDS_FOR_AN_INPUT = 15


def fuzz(name, seconds, inputs):
    """It does not return: libFuzzer ends the process."""
    target, home = TARGETS[name], Path(".fuzz", name)
    (corpus := home / "corpus").mkdir(parents=True, exist_ok=True)
    logging.getLogger().addHandler(logging.NullHandler())
    run, resources = asyncio.new_event_loop().run_until_complete, AsyncExitStack()
    bench = run(resources.enter_async_context(links.bench()))
    for number, seed in enumerate(run(target.starting_inputs(bench))):
        (corpus / f"seed-{number}").write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in value) for value in ODD_VALUES)
    (home / "values").write_text("".join(f'"{one}"\n' for one in escaped if len(one) <= 256))

    def check(data):
        if inspect.iscoroutinefunction(target.check):
            run(target.check(bench, data))
        else:
            target.check(data)

    flags = [
        f"-max_total_time={seconds}",
        f"-timeout={_SECONDS_FOR_AN_INPUT}",
        f"-rss_limit_mb={_MEMORY_CAP_MIB}",
        f"-dict={home / 'values'}",
        f"-artifact_prefix={home}/",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    atheris.Setup([name, *flags, *(inputs or [str(corpus)])], check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser("scripts/fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, help="all by default")
    parser.add_argument("inputs", nargs="*", help="files to run once, such as a kept one")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    arguments = parser.parse_args()
    if arguments.target:
        fuzz(arguments.target, arguments.seconds, arguments.inputs)
    failed = []
    for name in TARGETS:
        print(f"--- {name}", flush=True)
        command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={arguments.seconds}"]
        if subprocess.run(command).returncode:
            failed.append(name)
    sys.exit(f"broken: {', '.join(failed)}" if failed else 0)


main()
