"""The blocking client."""

import asyncio
import io
import os
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from jupyter_client.manager import KernelManager

import arcp
from arcp import events
from arcp.testing import SyncHarness, sample_runtime
from tests.support.serving import ROOT
from tests.support.waiting import TIMEOUT

SLOW = {"n": 2, "delay": 600}


@dataclass
class Count:
    n: int


@pytest.fixture
def server():
    with arcp.sync.serve(sample_runtime()) as served:
        yield served


@pytest.fixture
def session(server):
    with arcp.sync.connect(server.url) as opened:
        yield opened


def python(program, *arguments, **options):
    command = [sys.executable, "-Werror", "-c", program, *arguments]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def the_only_job_is_cancelled(session):
    (info,) = session.jobs()
    with pytest.raises(arcp.Cancelled):
        session.subscribe(info.id).result(timeout=TIMEOUT)


def test_a_job_is_submitted_watched_and_listed(session):
    job = session.submit("ticker", {"n": 300})
    assert [event.message for event in job.events()] == [f"tick {n}" for n in range(300)]
    assert job.result(Count) == session.subscribe(job.id).result(Count) == Count(300)
    assert [info.id for info in session.jobs(status="success")] == [job.id] == [job.info().id]
    assert len(session.nodes()) == 1 and "ticker" in [agent.name for agent in session.agents]


def test_errors_keep_their_class(session):
    with pytest.raises(arcp.AgentNotAvailable):
        session.submit("nobody")
    with pytest.raises(arcp.InternalError):
        list(session.submit("fail").stream())
    with pytest.raises(arcp.InvalidRequest, match="time zone"):
        session.jobs(created_after="2030-01-01T00:00:00")


def test_a_wait_that_times_out_leaves_the_job_running(session):
    job = session.submit("ask")
    with pytest.raises(TimeoutError, match=job.id):
        job.result(timeout=0.01)
    job.answer(next(job.events()).request_id, "Ada")
    assert job.result() == job.result(timeout=0) == {"answer": "Ada"}


def test_a_streamed_result_is_read_and_saved(session, tmp_path):
    job = session.submit("blob", {"bytes": 5_000_000})
    assert b"".join(job.stream()) == job.save(tmp_path / "blob").read_bytes() == job.result()
    assert len(job.result()) == 5_000_000


@pytest.mark.parametrize("source", [bytes, io.BytesIO, lambda data: iter([data[:5], data[5:]])])
def test_an_artifact_goes_there_and_back(session, tmp_path, source):
    data, seen = os.urandom(600_000), []

    def note(done, total):
        seen.append((threading.current_thread(), done))

    ref = session.put_artifact(source(data), on_progress=note)
    assert seen[-1] == (threading.current_thread(), len(data))
    assert session.save_artifact(ref, tmp_path / "a").read_bytes() == data
    session.release_artifact(ref)
    with pytest.raises(arcp.ArtifactNotFound):
        session.fetch_artifact(ref)


def test_callbacks_run_in_the_calling_thread_and_may_use_the_session(session):
    threads = set()

    def answer(question):
        threads.add(threading.current_thread())
        return session.invoke("echo", question.prompt)

    def note(event):
        threads.add(threading.current_thread())

    assert session.invoke("ask", "Who?", on_input=answer, on_event=note) == {"answer": "Who?"}
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
def test_a_callback_that_raises_cancels_the_job(session, error):
    def refuse(event):
        raise error

    with pytest.raises(error):
        session.invoke("ticker", SLOW, on_event=refuse)
    the_only_job_is_cancelled(session)


def test_many_threads_share_a_session(session):
    with ThreadPoolExecutor(32) as pool:
        echoed = pool.map(lambda n: session.invoke("echo", n), range(500), timeout=TIMEOUT)
        assert list(echoed) == list(range(500))


def test_closing_ends_the_waits_of_other_threads(session):
    job = session.submit("ticker", SLOW)
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(job.result), pool.submit(list, job.events())]
        session.close()
        assert all(isinstance(wait.exception(TIMEOUT), arcp.Unavailable) for wait in waits)
    with pytest.raises(arcp.Unavailable):
        session.invoke("echo")


def test_it_works_under_a_running_event_loop_but_not_under_its_own(session):
    async def nested(event=None):
        return session.invoke("echo", 1)

    with ThreadPoolExecutor() as pool:
        assert pool.submit(asyncio.run, nested()).result(TIMEOUT) == 1
    with pytest.raises(arcp.InvalidRequest, match="blocking call"):
        session.invoke("ticker", on_event=nested)


def test_a_token_callable_may_itself_block_on_another_session(session):
    with (
        arcp.sync.serve(sample_runtime(tokens={"secret": "alice"})) as guarded,
        arcp.sync.connect(guarded.url, token=lambda: session.invoke("echo", "secret")) as second,
    ):
        assert second.submit("echo").info().principal == "alice"


def test_a_runtime_is_spawned():
    command = [sys.executable, "-m", "arcp", "serve", "arcp.testing:runtime", "--stdio"]
    with arcp.sync.spawn([*command, "--store", "memory"], cwd=ROOT) as session:
        assert session.invoke("echo", 1) == 1


