"""Plain functions as agents."""

import asyncio
import inspect
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler

import pytest

import arcp
from arcp import events
from arcp.runtime.agents import blocking_context
from arcp.runtime.agents.files import Files
from arcp.testing import ManualClock, sample_runtime
from tests.hosting.web import web_server
from tests.support.waiting import TIMEOUT, collect, first, soon, until


@dataclass
class Point:
    x: int


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("blocking", "original"),
    [
        (arcp.sync.Context, arcp.Context),
        (blocking_context.Files, Files),
        (arcp.sync.Session, arcp.Session),
        (arcp.sync.Job, arcp.Job),
    ],
)
def test_each_blocking_class_has_every_call_and_argument_of_its_original(blocking, original):
    for name in public(original) - {"fs"}:
        ours, theirs = getattr(blocking, name), getattr(original, name)
        if inspect.isfunction(theirs):
            wanted = inspect.signature(theirs).parameters
            offered = inspect.signature(ours).parameters
            assert [(one, offered[one].default) for one in offered if one in wanted] == [
                (one, wanted[one].default) for one in wanted
            ]


async def test_a_plain_function_reports_asks_and_spends(serve):
    def worker(input: int, ctx: arcp.sync.Context):
        ctx.log("started", "warning")
        ctx.thought("hm")
        ctx.status("busy")
        ctx.progress(1, 2)
        ctx.spend("0.25")
        return [ctx.ask("Where?", Point).x + input, ctx.principal, ctx.attempt, ctx.budget["USD"]]

    session, seen = await (await serve(worker)).connect(), []
    call = session.invoke(
        "worker", 1, budget="USD:1", on_event=seen.append, on_input=lambda _: {"x": 2}
    )
    total, principal, attempt, left = await soon(call)
    assert (total, principal, attempt, Decimal(left)) == (3, "local", 1, Decimal("0.75"))
    assert [event.kind for event in seen][:5] == ["log", "thought", "status", "progress", "metric"]


async def test_a_plain_function_uses_files_tools_children_and_artifacts(serve, tmp_path):
    runtime = sample_runtime()

    @runtime.tool
    def double(n: int) -> int:
        return 2 * n

    @runtime.agent
    def worker(ref: arcp.ArtifactRef, ctx):
        ctx.fs.write_bytes(tmp_path / "a.txt", ctx.fetch_artifact(ref))
        ctx.fs.write_text(tmp_path / "b.txt", ctx.fs.read_text(tmp_path / "a.txt").upper())
        with pytest.raises(arcp.PermissionDenied):
            ctx.authorize("fs.read", str(tmp_path.parent / "other"))
        with (tmp_path / "b.txt").open("rb") as file:
            stored = ctx.put_artifact(file)
        child = ctx.delegate("ticker", {"n": 2})
        return {
            "files": len(ctx.fs.glob(f"{tmp_path}/*.txt")),
            "tool": ctx.call_tool("double", {"n": 4}),
            "child": [[event.message for event in child.events()], child.result()],
            "stored": ctx.save_artifact(stored, tmp_path / "c").read_text(),
        }

    session = await (await serve(runtime)).connect()
    lease = {name: [f"{tmp_path}/**"] for name in ("fs.read", "fs.write")}
    lease |= {"tool.call": ["double"], "agent.delegate": ["ticker"]}
    result = await soon(session.invoke("worker", await session.put_artifact(b"hi"), lease=lease))
    child = [["tick 0", "tick 1"], {"n": 2}]
    assert result == {"files": 2, "tool": 8, "child": child, "stored": "HI"}


async def test_a_step_runs_in_the_agents_thread_and_may_use_the_context(serve):
    def worker(input, ctx):
        thread = threading.get_ident()

        def locate(x) -> Point:
            assert threading.get_ident() == thread
            ctx.log("inside")
            return Point(x)

        with pytest.raises(ZeroDivisionError):
            ctx.step("fails", lambda: 1 / 0)
        return ctx.step("locate", locate, 7).x

    session = await (await serve(worker)).connect()
    assert await soon(session.invoke("worker")) == 7


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(302 if self.path == "/open/away" else 200)
        self.send_header("Location", "/closed")
        self.end_headers()
        self.wfile.write(b"x" * 300_000)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


async def test_the_blocking_http_client_streams_and_is_held_to_the_lease(serve):
    def worker(url: str, ctx):
        with ctx.http.stream("GET", f"{url}/open/big") as response:
            size = sum(map(len, response.iter_bytes()))
        with pytest.raises(arcp.PermissionDenied, match="/closed"):
            ctx.http.get(f"{url}/open/away")
        pieces = {"content": iter([b"a", b"b"]), "headers": {"Content-Length": "2"}}
        echoed = ctx.http.post(f"{url}/open/", json=[1]).json()
        return size, echoed, ctx.http.post(f"{url}/open/", **pieces).text

    session = await (await serve(worker)).connect()
    with web_server(Mirror) as url:
        call = session.invoke("worker", url, lease={"net.fetch": [f"{url}/open/**"]})
        assert await soon(call) == [300_000, [1], "ab"]


