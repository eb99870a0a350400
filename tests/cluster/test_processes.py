"""Nodes as real processes, behind nginx where callers would be."""

import asyncio
import os
import signal
import sys
import time
from functools import partial

import pytest

import arcp
from arcp import events
from tests.cluster.fleet import messages
from tests.cluster.processes import NodeProcess, running
from tests.conformance.running import TOKENS, judge, with_verdict
from tests.support.daemon import require
from tests.support.nginx import Nginx
from tests.support.serving import ROOT
from tests.support.waiting import collect, first, soon, until

SAMPLES = "arcp.testing:runtime"


async def behind_nginx(stack, nodes):
    require("nginx")
    await stack.enter_async_context(running(*nodes))
    return stack.enter_context(Nginx([node.url for node in nodes])).url


async def test_the_conformance_suite_passes_through_nginx_on_three_nodes(stack, postgres_store):
    nodes = [NodeProcess("tests.cluster.proxied:runtime", postgres_store) for _ in range(3)]
    checks = await judge("runtime", await behind_nginx(stack, nodes), *TOKENS)
    passed = with_verdict("pass", checks)
    assert passed
    assert [str(entry) for id, entry in checks.items() if id not in passed] == []


async def test_a_rolling_restart_loses_nothing(stack, postgres_store):
    nodes = [NodeProcess(SAMPLES, postgres_store, "--token=alice=secret") for _ in range(2)]
    url, restarted = await behind_nginx(stack, nodes), asyncio.Event()

    async def keep_busy():
        ids = []
        async with arcp.connect(url, token="secret") as session:
            while not restarted.is_set():
                job = await session.submit("ticker", {"n": 4, "delay": 0.05})
                assert messages(await collect(job.events())) == [f"tick {n}" for n in range(4)]
                assert await job.result() == {"n": 4}
                ids.append(job.id)
        return ids

    async with asyncio.TaskGroup() as tasks:
        callers = [tasks.create_task(keep_busy()) for _ in range(6)]
        session = await stack.enter_async_context(arcp.connect(url, token="secret"))
        await session.invoke("sleep", {"seconds": 0.1}, ttl=0)
        for node in nodes:
            assert await node.terminate() == 0
            await node.start()
        restarted.set()
    ran = [id for caller in callers for id in caller.result()]
    assert sorted(ran) == sorted(job.id for job in await collect(session.jobs()))


async def test_a_paused_process_wakes_to_find_its_job_ended(stack, fleet):
    node = NodeProcess(SAMPLES, fleet.store, "--node-timeout=2")
    await stack.enter_async_context(running(node))
    direct = await stack.enter_async_context(arcp.connect(node.url))
    job = await direct.submit("ticker", {"n": 100_000, "delay": 0.002})
    await first(job, events.Log)
    node.pause()
    gateway = await fleet.gateway()
    watched = await (await gateway.connect()).subscribe(job.id)
    with pytest.raises(arcp.InternalError, match="runtime was lost"):
        await soon(watched.result())
    node.wake()
    with pytest.raises(arcp.InternalError, match="runtime was lost"):
        await soon(job.result())
    seen = messages(await collect(job.events()))
    assert seen == messages(await collect(watched.events()))
    assert await soon(direct.invoke("echo", 1)) == 1
    assert await gateway.node.store.jobs.log_lengths([job.id]) == {job.id: len(seen) + 1}


async def has_expired(session, job_id):
    try:
        await session.subscribe(job_id)
    except arcp.JobExpired:
        return True
    return False


async def test_nodes_whose_clocks_are_days_apart_keep_the_databases_time(stack, postgres_store):
    nodes = [
        NodeProcess("tests.cluster.skewed:runtime", postgres_store, env={"SKEW": str(skew)})
        for skew in (-200_000, 200_000)
    ]
    await stack.enter_async_context(running(*nodes))
    slow, fast = [await stack.enter_async_context(arcp.connect(node.url)) for node in nodes]
    for here, there in ((slow, fast), (fast, slow)):
        job = await here.submit("echo", 1, ttl=600, expires_in=600, max_runtime=600)
        assert await soon(job.result()) == 1
        kept = await there.subscribe(job.id)
        assert abs((await kept.info()).created_at.timestamp() - time.time()) < 600
        brief = await here.submit("echo", 1, ttl=0.05)
        await brief
        await until(partial(has_expired, there, brief.id))
    members = await fast.nodes()
    assert len(members) == 2
    assert all(abs(node.seen_at.timestamp() - time.time()) < 600 for node in members)


async def test_the_cluster_script_serves_until_it_is_interrupted():
    require("initdb", "nginx")
    script = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tests.cluster.up", "--port=0", "--nodes=2", "--max-running=5"),
        stdout=asyncio.subprocess.PIPE,
        cwd=ROOT,
    )
    try:
        said = (await soon(script.stdout.readuntil(b"ARCP_TOKEN="), 90)).decode()
        token = (await script.stdout.readline()).decode().strip()
        url = said.split("ARCP_URL=")[1].split()[0]
        async with arcp.connect(url, token=token) as session:
            assert await session.invoke("echo", 1) == 1
            assert [node.max_running for node in await session.nodes()] == [5, 5]
    finally:
        script.send_signal(signal.SIGINT)
        await soon(script.communicate(), 60)
    assert script.returncode == 0
    for pid in (line.split()[-1] for line in said.splitlines() if line.startswith("node")):
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)
