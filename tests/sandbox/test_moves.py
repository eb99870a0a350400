"""Programs whose job moves to another node of a cluster."""

import asyncio

import pytest

import arcp
from arcp.runtime.agents.programs import process
from tests.cluster.fleet import NODE_TIMEOUT, Fleet
from tests.support.waiting import soon, until

pytestmark = pytest.mark.usefixtures("bubblewrap")

# A later attempt says whether anything of the first still holds the lock.
SCRIPT = """
exec 9>> lock
if [ -e up ]; then flock -n 9 && echo alone || echo overlap; exit; fi
flock 9; {}; : > up; sleep 60 & wait
"""
MANNERS = {
    "deaf": "trap '' TERM",
    "slow": "trap 'sleep 0.2; : > clean; exit 1' TERM",
    "silent": "exec >&- 2>&-; trap 'exit 1' TERM",
}


@pytest.fixture
def fleet(serve, stack, postgres_store, monkeypatch):
    monkeypatch.setattr(process, "_GRACE", 0.5)
    return Fleet(serve, stack, postgres_store)


def offering(runtime, kind, manner, directory):
    argv = ["sh", "-c", SCRIPT.format(MANNERS[manner])]

    async def it(_, ctx):
        return (await ctx.run(argv, cwd=directory)).stdout

    if kind == "run":
        runtime.agent(durable=True)(it)
    else:
        runtime.command("it", argv, cwd=directory, retries=1, sandbox=kind == "sandboxed")
    return runtime


async def submit(fleet, directory):
    session = await (await fleet.gateway()).connect()
    return await session.submit("it", lease={"fs.write": [f"{directory}/**"]})


@pytest.mark.parametrize("manner", MANNERS)
@pytest.mark.parametrize("kind", ["plain", "run"])
async def test_a_stopping_node_ends_a_program_before_its_job_moves(
    fleet, tmp_path, monkeypatch, kind, manner
):
    if manner == "slow":
        monkeypatch.setattr(process, "_GRACE", 3)
    async with offering(fleet.runtime(), kind, manner, tmp_path).serve(port=0):
        job = await submit(fleet, tmp_path)
        await until((tmp_path / "up").exists)
        await fleet.add(offering(fleet.runtime(), kind, manner, tmp_path))
    assert await soon(job.result()) == "alone\n"
    assert (tmp_path / "clean").exists() == (manner == "slow")


@pytest.mark.parametrize("kind", ["plain", "sandboxed"])
async def test_so_it_does_one_whose_start_it_has_not_heard_of(fleet, tmp_path, monkeypatch, kind):
    async def never_hear(loop, sock, size):
        await asyncio.Event().wait()

    monkeypatch.setattr(process, "_GRACE", 3)
    async with offering(fleet.runtime(), kind, "deaf", tmp_path).serve(port=0):
        with monkeypatch.context() as patch:
            patch.setattr(type(asyncio.get_running_loop()), "sock_recv", never_hear)
            job = await submit(fleet, tmp_path)
            await until((tmp_path / "up").exists)
        await fleet.add(offering(fleet.runtime(), kind, "deaf", tmp_path))
    assert await soon(job.result()) == "alone\n"


async def test_a_node_that_is_cut_off_ends_its_program_only_when_it_is_back(fleet, tmp_path):
    async def is_unlocked():
        flock = await asyncio.create_subprocess_exec("flock", "-n", tmp_path / "lock", "true")
        return await flock.wait() == 0

    fleet.node_timeout, link = NODE_TIMEOUT, await fleet.link()
    await fleet.add(offering(fleet.runtime(store=link.store), "sandboxed", "deaf", tmp_path))
    job = await submit(fleet, tmp_path)
    await until((tmp_path / "up").exists)
    await fleet.add(offering(fleet.runtime(), "sandboxed", "deaf", tmp_path))
    link.stall()
    assert await soon(job.result()) == "overlap\n"
    link.flow()
    await until(is_unlocked)


async def test_a_halt_does_not_wait_for_a_client_that_came_during_a_grace(serve, tmp_path):
    runtime = arcp.Runtime(limits=arcp.Limits(handshake_timeout=60))
    script = "trap 'until [ -e go ]; do sleep 0.01; done' TERM; : > up; sleep 60 & wait"
    runtime.command("it", ["sh", "-c", script], cwd=tmp_path)
    served = await serve(runtime)
    await (await served.connect(reconnect=False)).submit("it")
    await until((tmp_path / "up").exists)
    halting = asyncio.create_task(served.node.crash())
    await served.raw(hello=False)
    (tmp_path / "go").touch()
    await soon(halting)
