"""An agent that blocks the event loop is named, and costs its node and its neighbours nothing."""

import asyncio
import logging
import os
import threading
import time

import pytest

import arcp
from arcp import deadlines
from arcp.runtime.upkeep import watchdog
from arcp.testing import sample_runtime
from tests.cluster.processes import NodeProcess, running
from tests.support.waiting import TIMEOUT, soon, until


class Warnings(logging.Handler):
    def __init__(self):
        super().__init__()
        self.blocks = []
        self.heard = threading.Event()

    def emit(self, record):
        if "has blocked" in record.getMessage():
            self.blocks.append(record)
            self.heard.set()


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(watchdog, "_TICK", 0.01)
    monkeypatch.setattr(watchdog, "_TOO_LONG", 0.05)
    handler, logger = Warnings(), logging.getLogger("arcp.runtime")
    logger.addHandler(handler)
    yield handler
    logger.removeHandler(handler)


@pytest.mark.parametrize("where", ["agent", "task", "callback"])
async def test_an_agent_is_named_while_it_blocks(serve, warnings, caplog, where):
    def culprit():
        return warnings.heard.wait(TIMEOUT)

    async def in_a_task():
        return culprit()

    async def stubborn(input):
        if where == "callback":
            done = asyncio.get_running_loop().create_future()
            done.get_loop().call_soon(lambda: done.set_result(culprit()))
            return await done
        return await asyncio.create_task(in_a_task()) if where == "task" else culprit()

    job = await (await (await serve(stubborn)).connect()).submit("stubborn")
    assert await soon(job.result()) is True
    record = warnings.blocks[0]
    assert record.job_id == job.id
    assert record.getMessage().startswith("agent stubborn@") and job.id in record.getMessage()
    assert f"{__file__}:{culprit.__code__.co_firstlineno + 1} in culprit" in record.getMessage()
    await until(lambda: " s in all" in caplog.text)


async def test_a_call_that_holds_the_gil_is_named_and_repeats_are_not(serve, warnings, monkeypatch):
    async def counter(input):
        return sum(range(20_000_000))

    monkeypatch.setattr(watchdog, "_BLOCKS_IN_WINDOW", 1)
    session = await (await serve(counter)).connect()
    for _ in range(2):
        await soon(session.invoke("counter"))
    assert len({record.job_id for record in warnings.blocks}) == 1
    assert "in counter" in warnings.blocks[0].getMessage()


def test_under_uvloop_the_place_begins_at_the_agent(warnings):
    async def stubborn(input):
        return warnings.heard.wait(TIMEOUT)

    async def main():
        runtime = arcp.Runtime()
        runtime.agent(stubborn)
        async with runtime.connect() as session:
            await soon(session.invoke("stubborn"))

    pytest.importorskip("uvloop").run(main())
    line = stubborn.__code__.co_firstlineno + 1
    assert f", at {__file__}:{line} in stubborn" in warnings.blocks[0].getMessage()


async def test_a_stall_that_used_no_cpu_and_was_not_seen_is_no_block(serve, warnings, monkeypatch):
    """It is what the watchdog's thread finds once a suspended process goes on."""
    looks, look, resumed = [], watchdog.Watchdog._look, threading.Event()

    def look_once_after_a_gap(self, passed):
        if resumed.is_set() and not looks:
            self._ticked_at -= 100
            look(self, passed)
            looks.append(passed)

    async def innocent(input):
        resumed.set()
        while not looks:
            time.sleep(0.001)

    monkeypatch.setattr(watchdog, "_TOO_LONG", 1)
    monkeypatch.setattr(watchdog.Watchdog, "_look", look_once_after_a_gap)
    await soon((await (await serve(innocent)).connect()).invoke("innocent"))
    assert warnings.blocks == []


async def test_the_watchdogs_thread_ends_with_the_runtime():
    def is_watching():
        return "arcp-watchdog" in {thread.name for thread in set(threading.enumerate()) - before}

    before = set(threading.enumerate())
    async with sample_runtime().serve("127.0.0.1", 0):
        await until(is_watching)
    assert not is_watching()


async def test_a_deadline_does_not_count_a_blocked_loop_but_still_comes(monkeypatch):
    monkeypatch.setattr(deadlines, "_LATE", 0.01)
    turns = 0
    with pytest.raises(TimeoutError):
        async with deadlines.timeout(0.004):
            while True:
                time.sleep(0.012)
                await asyncio.sleep(0)
                turns += 1
    assert turns > 16


async def test_a_blocked_node_lives_unless_it_blocks_for_too_long_or_is_killed(
    serve, stack, postgres_store, tmp_path
):
    nodes = [
        NodeProcess(
            "tests.sharing.blocking_app:runtime", postgres_store, "--node-timeout=2", env=env
        )
        for env in ({}, {}, {"LONGEST_BLOCK": "1"})
    ]
    await stack.enter_async_context(running(*nodes))
    jobs, echoes = [], []
    for number, node in enumerate(nodes):
        os.mkfifo(pipe := tmp_path / str(number))
        session = await stack.enter_async_context(arcp.connect(node.url, reconnect=False))
        jobs.append(await session.submit("freeze", str(pipe)))
        await until(pipe.with_suffix(".armed").exists)
        echoes.append(asyncio.create_task(session.invoke("echo", number)))
    try:
        observer = await (await serve(store=postgres_store, node_timeout=2)).connect()
        await nodes[1].kill()
        for job in jobs[1:]:
            with pytest.raises(arcp.InternalError, match="runtime was lost"):
                await soon((await observer.subscribe(job.id)).result())
        assert not echoes[0].done()
        (tmp_path / "0").write_text(".")
        assert await soon(jobs[0].result()) == "thawed"
        assert await soon(echoes[0]) == 0
    finally:
        for node in nodes:
            await node.kill()
        await soon(asyncio.gather(*echoes, return_exceptions=True))
