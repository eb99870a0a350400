"""This checkout offers all that each release did."""

import asyncio
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import arcp
from arcp.testing import SyncHarness
from tests.release import records
from tests.release.comparison import losses

RELEASED = records.released()
# A signature cannot show that a new default means what the old one did. Each has a test below.
SAME_MEANING = {"arcp.Runtime.agent: retries defaults to None, not 0"}


def test_the_first_release_is_on_record():
    assert all(RELEASED["0.1.0"].values())


@pytest.mark.timeout(300)
def test_nothing_released_has_gone_or_narrowed():
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.release"], cwd=Path(__file__).parents[2], timeout=280
    )
    now = tomllib.loads(printed.decode())
    lost = [
        f"{version} {section}: {loss}"
        for version, record in RELEASED.items()
        for section, entries in record.items()
        for loss in losses(entries, now[section])
        if loss not in SAME_MEANING
    ]
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(
    ("options", "runs_again"), [({}, False), ({"retries": 0}, False), ({"retries": 1}, True)]
)
def test_an_agent_that_names_no_retries_still_has_none(options, runs_again):
    runtime = arcp.Runtime()

    @runtime.agent(**options)
    async def work(input, ctx):
        await ctx.log("begun")
        await asyncio.sleep(600 if ctx.attempt == 1 else 0)
        return ctx.attempt

    with SyncHarness() as harness:
        job = harness.connect(runtime).submit("work")
        harness.wait_for(job, arcp.events.Log)
        harness.restart(crash=True)
        if runs_again:
            assert job.result(timeout=10) == 2
        else:
            with pytest.raises(arcp.InternalError, match="runtime was lost"):
                job.result(timeout=10)