def test_a_client_loads_no_runtime_survives_a_fork_and_exits_without_a_close(server):
    program = """
import os, sys, warnings, arcp
warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside a thread
session = arcp.sync.connect(sys.argv[1])
if os.fork() == 0:
    try:
        session.invoke("echo")
    except arcp.Unavailable as error:
        print(arcp.sync.connect(sys.argv[1]).invoke("echo", error.message), flush=True)
    os._exit(0)
os.wait()
print(session.invoke("echo", [name for name in sys.modules if name.startswith("arcp.runtime")]))
"""
    out, err = python(program, server.url).communicate(timeout=60)
    assert ("does not survive a fork" in out, out.splitlines()[1:], err) == (True, ["[]"], "")


def test_a_programs_exit_hook_finds_its_session_open(server):
    program = """
import atexit, sys
from arcp import sync
atexit.register(lambda: print(session.invoke("echo", "last words")))
session = sync.connect(sys.argv[1])
"""
    assert python(program, server.url).communicate(timeout=60) == ("last words\n", "")


def test_a_server_left_open_shuts_down_in_good_order_at_the_exit(tmp_path):
    program = """
import arcp
runtime = arcp.Runtime(store="sqlite:///jobs.db")
@runtime.agent
def waiting(input, ctx):
    ctx.ask("Well?")
next(arcp.sync.connect(arcp.sync.serve(runtime).url).submit("waiting").events())
"""
    command = [sys.executable, "-Werror", "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    with SyncHarness() as harness:
        (info,) = harness.connect(store=f"sqlite:///{tmp_path}/jobs.db").jobs()
    assert "shut down" in info.error.message


def test_a_server_closes_with_the_main_thread_and_its_agents_still_get_threads():
    program = """
import asyncio, threading, arcp
runtime, started, tidied = arcp.Runtime(), threading.Event(), threading.Event()
@runtime.agent
async def waiting(input):
    try:
        started.set()
        await asyncio.Event().wait()
    finally:
        await asyncio.to_thread(tidied.set)
arcp.sync.connect(arcp.sync.serve(runtime).url).submit("waiting")
started.wait(30)
threading.Thread(target=lambda: print(tidied.wait(30))).start()
"""
    assert python(program).communicate(timeout=90) == ("True\n", "")


def test_ctrl_c_ends_the_program_and_cancels_the_invoked_job(server, session):
    program = f"""
import signal, sys, arcp
signal.signal(signal.SIGINT, signal.default_int_handler)
arcp.sync.connect(sys.argv[1]).invoke("ticker", {SLOW}, on_event=lambda _: print(flush=True))
"""
    with python(program, server.url) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=TIMEOUT)[1].endswith("KeyboardInterrupt\n")
    the_only_job_is_cancelled(session)


def test_an_interrupted_read_leaves_the_job_and_loses_no_event():
    async def interrupting(input, ctx):
        await asyncio.to_thread(reading.wait, TIMEOUT)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await ctx.log(await ctx.ask("Still there?"))

    runtime, reading = arcp.Runtime(), threading.Event()
    runtime.agent(interrupting)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with arcp.sync.serve(runtime) as server, arcp.sync.connect(server.url) as session:
            job = session.submit("interrupting")
            seen = job.events()
            with pytest.raises(KeyboardInterrupt):
                reading.set()
                next(seen)
            question = next(seen)
            assert isinstance(question, events.InputRequired)
            job.answer(question.request_id, "yes")
            assert [event.message for event in seen if event.kind == "log"] == ["yes"]
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.fixture
def jupyter(tmp_path, monkeypatch):
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    # On TCP it picks ports long before it binds them. `tmp_path` can be too long for a socket.
    with tempfile.TemporaryDirectory() as sockets:
        manager = KernelManager(kernel_name="python3", transport="ipc", ip=f"{sockets}/kernel")
        manager.start_kernel()
        kernel = manager.client()
        try:
            kernel.start_channels()
            kernel.wait_for_ready(60)
            yield manager, kernel
        finally:
            kernel.stop_channels()
            manager.shutdown_kernel(now=True)


def test_a_jupyter_kernel_calls_is_interrupted_and_goes_on(server, session, jupyter):
    manager, kernel = jupyter

    def cell(code, on_print=lambda: None):
        printed = []

        def output(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                on_print()

        reply = kernel.execute_interactive(
            code, output_hook=output, timeout=60, stop_on_error=False
        )
        return reply["content"].get("ename") or "".join(printed)

    setup = "import arcp, asyncio; asyncio.get_running_loop()\n"
    assert cell(f"{setup}session = arcp.sync.connect({server.url!r})") == ""
    slow = f"session.invoke('ticker', {SLOW}, on_event=lambda _: print(end='.', flush=True))"
    assert cell(slow, manager.interrupt_kernel) == "KeyboardInterrupt"
    the_only_job_is_cancelled(session)
    assert cell("print(session.invoke('echo', 'again'))") == "again\n"
