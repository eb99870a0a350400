"""Whatever an agent, a tool or a step raises or does by mistake, only its own job fails."""

import asyncio
import logging
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

import anyio
import opentelemetry.trace  # noqa: F401 - With it loaded, each exception passes through a span.
import pytest

import arcp
from arcp import raised
from arcp.runtime.jobs.job import LATE_CALLS
from tests.hosting.unruly import app
from tests.hosting.web import web_server
from tests.support.serving import serve_process
from tests.support.waiting import first, soon, until

LEASE = {"tool.call": ["*"]}
KINDS = pytest.mark.parametrize("options", [{}, {"durable": True}], ids=str)


async def connect(serve, agent, *tools, **options):
    runtime = arcp.Runtime()
    for tool in tools:
        runtime.tool(tool)
    runtime.agent(name="echo")(lambda input: input)
    runtime.agent(name="work", **options)(agent)
    return await (await serve(runtime)).connect()


async def failure_of(session, input=None, kind=arcp.InternalError):
    with pytest.raises(kind) as caught:
        await soon(session.invoke("work", input, lease=LEASE))
    assert await soon(session.invoke("echo", 1)) == 1
    return caught.value


@KINDS
@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt])
async def test_an_exit_in_a_tool_or_a_step_fails_only_its_job(serve, options, error):
    def plain():
        raise error(2)

    async def awaited():
        raise error(2)

    def blocking(how, ctx):
        return ctx.call_tool(how) if how != "step" else ctx.step("exit", awaited)

    async def work(how, ctx):
        calls = {"step": lambda: ctx.step("exit", awaited), "thread": lambda: ctx.step("x", plain)}
        await asyncio.gather(calls.get(how, lambda: ctx.call_tool(how))())

    for agent, ways in (blocking, []), (work, ["thread"]):
        session = await connect(serve, agent, plain, awaited, **options)
        for how in ("plain", "awaited", "step", *ways):
            assert f"{error.__name__}: 2" in (await failure_of(session, how)).message


async def test_an_agent_may_still_catch_its_tools_exit(serve):
    def parse():
        sys.exit(2)

    async def work(input, ctx):
        try:
            await ctx.call_tool("parse")
        except SystemExit as error:
            return error.code

    assert await soon((await connect(serve, work, parse)).invoke("work", lease=LEASE)) == 2


async def test_a_durable_agent_replays_the_exit_of_a_step(serve):
    runs = []

    def parse():
        runs.append(1)
        sys.exit(2)

    async def work(input, ctx):
        with suppress(RuntimeError):
            await ctx.step("parse", parse)
        await ctx.sleep(0.02)
        return "went on"

    runtime = arcp.Runtime(unload_after=0)
    runtime.agent(durable=True)(work)
    assert await soon((await (await serve(runtime)).connect()).invoke("work")) == "went on"
    assert runs == [1]


@dataclass
class Checked:
    error: str = ""

    def __post_init__(self):
        if self.error:
            kinds = (SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError)
            raise next(kind for kind in kinds if kind.__name__ == self.error)


@pytest.mark.parametrize("others", [0, 6000])
async def test_an_exit_in_a_validator_refuses_only_that_value(serve, others):
    async def work(input: list[Checked], ctx):
        return len(await ctx.ask("Which?", list[Checked]))

    session = await connect(serve, work)
    job = await session.submit("work", [])
    question = await first(job, arcp.events.InputRequired)
    for name in ("SystemExit", "KeyboardInterrupt", "GeneratorExit", "CancelledError"):
        value = [{"error": name}] + [{"error": ""}] * others
        with pytest.raises(arcp.InternalError):
            await soon(session.submit("work", value))
        with pytest.raises(arcp.InternalError):
            await soon(job.answer(question.request_id, value))
    await soon(job.answer(question.request_id, [{}]))
    assert await soon(job.result()) == 1


def test_an_exit_from_a_signals_handler_is_not_an_agents():
    previous = signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))
    try:
        with pytest.raises(SystemExit) as signalled:
            signal.raise_signal(signal.SIGUSR1)
        with pytest.raises(SystemExit) as plain:
            sys.exit(0)
        assert raised.is_from_a_signal(signalled.value) and not raised.is_from_a_signal(plain.value)
    finally:
        signal.signal(signal.SIGUSR1, previous)


class Mute(Exception):
    def __str__(self):
        raise TypeError

    __repr__ = __str__


