"""What users' code does to the process that it shares with the runtime."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest

import arcp
from arcp.cli.program import execute
from arcp.testing import sample_runtime
from tests.cli.processes import ending
from tests.support.serving import serve_process
from tests.support.waiting import collect, soon, until

UNRULY = """
import asyncio, concurrent.futures, logging.config, threading
import arcp
from arcp.cli.hosting import leftovers

leftovers._QUIET = 0.1
logging.config.dictConfig({"version": 1})
threading.Thread(target=threading.Event().wait, name="consumer").start()
runtime = arcp.Runtime(store="memory", limits=arcp.Limits(cancel_grace=0.1))

@runtime.agent
async def clog(input):
    loop = asyncio.get_running_loop()
    loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(1))
    loop.run_in_executor(None, (release := threading.Event()).wait)
    await loop.getaddrinfo("localhost", 1)
    release.set()
    logging.config.dictConfig({"version": 1})
    raise RuntimeError("on record")
"""


async def test_arcp_serve_logs_resolves_and_exits_whatever_the_app_leaves_running(tmp_path):
    (tmp_path / "app.py").write_text(UNRULY)
    options = ("--grace", "10ms", "--no-uvloop")
    async with serve_process("app.py", *options, cwd=tmp_path, stderr=PIPE) as server:
        async with arcp.connect(server.url) as session:
            with pytest.raises(arcp.InternalError, match="on record"):
                await soon(session.invoke("clog"))
        server.send_signal(signal.SIGTERM)
        status, _, log = await ending(server)
    assert (status, "on record" in log, "the thread consumer" in log) == (0, True, True)


def test_an_app_that_arcp_run_loads_may_run_a_loop_of_its_own(tmp_path, monkeypatch, capfd):
    (tmp_path / "looping_app.py").write_text(
        "import asyncio, contextvars, arcp\n"
        "runtime, answer = arcp.Runtime(), contextvars.ContextVar('answer')\n"
        "answer.set(asyncio.run(asyncio.sleep(0, 42)))\n"
        "runtime.agent(name='tell')(lambda input: answer.get())\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(execute, ["run", "tell", "--app", "looping_app"]).result(60) == 0
    assert capfd.readouterr().out == "42\n"


async def test_files_move_while_the_default_executor_is_full(tmp_path):
    loop, release = asyncio.get_running_loop(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))
    clog = loop.run_in_executor(None, release.wait, 60)
    (tmp_path / "in").write_bytes(b"data")
    try:
        async with asyncio.timeout(5), sample_runtime().connect() as session:
            ref = await session.put_artifact(tmp_path / "in")
            assert await session.fetch_artifact(ref) == b"data"
    finally:
        release.set()
        await clog


async def test_a_change_of_directory_moves_no_lease_and_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    lease = {"fs.read": ["data/**"]}
    runtime = sample_runtime(store="sqlite:///jobs.db", policy=arcp.Policy(lease=lease))
    runtime.agent(name="wander")(lambda path: os.chdir(path))
    async with runtime.connect() as first:
        await soon(first.invoke("wander", "elsewhere"))
        lost = runtime._host.node
        runtime._host._replace()
        await until(lambda: runtime._host.node not in (None, lost))
        async with runtime.connect() as second:
            assert len(await collect(second.jobs())) == 1
            job = await second.submit("echo", lease=lease)
            assert job.lease == {"fs.read": [f"{tmp_path.resolve()}/data/**"]}
