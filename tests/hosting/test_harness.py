"""`arcp.testing`, as a user's tests meet it."""

import subprocess
import sys
from importlib.metadata import entry_points

import pytest

import arcp
from arcp import events
from arcp.testing import Harness, SyncHarness, sample_runtime
from tests.support.waiting import TIMEOUT, collect, soon

pytest_plugins = ["pytester"]

APP = """
import arcp
runtime = arcp.Runtime(store="sqlite:///real.db", tokens={"secret": "alice"})

@runtime.agent
def greet(name: str, ctx):
    return f"{ctx.ask('How?')}, {name}" if name == "Bo" else f"Hello, {name}"
"""
TESTS = """
import arcp, pytest
from app import runtime

def test_greets(arcp_harness):
    assert arcp_harness.connect(runtime).invoke("greet", "Ada") == "Hello, Ada"

def test_expires(arcp_harness):
    job = arcp_harness.connect(runtime).submit("greet", "Bo", expires_in=60)
    arcp_harness.advance(60)
    with pytest.raises(arcp.LeaseExpired):
        job.result()

def test_wrong(arcp_harness):
    assert arcp_harness.connect(runtime).invoke("greet", "Ada") == "Goodbye"
"""


def test_the_installed_plugin_needs_no_setup_and_leaves_the_real_store_alone(pytester):
    assert "arcp" in entry_points(group="pytest11").names
    pytester.makepyfile(app=APP, test_app=TESTS)
    result = pytester.runpytest_subprocess("-Werror", "-p", "no:asyncio", timeout=90)
    result.assert_outcomes(passed=2, failed=1)
    assert not (pytester.path / "real.db").exists()


def test_the_package_works_without_pytest_and_loads_the_runtime_only_when_used():
    program = """
import sys
sys.modules["pytest"] = sys.modules["pydantic"] = None
import arcp.testing
assert "arcp.runtime" not in sys.modules
with arcp.testing.SyncHarness() as harness:
    print(harness.connect(arcp.testing.runtime).invoke("ticker"))
"""
    done = subprocess.run(
        [sys.executable, "-Werror", "-c", program], capture_output=True, timeout=60
    )
    assert (done.stdout, done.stderr) == (b"{'n': 3}\n", b"")


def test_the_clock_ends_a_question_and_then_the_retention():
    with SyncHarness() as harness:
        session = harness.connect(sample_runtime(input_timeout=100), ttl=50)
        job = session.submit("ask")
        harness.wait_for(job, events.InputRequired)
        harness.advance(99)
        assert job.info().status == "input_required"
        harness.advance(1)
        with pytest.raises(arcp.Timeout):
            job.result(timeout=TIMEOUT)
        harness.advance(51)
        with pytest.raises(arcp.JobExpired):
            job.info()


async def test_a_job_ends_while_the_link_is_down_and_its_caller_misses_nothing():
    async with Harness() as harness:
        session = await harness.connect(sample_runtime())
        job = await session.submit("ticker", {"n": 2, "delay": 600}, max_runtime=5)
        harness.cut(stay_down=True)
        await harness.advance(5)
        with pytest.raises(TimeoutError):
            await soon(job.result(), 0.1)
        harness.restore()
        with pytest.raises(arcp.Timeout):
            await soon(job.result())
        assert [event.message for event in await collect(job.events())] == ["tick 0"]


async def test_principals_meet_in_the_same_copy_of_the_agents():
    async def who(input, ctx):
        return ctx.principal

    async with Harness() as harness:
        alice, again, bob = [await harness.connect(who, principal=name) for name in "aab"]
        assert await soon(alice.invoke("who")) == "a"
        assert (len(await collect(again.jobs())), await collect(bob.jobs())) == (1, [])
        with pytest.raises(arcp.InvalidRequest, match="first connect"):
            await harness.connect(who, ttl=1)


@pytest.mark.parametrize(
    ("agent", "error", "cause"),
    [
        ("echo", AssertionError, "ended without a Log"),
        ("ask", AssertionError, "no Log came"),
        ("fail", arcp.InternalError, "always fails"),
    ],
)
async def test_a_wait_for_an_event_that_never_comes_says_why(agent, error, cause):
    async with Harness() as harness:
        job = await (await harness.connect(sample_runtime())).submit(agent)
        with pytest.raises(error, match=cause):
            await harness.wait_for(job, events.Log, timeout=0.05 if agent == "ask" else TIMEOUT)
