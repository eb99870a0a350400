"""`arcp.testing`, as a user's tests meet it."""

import asyncio
import subprocess
import sys
import threading
import time
from contextlib import suppress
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


# Restarts

HOUR = 3600


def runtime_with(*agents, **options):
    runtime = arcp.Runtime()
    for agent in agents:
        runtime.agent(**options or {"durable": True})(agent)
    return runtime


async def status(job):
    return (await job.info()).status


@pytest.mark.parametrize("crash", [False, True])
async def test_a_conversation_goes_on_over_restarts_on_each_store(store, crash):
    booked = []

    async def desk(input, ctx):
        await ctx.say("Name? ")
        name = await ctx.receive()
        await ctx.step("book", booked.append, name)
        await ctx.sleep(HOUR)
        await ctx.say(await ctx.receive())
        return await ctx.ask("Sure?", bool), ctx.attempt

    async with Harness() as harness:
        session = await harness.connect(runtime_with(desk), store=store)
        job = await session.submit("desk")
        await job.send("Ada")
        await harness.advance(HOUR - 1)
        await job.send("Early.")
        now = harness.clock.now()
        await harness.restart(crash=crash)
        await harness.advance(0)
        assert (harness.clock.now(), (await job.info()).waiting_for) == (now, "timer")
        await harness.advance(1)
        assert await status(job) == "input_required"
        question = await harness.wait_for(job, events.InputRequired)
        await harness.restart(crash=crash)
        await job.answer(question.request_id, True)
        assert (await soon(job.result()), booked) == ([True, 1], ["Ada"])
        said = [one.text for one in await collect(job.events()) if isinstance(one, events.Text)]
        assert said == ["Name? ", "Early."]


@pytest.mark.parametrize(("crash", "runs"), [(False, 1), (True, 2)])
def test_a_deploy_lets_a_running_step_finish_and_a_crash_repeats_it(crash, runs):
    begun, calls = threading.Event(), []

    def charge():
        calls.append("charge")
        begun.set()
        time.sleep(0.3 if len(calls) == 1 else 0)

    def order(input, ctx):
        ctx.step("charge", charge)
        return ctx.receive()

    with SyncHarness() as harness:
        job = harness.connect(runtime_with(order)).submit("order")
        assert begun.wait(TIMEOUT)
        harness.restart(crash=crash)
        job.send("done")
        assert (job.result(timeout=TIMEOUT), len(calls)) == ("done", runs)


@pytest.mark.parametrize("crash", [False, True])
async def test_jobs_without_retries_are_lost_and_ended_ones_keep_the_ttl_of_memory(crash):
    async with Harness() as harness:
        session = await harness.connect(sample_runtime())
        ended = await session.submit("echo", 1)
        lost = [await session.submit("ask"), await session.submit("sleep", {"seconds": HOUR})]
        await harness.wait_for(lost[0], events.InputRequired)
        await harness.restart(crash=crash, grace=0.05)
        for job in lost:
            with pytest.raises(arcp.InternalError) as raised:
                await soon(job.result())
            assert raised.value.details["cause"] == "runtime_lost"
        await harness.advance(599)
        assert await status(ended) == "success"
        await harness.advance(2)
        with pytest.raises(arcp.JobExpired):
            await ended.info()


async def test_many_restarts_in_a_row_keep_silent_closed_and_cut_sessions_apart():
    async def wait(input, ctx):
        return await ctx.receive()

    runtime = runtime_with(wait)
    async with Harness() as harness, asyncio.timeout(TIMEOUT):
        await (await harness.connect(runtime)).close()
        job = await (await harness.connect(runtime)).submit("wait")
        await harness.advance(0)
        for count in range(30):
            await harness.restart(crash=count % 2 == 0)
        harness.cut(stay_down=True)
        await harness.restart()
        harness.restore()
        await job.send("still here")
        assert await job == "still here"


@pytest.mark.parametrize("guarded", [True, False])
async def test_a_restart_can_bring_edited_code(guarded):
    async def before(input, ctx):
        await ctx.step("reserve", str, 1)
        return await ctx.receive()

    async def after(input, ctx):
        if not guarded or await ctx.changed("check first"):
            await ctx.step("check", str, 0)
        await ctx.step("reserve", str, 1)
        return (await ctx.receive()).upper()

    old, new = (runtime_with(code, name="order", durable=True) for code in (before, after))
    async with Harness() as harness:
        job = await (await harness.connect(old)).submit("order")
        await harness.advance(0)
        await harness.restart(new)
        job = await (await harness.connect(new)).subscribe(job.id)
        if guarded:
            await job.send("tea")
            assert await soon(job.result()) == "TEA"
        else:
            with suppress(arcp.InvalidRequest):  # The replay may end the job before it takes this.
                await job.send("tea")
            with pytest.raises(arcp.InternalError, match="diverged"):
                await soon(job.result())


async def test_a_restart_that_makes_no_sense_is_refused_and_stops_nothing():
    async with Harness() as harness:
        with pytest.raises(arcp.InvalidRequest, match="connect to one first"):
            await harness.restart()
        session, _ = [await harness.connect(sample_runtime()) for _ in range(2)]
        with pytest.raises(arcp.InvalidRequest, match="2 are running"):
            await harness.restart(sample_runtime())
        with pytest.raises(arcp.InvalidRequest, match="grace"):
            await harness.restart(grace=-1)
        assert await soon(session.invoke("echo", 1)) == 1


