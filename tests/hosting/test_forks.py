"""A process that an agent forks takes nothing of the runtime along."""

import asyncio
import os
import signal
import socket
import sys
from pathlib import Path
from subprocess import PIPE, run
from urllib.parse import urlsplit

import pytest

import arcp
from tests.stdio.test_serving import HELLO, frames, results, submit
from tests.support.serving import serve_process
from tests.support.waiting import soon, until

APP = str(Path(__file__).with_name("forking_app.py"))


async def test_children_of_arcp_serve_end_as_any_do_and_keep_nothing_open(tmp_path):
    async with (
        serve_process(APP, cwd=tmp_path) as server,
        arcp.connect(server.url, reconnect=False) as session,
    ):
        assert await soon(session.invoke("terminate")) == -signal.SIGTERM
        for agent in ("exit_in_thread", "exit_on_loop", "exit_in_step"):
            assert await soon(session.invoke(agent, 3)) == 3
        assert await soon(session.invoke("fall_through")) == 0
        for method in ("fork", "spawn"):
            assert await soon(session.invoke("in_pool", method)) == 42

        port = urlsplit(server.url).port
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        job = await session.submit("leave_a_child")
        child = await soon(job.result())
        try:
            server.kill()
            assert await soon(reader.read(), 5) == b""
            await until(lambda: server.returncode)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", port))
            async with arcp.Runtime(store=f"sqlite:///{tmp_path}/jobs.db").connect() as again:
                assert await soon((await again.subscribe(job.id)).result()) == child
        finally:
            writer.close()
            os.kill(child, signal.SIGKILL)


async def test_a_signal_to_a_child_does_not_reach_the_handlers_of_its_parents_loop(tmp_path):
    server = await asyncio.create_subprocess_exec(sys.executable, APP, cwd=tmp_path, stdout=PIPE)
    try:
        url = (await soon(server.stdout.readline(), 60)).decode().strip()
        async with arcp.connect(url, reconnect=False) as session:
            for _ in range(2):
                assert await soon(session.invoke("terminate")) == -signal.SIGTERM
    finally:
        server.kill()
        await soon(server.communicate())


async def test_a_child_does_not_keep_the_wire_of_stdio_open(tmp_path):
    server = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "arcp", "serve", APP, "--stdio", cwd=tmp_path, stdin=PIPE, stdout=PIPE
    )
    try:
        server.stdin.write(HELLO + submit("leave_a_child"))
        while not (found := results(frames(await soon(server.stdout.readline(), 60)))):
            assert not server.stdout.at_eof()
    finally:
        server.kill()
    try:
        await soon(server.communicate(), 5)
        assert server.stdout.at_eof()
    finally:
        os.kill(found[0], signal.SIGKILL)


SCRIPT = """
import os, sys, arcp.sync, arcp.testing
runtime = arcp.testing.sample_runtime(store="sqlite:///jobs.db")
with arcp.sync.serve(runtime) as server, arcp.sync.connect(server.url) as session:
    if not (child := os.fork()):
        sys.exit(3)
    print(session.invoke("echo", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
"""


def test_a_child_that_exits_through_its_parents_blocks_closes_nothing(tmp_path):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SCRIPT]
    done = run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("3\n", "")