async def test_an_agents_own_threads_share_its_context(serve):
    def worker(input, ctx):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ctx.log, map(str, range(100))))

    job = await (await (await serve(worker)).connect()).submit("worker")
    assert sorted(int(event.message) for event in await collect(job.events())) == [*range(100)]


@pytest.mark.parametrize(
    ("pieces", "result"), [(["é", "b"], "éb"), ([b"\xff", b"a"], b"\xffa"), ([], "")]
)
async def test_a_plain_generator_streams_its_result(serve, pieces, result):
    def worker(input):
        yield from pieces

    assert await soon((await (await serve(worker)).connect()).invoke("worker")) == result


async def test_two_hundred_blocked_functions_stall_nobody(serve, tmp_path):
    release, waiting = threading.Event(), []

    def blocked(input):
        waiting.append(input)
        return release.wait(TIMEOUT)

    def reader(path, ctx):
        return ctx.fs.read_text(path)

    (tmp_path / "a").write_text("read")
    session = await (await serve(blocked, reader)).connect()
    jobs = await asyncio.gather(*(session.submit("blocked") for _ in range(200)))
    await until(lambda: len(waiting) == 200)
    lease = {"fs.read": [f"{tmp_path}/*"]}
    assert await soon(session.invoke("reader", tmp_path / "a", lease=lease)) == "read"
    release.set()
    assert await soon(asyncio.gather(*jobs)) == [True] * 200


@pytest.mark.parametrize("wait", [lambda ctx: ctx.sleep(600), lambda ctx: ctx.ask("Well?")])
async def test_the_end_of_its_job_interrupts_a_call_and_refuses_later_ones(serve, tmp_path, wait):
    refusals = Future()

    def worker(input, ctx):
        ctx.log("waiting")
        calls = (wait, lambda ctx: ctx.log("late"), lambda ctx: ctx.fs.write_text(input, "late"))
        for call in calls:
            with pytest.raises(arcp.Cancelled):
                call(ctx)
        refusals.set_result(ctx.ended)
        return "late"

    session = await (await serve(worker)).connect()
    job = await session.submit("worker", tmp_path / "a", lease={"fs.write": [f"{tmp_path}/*"]})
    await first(job, events.Log)
    await job.cancel()
    assert await soon(asyncio.wrap_future(refusals))
    with pytest.raises(arcp.Cancelled):
        await soon((await session.subscribe(job.id)).result())
    assert not (tmp_path / "a").exists()


async def test_a_context_kept_past_a_success_is_fenced_off(serve):
    kept = []

    def worker(input, ctx):
        kept.append(ctx)

    session = await (await serve(worker)).connect()
    await soon(session.invoke("worker"))
    with pytest.raises(arcp.Cancelled):
        await asyncio.to_thread(kept[0].log, "late")


async def test_a_cancelled_generator_is_closed(serve):
    closed = threading.Event()

    def endless(input):
        try:
            while True:
                yield "more"
        finally:
            closed.set()

    job = await (await (await serve(endless)).connect()).submit("endless")
    await first(job, events.ResultChunk)
    await job.cancel()
    await until(closed.is_set)


async def test_a_stuck_thread_keeps_its_slot_only_for_the_grace(serve):
    clock, release = ManualClock(), threading.Event()

    def stuck(input, ctx):
        ctx.log("stuck")
        release.wait(TIMEOUT)

    session = await (await serve(stuck, max_running=1, clock=clock)).connect()
    job = await session.submit("stuck")
    await first(job, events.Log)
    await job.cancel()
    waiting = await session.submit("echo", 1)
    assert (await waiting.info()).status == "pending"
    clock.advance(arcp.Limits().cancel_grace)
    assert await soon(waiting.result()) == 1
    release.set()


@pytest.mark.parametrize(
    "error", [ValueError, StopIteration, SystemExit, KeyboardInterrupt, asyncio.CancelledError]
)
async def test_whatever_a_thread_raises_fails_only_its_job(serve, error):
    def worker(input):
        raise error

    session = await (await serve(worker)).connect()
    with pytest.raises(arcp.InternalError, match=error.__name__):
        await soon(session.invoke("worker"))
    assert await soon(session.invoke("echo", 1)) == 1


def test_a_thread_that_never_ends_lets_the_process_exit():
    program = """
import asyncio, threading, arcp
runtime = arcp.Runtime(limits=arcp.Limits(cancel_grace=0.05))
@runtime.agent
def stuck(input, ctx):
    ctx.log("stuck")
    threading.Event().wait()
async def main():
    async with runtime.connect() as session:
        print((await anext((await session.submit("stuck")).events())).message)
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, b"stuck\n"), done.stderr