async def test_a_credential_outlasts_a_restart_but_not_the_test():
    live = set()

    class Keys:
        async def issue(self, request):
            live.add(request.id)
            return arcp.Credential(id=request.id, scheme="bearer", value="a-secret", endpoint="llm")

        async def revoke(self, id):
            live.discard(id)

    async def show(input, ctx):
        await ctx.receive()
        await ctx.say(str(ctx.credentials[0].value == "a-secret"))
        await ctx.receive()

    async with Harness() as harness:
        session = await harness.connect(runtime_with(show), credentials=Keys())
        job = await session.submit("show", lease={"model.use": ["*"]})
        await harness.restart()
        await job.send("go")
        assert (await harness.wait_for(job, events.Text)).text == "True"
        await harness.advance(HOUR)
        assert len(live) == 1
    assert not live


# The clock and durable jobs


async def ticks(pause, ctx):
    for _ in range(3):
        await ctx.step("work", time.sleep, 0.003)
        await ctx.sleep(pause)


def ticks_in_thread(pause, ctx):
    for _ in range(3):
        time.sleep(0.003)
        ctx.sleep(pause)


async def ticks_in_children(pause, ctx):
    for number in range(3):
        await (await ctx.delegate("nap", pause, key=number))


async def nap(pause, ctx):
    await ctx.sleep(pause)


@pytest.mark.parametrize("agent", [ticks, ticks_in_thread, ticks_in_children])
@pytest.mark.parametrize(("pause", "unload_after"), [(0.1, 60), (HOUR, 60), (HOUR, 0)])
async def test_one_advance_takes_several_sleeps_to_the_moment(agent, pause, unload_after):
    async with Harness() as harness:
        session = await harness.connect(runtime_with(agent, nap), unload_after=unload_after)
        lease = {"agent.delegate": ["*"]}
        job = await session.submit(agent.__name__, pause, lease=lease)
        await harness.advance(3 * pause - 0.01)
        assert await status(job) == "running"
        await harness.advance(0.01)
        assert await status(job) == "success"


async def test_an_advance_right_after_each_call_reaches_the_next_sleep(store):
    tries = []

    def flaky():
        tries.append(1)
        if len(tries) < 4:
            raise ConnectionError

    def slow(input, ctx):
        ctx.step("call", flaky, retry=arcp.Retry(4, delay=100, max_delay=100))
        for wait in (ctx.receive, lambda: ctx.ask("Go on?"), ctx.receive):
            wait()
            time.sleep(0.003)
            ctx.sleep(HOUR)

    async with Harness() as harness:
        job = await (await harness.connect(runtime_with(slow), store=store)).submit("slow")
        await harness.advance(400)
        assert (len(tries), (await job.info()).waiting_for) == (4, "message")
        await job.send("one")
        await harness.advance(HOUR)
        assert await status(job) == "input_required"
        await job.answer((await harness.wait_for(job, events.InputRequired)).request_id, "yes")
        await harness.advance(HOUR)
        assert (await job.info()).waiting_for == "message"
        await job.send("two")
        await harness.restart(crash=True)
        await harness.advance(HOUR)
        assert await status(job) == "success"


async def test_an_advance_unloads_a_job_and_keeps_its_run_limit():
    unloads = []

    async def idle(input, ctx):
        try:
            await ctx.receive()
        finally:
            unloads.append(1)

    async with Harness() as harness:
        job = await (await harness.connect(runtime_with(idle))).submit("idle", max_runtime=HOUR)
        await harness.advance(59)
        assert not unloads
        await harness.advance(1)
        assert (unloads, await status(job)) == ([1], "running")
        await harness.advance(HOUR - 60)
        assert await status(job) == "timed_out"


async def stuck(input, ctx):
    await ctx.step("wait", asyncio.sleep, HOUR)


async def stepping(input, ctx):
    while True:
        await ctx.step("spin", asyncio.sleep, 0)


async def napping(input, ctx):
    while True:
        await ctx.sleep(0)


async def delegating(input, ctx):
    while True:
        await (await ctx.delegate("nap", 0))


@pytest.mark.parametrize("agent", [stuck, stepping, napping, delegating])
async def test_an_agent_that_works_for_ever_holds_up_neither_the_clock_nor_the_others(agent):
    async with Harness() as harness, asyncio.timeout(TIMEOUT):
        session = await harness.connect(runtime_with(agent, nap))
        other = await session.submit("nap", HOUR)
        await harness.advance(0)
        endless = await session.submit(agent.__name__, lease={"agent.delegate": ["*"]})
        await harness.advance(0, patience=0.05)
        await harness.advance(HOUR, patience=0.2)
        await other
        assert await status(endless) == "running"


async def test_a_month_passes_at_once_beside_a_job_that_cannot_be_unloaded():
    async def held(input, ctx):
        async with asyncio.timeout(HOUR):
            await ctx.sleep(30 * 24 * HOUR)

    async with Harness() as harness, asyncio.timeout(TIMEOUT):
        job = await (await harness.connect(runtime_with(held))).submit("held")
        await harness.advance(30 * 24 * HOUR)
        assert await status(job) == "success"


async def test_the_clock_does_not_wait_for_a_job_that_is_not_durable():
    async with Harness() as harness:
        session = await harness.connect(sample_runtime())
        job = await session.submit("sleep", {"seconds": 3}, max_runtime=60)
        await harness.advance(60)
        assert await status(job) == "timed_out"
