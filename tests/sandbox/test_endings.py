"""A sandbox's processes end with their program, their call and their job."""

import asyncio
import secrets

import psutil
import pytest

import arcp
from arcp import events
from arcp.runtime.agents.programs import process
from tests.support.waiting import first, soon, until

pytestmark = pytest.mark.usefixtures("bubblewrap")


@pytest.fixture
def long():
    """A time to sleep for, by which a test knows its own processes."""
    return f"100.{secrets.randbelow(10**9):09}"


def sleepers(long):
    found = psutil.process_iter(["cmdline"])
    return [one for one in found if one.info["cmdline"] == ["sleep", long]]


async def test_what_a_program_leaves_running_has_ended_when_the_call_returns(run, long):
    script = f"setsid sleep {long} <&- >&- 2>&- & until grep -q sleep /proc/$!/comm; do :; done"
    assert (await run(script)).returncode == 0
    assert not sleepers(long)


async def test_a_cancel_gives_the_program_and_its_children_their_grace(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_GRACE", 4)
    child = "trap 'sleep 0.2; echo child >> log; exit' TERM; echo up >&2; sleep 60 & wait"
    script = f"trap 'echo parent >> log; exit' TERM; sh -c \"{child}\" & wait"
    runtime = arcp.Runtime()
    runtime.command("it", ["sh", "-c", script], cwd=tmp_path, sandbox=True)
    async with runtime.connect() as session:
        job = await session.submit("it", lease={"fs.write": [f"{tmp_path}/**"]})
        await first(job, events.Log)
        await job.cancel()
    assert sorted((tmp_path / "log").read_text().split()) == ["child", "parent"]


@pytest.mark.parametrize("ending", ["cancel", "shutdown", "return", "timeout"])
async def test_all_that_is_left_after_the_grace_is_killed(monkeypatch, long, ending):
    monkeypatch.setattr(process, "_GRACE", 0.2)
    runtime, up, tasks = arcp.Runtime(), asyncio.Event(), []
    argv = ["sh", "-c", f"trap '' TERM; setsid sleep {long} & sleep {long}"]

    @runtime.agent
    async def it(_, ctx):
        tasks.append(asyncio.create_task(ctx.run(argv)))
        await up.wait()
        if ending == "timeout":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(tasks[0], 0.01)
            return len(sleepers(long))
        return 0 if ending == "return" else await tasks[0]

    async with runtime.connect() as session:
        job = await session.submit("it")
        await until(lambda: len(sleepers(long)) == 2)
        up.set()
        if ending == "cancel":
            await job.cancel()
        elif ending != "shutdown":
            assert await soon(job.result()) == 0
        if ending != "shutdown":
            await until(lambda: not sleepers(long))
    assert not sleepers(long)
    (outcome,) = await soon(asyncio.gather(*tasks, return_exceptions=True))
    assert isinstance(outcome, arcp.Cancelled | asyncio.CancelledError)


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_cancel_at_any_moment_of_the_start_leaves_nothing(long, sandbox):
    runtime, me = arcp.Runtime(), psutil.Process()
    runtime.command("it", ["sleep", long], sandbox=sandbox)
    async with runtime.connect() as session:
        children, files = set(me.children()), me.num_fds()
        for milliseconds in range(0, 60, 3):
            job = await session.submit("it")
            await asyncio.sleep(milliseconds / 1000)
            await job.cancel()
        await until(lambda: set(me.children()) <= children and me.num_fds() <= files)
        await until(lambda: not sleepers(long))
