"""The suite's command, run as a user runs it."""

import asyncio
import contextlib
import json
import subprocess
import sys

from tests.conformance.app import OTHER_TOKEN, TOKEN
from tests.support.serving import ROOT
from tests.support.waiting import soon

SUITE = ROOT / "conformance"
TOKENS = ("--token", TOKEN, "--other-token", OTHER_TOKEN)
OUR_DRIVER = (sys.executable, SUITE / "peers" / "arcp_client.py")


async def suite(*arguments, python=sys.executable, timeout=240, **options):
    """Run `arcp-conformance`, and return the finished process with its output as text."""
    command = [python, "-m", "arcp_conformance", *arguments]
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdout=pipe, stderr=pipe, **{"cwd": ROOT} | options
    )
    try:
        stdout, stderr = await soon(process.communicate(), timeout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await soon(process.wait())
    return subprocess.CompletedProcess(
        command, process.returncode, stdout.decode(), stderr.decode()
    )


async def judge(role, *arguments, **options):
    """The entries of the JSON report, by the id of their check."""
    done = await suite(role, "--format", "json", *arguments, **options)
    assert done.returncode in (0, 1), done.stderr
    assert not done.stderr, done.stderr
    return {entry["id"]: entry for entry in json.loads(done.stdout)["checks"]}


@contextlib.asynccontextmanager
async def announcing(*command):
    """Run a server until the exit. Yields the line that it prints once it listens."""
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, cwd=ROOT)
    try:
        line = await soon(process.stdout.readline(), 60)
        assert line, "the server did not start"
        yield line.decode().strip()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await soon(process.communicate())


def with_verdict(verdict, entries):
    return {id: entry for id, entry in entries.items() if entry["verdict"] == verdict}