class Proxying(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


class Empty(Exception):
    def __len__(self):
        return 0


class Argless(Exception):
    @property
    def args(self):
        raise TypeError


@dataclass(frozen=True)
class Frozen(Exception):
    lock: object


def noted():
    error = ValueError("the cause")
    error.add_note("a note")
    return error


ERRORS = {
    "ValueError: the cause": noted,
    "Mute": Mute,
    "Proxying: why": lambda: Proxying("why"),
    "Empty: why": lambda: Empty("why"),
    "Argless: why": lambda: Argless("why"),
    "test_mistakes.Frozen": lambda: Frozen(threading.Lock()),
    "OSError: \\udc80": lambda: OSError("\udc80"),
    "ValueError: xxx": lambda: ValueError("x" * 200_000),
    "SyntaxError: bad": lambda: SyntaxError("bad", ("file", 1, 1, "text")),
}


@KINDS
@pytest.mark.parametrize("place", ["agent", "tool", "step", "def agent"])
async def test_an_exception_is_told_by_its_class_and_message(serve, caplog, options, place):
    async def throw(name: str):
        raise ERRORS[name]()

    async def work(name, ctx):
        if place == "step":
            await ctx.step("throw", throw, name, retry=arcp.Retry(2, delay=0.001))
        await (ctx.call_tool("throw", {"name": name}) if place == "tool" else throw(name))

    def blocking(name, ctx):
        ctx.call_tool("throw", {"name": name})

    session = await connect(serve, blocking if place == "def agent" else work, throw, **options)
    for name in ERRORS:
        caplog.clear()
        assert name in (await failure_of(session, name)).message
        assert "in throw" in caplog.text and len(caplog.text.encode()) < 100_000


@pytest.mark.parametrize("error", [KeyboardInterrupt, GeneratorExit, StopIteration])
async def test_an_agents_unusual_exception_is_named(serve, error):
    async def work(input):
        raise error

    assert error.__name__ in (await failure_of(await connect(serve, work))).message


async def test_a_cancel_from_nowhere_is_logged_with_its_place(serve, caplog):
    async def work(input):
        shared = asyncio.Future()
        shared.cancel()
        await shared

    assert "from within" in (await failure_of(await connect(serve, work))).message
    assert "await shared" in caplog.text


class Unencodable:
    def model_dump(self, **_):
        raise LookupError


async def test_an_error_keeps_its_code_in_a_group_and_with_any_details(serve, caplog):
    async def throw(error):
        raise error

    async def work(kind, ctx):
        details = {"what": {"object": object(), "hook": Unencodable()}[kind]}
        async with asyncio.TaskGroup() as group:
            group.create_task(throw(OSError("beside it")))
            group.create_task(throw(arcp.PermissionDenied("no", details=details)))

    session = await connect(serve, work)
    for kind in ("object", "hook"):
        error = await failure_of(session, kind, arcp.PermissionDenied)
        assert (error.message, list(error.details)) == ("no", ["omitted"])
    assert "beside it" in caplog.text


@pytest.mark.parametrize("blocking", [False, True])
async def test_the_context_of_an_earlier_job_does_not_cancel_a_later_one(serve, blocking):
    kept = []

    async def work(input, ctx):
        kept.append(ctx.http)
        if input:
            await kept[0].get("http://127.0.0.1:9")

    def plain(input, ctx):
        kept.append(ctx)
        kept[0].log("hello")

    session = await connect(serve, plain if blocking else work)
    await soon(session.invoke("work"))
    assert "ctx of another job" in (await failure_of(session, True)).message


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


async def test_closing_the_http_client_leaves_it_open_for_its_job(serve):
    async def work(url, ctx):
        async with ctx.http:
            await ctx.http.aclose()
        return (await ctx.http.get(url)).status_code

    def blocking(url, ctx):
        with ctx.http:
            ctx.http.close()
        return ctx.http.get(url).status_code

    async def hasty(url, ctx):
        return bool(ctx.http.get(url))

    session = await (await serve(work, blocking, hasty)).connect()
    with web_server(Hello) as url:
        lease = {"net.fetch": [f"{url}/**"]}
        for agent in ("work", "blocking"):
            assert await soon(session.invoke(agent, f"{url}/a", lease=lease)) == 204
        with pytest.raises(arcp.InternalError, match=r"call of get .* lacks its await"):
            await soon(session.invoke("hasty", f"{url}/a", lease=lease))


@pytest.mark.parametrize("limit", [asyncio.timeout, anyio.fail_after])
async def test_a_timeout_across_a_yield_reaches_its_generator(serve, limit):
    async def work(input):
        with suppress(TimeoutError):
            if limit is asyncio.timeout:
                async with limit(0.005):
                    while True:
                        yield "."
            with limit(0.005):
                while True:
                    yield "."
        yield "cut"

    assert (await soon((await connect(serve, work)).invoke("work"))).endswith(".cut")


async def test_a_generators_cleanup_that_raises_or_hangs_holds_no_slot(serve):
    async def work(hangs):
        try:
            while True:
                yield "."
        finally:
            await asyncio.sleep(600 if hangs else 0)
            raise OSError("in the cleanup")

    served = await serve(work, max_running=1, limits=arcp.Limits(cancel_grace=0.01))
    session = await served.connect()
    for hangs in (False, True):
        job = await session.submit("work", hangs)
        await soon(job.cancel())
        assert await soon(session.invoke("echo", 1)) == 1


async def test_the_context_works_from_a_threads_own_loop(serve):
    async def work(input, ctx):
        def in_thread():
            assert ctx.lease.pop("tool.call") and ctx.lease
            return asyncio.run(ctx.ask("Delete?", bool))

        return await ctx.step("ask", in_thread)

    session = await connect(serve, work)
    assert await soon(session.invoke("work", lease=LEASE, on_input=lambda _: False)) is False


STUBBORN = {
    "log": lambda ctx: ctx.log("again"),
    "say": lambda ctx: ctx.say("again"),
    "spend": lambda ctx: ctx.spend(1),
    "ask": lambda ctx: ctx.ask("Again?"),
    "write": lambda ctx: ctx.fs.write_bytes("none", b""),
}


@pytest.mark.parametrize("unloaded", [False, True])
@pytest.mark.parametrize("call", STUBBORN)
async def test_an_agent_that_catches_every_refusal_does_not_spin(
    serve, stack, monkeypatch, call, unloaded
):
    monkeypatch.setattr("arcp.runtime.jobs.job.LATE_CALLS", 0)
    tries, done = [], []

    async def work(input, ctx):
        with suppress(BaseException):
            await ctx.ask("Well?")
        while not done and len(tries) < 1000:
            tries.append(asyncio.current_task())
            with suppress(BaseException):
                await STUBBORN[call](ctx)

    runtime = arcp.Runtime(unload_after=0, limits=arcp.Limits(cancel_grace=0.001))
    runtime.agent(durable=unloaded)(work)
    job = await (await (await serve(runtime)).connect()).submit("work")
    stack.callback(done.append, True)
    await first(job, arcp.events.InputRequired)
    if not unloaded:
        await job.cancel()
    await until(lambda: tries)
    await soon(job.info())
    done.append(True)
    await soon(asyncio.wait([tries[0]]))
    assert len(tries) < 1000


REFUSED = {
    "spend": lambda ctx: ctx.spend(-1),
    "call_tool": lambda ctx: ctx.call_tool("search", '{"query": "text"}'),
    "ask": lambda ctx: ctx.ask("Well?", ["yes", "no"]),
    "sleep": lambda ctx: ctx.sleep(-1),
    "step": lambda ctx: ctx.step("nothing", None),
    "say": lambda ctx: ctx.say(None),
}


@pytest.mark.parametrize("durable", [False, True])
async def test_a_loop_that_repeats_a_refused_call_lets_others_run(serve, durable):
    async def work(call, ctx):
        others = asyncio.create_task(asyncio.sleep(0))
        for _ in range(3000):
            try:
                await REFUSED[call](ctx)
            except arcp.InvalidRequest as error:
                if others.done():
                    return error.message
        return None

    runtime = arcp.Runtime()
    runtime.agent(durable=durable)(work)
    session = await (await serve(runtime)).connect()
    refusals = {call: await soon(session.invoke("work", call)) for call in REFUSED}
    assert all(refusals.values()), refusals
    assert "Literal" in refusals["ask"]


async def test_a_thread_that_catches_every_refusal_does_not_spin(serve):
    took = []

    def work(input, ctx):
        with suppress(Exception):
            ctx.ask("Well?")
        began = time.monotonic()
        for _ in range(LATE_CALLS + 3):
            with suppress(Exception):
                ctx.sleep(1)
        took.append(time.monotonic() - began)

    job = await (await connect(serve, work)).submit("work")
    await first(job, arcp.events.InputRequired)
    await job.cancel()
    await until(lambda: took)
    assert took[0] > 0.05


async def misbehave(url):
    async with arcp.connect(url, reconnect=False) as session:
        for how in ("task", "group"):
            with pytest.raises(arcp.InternalError, match="Exit"):
                await soon(session.invoke("unruly", how))
        for how in ("gather all", "await one", "wait for one", "cancel all"):
            with pytest.raises(arcp.InternalError, match="all_tasks"):
                await soon(session.invoke("unruly", how))
        for how in ("callback", "stop"):
            assert await soon(session.invoke("unruly", how)) == "went on"


async def test_the_background_loop_outlasts_an_agents_tasks_and_callbacks(caplog):
    with caplog.at_level(logging.ERROR), arcp.sync.serve(app) as server:
        await misbehave(server.url)
    assert "tried to exit" in caplog.text and "stopped the event loop" in caplog.text


async def test_a_server_outlasts_them_too_and_exits_past_an_agent_that_never_stops():
    async with serve_process("tests.hosting.unruly:app", "--grace=0", "--store=memory") as process:
        await misbehave(process.url)
        async with arcp.connect(process.url, reconnect=False) as session:
            job = await session.submit("unruly", "for ever")
            await first(job, arcp.events.InputRequired)
            await job.cancel()
        process.terminate()
        assert await soon(process.wait()) == 0
