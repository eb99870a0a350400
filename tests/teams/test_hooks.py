"""Hooks on one node: what they are told, and that nothing they do holds anything else up."""

import asyncio
import functools
import itertools
import logging
import sqlite3
import sys
import threading
from decimal import Decimal

import pytest

import arcp
from arcp import events
from arcp.store import postgres
from arcp.store import store as stores
from arcp.store.database import StoreError
from arcp.store.hook_calls import HookCalls
from arcp.testing import Harness, ManualClock, sample_runtime
from tests.operations.test_metrics import get
from tests.support.waiting import first, soon, until
from tests.teams.hooked import Heard, failures, forever, owed, paid

DELEGATES = {"agent.delegate": ["*"]}

# Registering


def no_parameters(): ...
def two(job, question): ...
def three(job, question, more): ...
def keyword(job, *, url): ...
def generator(job):
    yield


@pytest.mark.parametrize(
    ("occasion", "function", "name", "said"),
    [
        ("start", two, None, "not on 'start'"),
        ("end", no_parameters, None, r"end hook no_parameters must be a function of \(job\)"),
        ("end", two, None, "end hook two must be .* 'question'"),
        ("question", three, None, "question hook three must be .* 'more'"),
        ("end", keyword, None, "hook keyword must be .* 'url'"),
        ("end", generator, None, "hook generator is a generator"),
        ("end", lambda job: None, None, "cannot be named '<lambda>'; pass a name="),
        ("question", two, "a\nb", r"cannot be named 'a\\nb'"),
        ("end", 3, None, "a hook is a function, not a int"),
        ("question", two, "taken", "the question hook taken is registered already"),
    ],
)
def test_a_wrong_hook_is_refused_by_name(occasion, function, name, said):
    runtime = arcp.Runtime()
    runtime.on("question", name="taken")(two)
    with pytest.raises(arcp.InvalidRequest, match=said):
        runtime.on(occasion, name=name)(function)


def test_a_bare_decorator_says_what_it_lacks():
    with pytest.raises(arcp.InvalidRequest, match=r'needs an occasion: write @runtime.on\("q'):
        arcp.Runtime().on(two)


async def test_a_hook_that_comes_after_the_start_is_refused(serve):
    with pytest.raises(arcp.InvalidRequest, match="before the runtime starts"):
        (await serve()).runtime.on("question")(two)


async def test_any_callable_is_a_hook_and_is_given_what_it_has_a_place_for():
    runtime, calls = sample_runtime(), []

    @runtime.on("question")
    @runtime.on("end")
    def both(job, question=None):
        assert threading.current_thread() is not threading.main_thread()
        calls.append(("both", question and question.prompt))

    @runtime.on("question")
    async def own_setting(job, url="its own"):
        calls.append(("own_setting", url))

    async def tagged(tag, job):
        calls.append((tag, job.status))

    runtime.on("end")(functools.partial(tagged, "partial"))
    runtime.on("end", name="unawaited")(lambda job: tagged("lambda", job))
    async with runtime.connect() as session:
        await soon(session.invoke("ask", "Sure?", on_input=lambda _: "yes"))
    assert sorted(calls, key=str) == [
        ("both", "Sure?"),
        ("both", None),
        ("lambda", "success"),
        ("own_setting", "its own"),
        ("partial", "success"),
    ]


# What a hook is told


async def test_a_hook_gets_the_job_as_it_was_and_only_once_that_is_stored(serve, store):
    async def deploy(input, ctx):
        return await ctx.ask("Deploy?", bool, approvers=["local", "bob"])

    heard, stored = Heard(), []
    runtime = heard.runtime(deploy, store=store)

    @runtime.on("end")
    async def reads(job):
        stored.append((await served.node.store.jobs.get(job.id)).status)

    served = await serve(runtime)
    job = await (await served.connect()).submit("deploy", labels={"team": "a"}, budget="USD:2")
    asked = await first(job, events.InputRequired)
    waiting = await job.info()
    await job.answer(asked.request_id, True)
    await soon(job.result())
    await paid(served)
    ((info, question),) = heard.questions
    assert info == waiting and info.status == "input_required"
    assert (question.request_id, question.prompt) == (asked.request_id, "Deploy?")
    assert (question.approvers, question.schema) == (asked.approvers, asked.schema)
    assert heard.ends == [await job.info()] and stored == ["success"]
    assert (info.labels, info.budget) == ({"team": "a"}, {"USD": Decimal(2)})


async def test_a_call_outlasts_its_job_and_its_charge_comes_back(serve, store):
    async def charged():
        rows = await served.node.store.database.rows("SELECT bytes FROM arcp_usage")
        return sum(row[0] for row in rows)

    async def is_swept():
        await served.node.sweep()
        return not await served.node.store.database.rows("SELECT id FROM arcp_jobs")

    heard, clock = Heard(broken=True), ManualClock()
    served = await serve(heard.runtime(store=store, clock=clock, resume_window=0))
    async with arcp.connect(served.url) as session:
        job = await session.submit("ask", "Sure?", ttl=0)
        await job.answer((await first(job, events.InputRequired)).request_id, "yes")
        await soon(job.result())
    await failures(served, 2)
    await until(lambda: not served.node.sessions)
    await served.node.committed()
    clock.advance(0.5)
    await until(is_swept)
    await served.node.sweep()
    rows = await served.node.store.database.rows("SELECT charged FROM arcp_hook_calls")
    rest = await charged() - sum(row[0] for row in rows)
    heard.broken = False
    clock.advance(1)
    await paid(served)
    assert heard.ended == [job.id] and heard.questions[0][0].status == "input_required"
    assert 0 < await charged() == rest < 1000  # Its tombstone is left.


async def test_every_way_of_ending_calls_once(serve, store):
    async def parent(input, ctx):
        children.extend([(await ctx.delegate("forever")).id for _ in range(20)])

    heard, clock, children = Heard(), ManualClock(), []
    served = await serve(heard.runtime(parent, forever, store=store, clock=clock, max_running=2))
    session = await served.connect()
    expected = {
        await session.submit("echo"): "success",
        await session.submit("fail"): "error",
        (family := await session.submit("parent", lease=DELEGATES)): "success",
    }
    assert (await heard.end_of(family)).children == children
    running = [await session.submit("forever", max_runtime=5) for _ in range(2)]
    for job in running:
        await until(lambda job=job: job.id in served.node.jobs)
    queued, late = await session.submit("echo"), await session.submit("echo", delay=60)
    overdue = await session.submit("echo", max_runtime=1)
    await queued.cancel()
    await late.cancel()
    clock.advance(2)
    await heard.end_of(overdue)
    clock.advance(3)
    expected |= dict.fromkeys([queued, late, *children], "cancelled")
    expected |= dict.fromkeys([overdue, *running], "timed_out")
    assert {job: (await heard.end_of(job)).status for job in expected} == expected
    await paid(served)
    assert len(heard.ends) == len(expected)
    assert isinstance((await heard.end_of(queued)).error, arcp.Cancelled)


async def test_an_end_that_the_store_overrules_is_told_as_it_was_stored(serve, store, monkeypatch):
    async def large(input):
        return "x" * 300_000

    heard = Heard()
    served = await serve(heard.runtime(large, store=store))
    if (database := served.node.store.database).shared:
        monkeypatch.setattr(postgres._Pool, "largest_value", 100_000)
        monkeypatch.setattr(stores, "_LARGE_BATCH", 100_000)
    else:
        async with database.transaction() as sql:
            sql.raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 100_000)
    info = await heard.end_of(await (await served.connect()).submit("large"))
    assert info.status == "error" and "cannot hold" in info.error.message


@pytest.mark.parametrize("agent", ["echo", "ask"])
async def test_a_submit_that_the_store_refuses_calls_nothing(serve, store, monkeypatch, agent):
    heard = Heard()
    served = await serve(heard.runtime(store=store))
    session, commit, refused = await served.connect(), served.node.store.commit, []

    async def fail_once(batch, *rest):
        if batch.new_jobs and not refused:
            refused.append(batch)
            raise StoreError("the disk is full")
        return await commit(batch, *rest)

    monkeypatch.setattr(served.node.store, "commit", fail_once)
    with pytest.raises(arcp.InternalError, match="the disk is full"):
        await soon(session.submit(agent))
    await until(lambda: served.node.store_failure is None)
    accepted = await session.submit("echo")
    await heard.end_of(accepted)
    await paid(served)
    assert heard.ended == [accepted.id] and not heard.questions


@pytest.mark.parametrize("options", [{"durable": True}, {"retries": 5}], ids=str)
async def test_a_question_calls_once_however_often_its_job_runs_again(options):
    heard, runs = Heard(), []
    runtime = heard.on(arcp.Runtime(unload_after=0))

    @runtime.agent(**options)
    async def twice(input, ctx):
        runs.append(ctx.attempt)
        return [await ctx.ask("First?"), await ctx.ask("Second?")]

    async with Harness() as harness:
        job = await (await harness.connect(runtime)).submit("twice")
        for count, crash in (1, True), (2, False):
            await until(lambda count=count: len(heard.questions) == count)
            await harness.advance(0)
            await harness.restart(crash=crash, grace=0)
            await soon(job.answer(heard.questions[-1][1].request_id, "yes"))
        assert await soon(job.result()) == ["yes", "yes"]
        await harness.advance(0)
        assert [question.prompt for _, question in heard.questions] == ["First?", "Second?"]
    assert len(runs) >= 3


# Failures


async def test_back_off_doubles_up_to_its_cap_and_ends_loudly(caplog):
    runtime, tries = sample_runtime(limits=arcp.Limits(hook_patience=1000)), []
    heard = Heard()
    heard.on(runtime)

    @runtime.on("end")
    def broken(job):
        tries.append(harness.clock.now())
        raise ConnectionError("the receiver is down")

    async with Harness() as harness:
        job = await (await harness.connect(runtime)).submit("echo")
        await harness.advance(5000)
    gaps = [round(later - earlier) for earlier, later in itertools.pairwise(tries)]
    assert gaps == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] and heard.ended == [job.id]
    assert [record.levelname for record in caplog.records] == [*["WARNING"] * 3, "ERROR"]
    assert f"the end hook broken is given up for job {job.id}, after 12 tries" in caplog.text
    assert "ConnectionError: the receiver is down" in caplog.text


async def exits(release):
    sys.exit(1)


async def raises_cancelled(release):
    raise asyncio.CancelledError


async def cancels_itself(release):
    asyncio.current_task().cancel()
    await forever()


async def hangs(release):
    await forever()


async def ignores_its_timeout(release):
    while not release.is_set():
        try:
            await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            continue


def exits_in_a_thread(release):
    sys.exit(1)


def blocks(release):
    release.wait(20)


@pytest.mark.parametrize(
    "misdeed",
    [
        exits,
        raises_cancelled,
        cancels_itself,
        hangs,
        ignores_its_timeout,
        exits_in_a_thread,
        blocks,
    ],
)
async def test_a_hook_that_misbehaves_is_called_again_and_holds_nothing_up(serve, misdeed):
    heard, clock, release, calls = Heard(), ManualClock(), threading.Event(), []
    runtime = heard.runtime(clock=clock, limits=arcp.Limits(hook_timeout=0.2))

    @runtime.on("end")
    def bad(job):
        calls.append(job.id)
        return misdeed(release) if len(calls) == 1 else None

    served = await serve(runtime)
    session = await served.connect()
    try:
        job = await session.submit("echo")
        await until(lambda: calls)
        other = await session.submit("echo")
        await heard.end_of(other)
        await failures(served, 1)
        clock.advance(1)
        await paid(served)
    finally:
        release.set()
    assert calls == [job.id, other.id, job.id] and len(heard.ends) == 2


async def test_one_callers_flood_does_not_keep_anothers_question_waiting(serve, store):
    runtime, begun, release = sample_runtime(store=store), [], asyncio.Event()

    @runtime.on("question")
    async def slow(job):
        begun.append(job.principal)
        if job.principal == "flood":
            await release.wait()

    @runtime.agent
    async def many(input, ctx):
        await asyncio.gather(*(ctx.ask(f"{number}?") for number in range(300)))

    served = await serve(runtime)
    async with runtime.connect("flood") as flood, runtime.connect("other") as other:
        await flood.submit("many")

        async def is_flooded():
            return await owed(served) == {"question:slow": 300} and len(begun) == 32

        await until(is_flooded)
        for _ in range(3):
            await other.submit("ask")
        await until(lambda: begun.count("other") == 3)
        assert begun.count("flood") == 32
        release.set()
        await paid(served)
    assert len(begun) == 303


async def test_a_flood_is_seen_past_however_many_callers_have_calls_that_wait(serve):
    runtime, begun = sample_runtime(clock=ManualClock()), []

    @runtime.on("end")
    async def uneven(job):
        begun.append(job.principal)
        if job.principal == "flood":
            await forever()
        if job.principal != "zoe":
            raise ConnectionError

    served = await serve(runtime)
    for number in range(150):
        async with runtime.connect(f"caller{number}") as session:
            await session.submit("echo")
    await failures(served, 150)
    async with runtime.connect("flood") as flood, runtime.connect("zoe") as zoe:
        await soon(asyncio.gather(*(flood.invoke("echo") for _ in range(250))))
        await zoe.submit("echo")
        await until(lambda: "zoe" in begun)
    assert begun.count("flood") == 32
    await served.node.crash()


async def test_an_outcome_waits_for_a_store_that_fails(serve, monkeypatch, caplog):
    heard, clock = Heard(), ManualClock()
    served = await serve(heard.runtime(clock=clock))

    async def fail(*_):
        raise StoreError("the disk is full")

    with monkeypatch.context() as broken:
        broken.setattr(HookCalls, "settle", fail)
        await (await served.connect()).submit("echo")
        await until(lambda: "cannot keep track of hooks' calls" in caplog.text)
    clock.advance(1)
    await paid(served)
    assert len(heard.ends) == 1


async def test_metrics_count_calls_failures_and_debts(serve, store):
    heard, clock = Heard(broken=True), ManualClock()
    served = await serve(heard.runtime(store=store, clock=clock))

    async def figures():
        lines = (await get(served, "/metrics")).body.decode().splitlines()
        ends = [line.split() for line in lines if '{hook="heard",occasion="end"}' in line]
        return {name.partition("{")[0].removeprefix("arcp_hook_"): float(n) for name, n in ends}

    await (await served.connect()).submit("echo")
    await failures(served, 1)
    same = {"failures_total": 1, "calls_given_up_total": 0}
    assert await figures() == {"calls_total": 1, "calls_owed": 1, **same}
    heard.broken = False
    clock.advance(1)
    await paid(served)
    assert await figures() == {"calls_total": 2, "calls_owed": 0, **same}


# Stopping


async def test_a_stop_calls_the_hooks_also_of_the_jobs_that_it_ends(store):
    heard = Heard()
    async with heard.runtime(forever, store=store).connect() as session:
        await session.submit("forever")
        await soon(session.invoke("echo"))
    assert {job.agent: job.status for job in heard.ends} == {
        "echo@1": "success",
        "forever@1": "error",
    }


@pytest.mark.parametrize("connects", ["before the stop", "during the stop"])
async def test_a_hook_can_use_the_runtime_while_that_stops(store, connects):
    runtime, results, ready = sample_runtime(store=store), [], asyncio.Event()

    @runtime.on("end")
    async def fetch(job):
        if connects == "during the stop":
            ready.set()
            await until(lambda: runtime._host.node is None)
        async with runtime.connect(job.principal) as session:
            ready.set()
            await until(lambda: runtime._host.node is None)
            results.append(await (await session.subscribe(job.id)).result())

    async with runtime.connect() as session:
        await soon(session.invoke("echo", 7))
        await soon(ready.wait())
    assert results == [7] and not runtime._host.running


async def test_a_hook_can_answer_its_question():
    runtime = sample_runtime()

    @runtime.on("question")
    async def answer(job, question):
        async with runtime.connect(job.principal) as session:
            await (await session.subscribe(job.id)).answer(question.request_id, "yes")

    async with runtime.connect() as session:
        assert await soon(session.invoke("ask")) == {"answer": "yes"}


async def test_a_drain_waits_for_a_call(serve):
    runtime, done = sample_runtime(), []

    @runtime.on("end")
    async def slow(job):
        await until(lambda: not runtime._host.ready)
        done.append(job.id)

    await soon((await (await serve(runtime)).connect()).invoke("echo"))
    await soon(runtime.drain())
    assert len(done) == 1


async def test_in_memory_a_stop_tries_once_more_and_says_what_is_lost(caplog):
    heard = Heard(broken=True)
    runtime = heard.runtime(clock=ManualClock(), limits=arcp.Limits(hook_grace=0.3))
    runtime.on("end")(forever)
    async with asyncio.timeout(20), runtime.connect() as session:
        await session.invoke("echo")
        await until(lambda: heard.tries)
        heard.broken = False
    assert len(heard.ends) == 1
    (error,) = [record.message for record in caplog.records if record.levelno >= logging.ERROR]
    assert error == "the end hook forever loses 1 owed call, since the store is in memory"


async def test_a_runtime_with_no_hooks_writes_nothing_for_them(serve, store):
    served = await serve(store=store)
    await soon((await served.connect()).invoke("ask", on_input=lambda _: "yes"))
    assert await owed(served) == {}
    assert await HookCalls(served.node.store.database).last_seen() == {}


# Deleting


async def test_deleting_a_job_does_not_call_off_its_hooks(serve, store):
    heard, clock = Heard(broken=True), ManualClock()
    served = await serve(heard.runtime(store=store, clock=clock))
    job = await (await served.connect()).submit("echo", "a private input")
    await failures(served, 1)
    await job.delete()
    ((data,),) = await served.node.store.database.rows("SELECT data FROM arcp_hook_calls")
    assert job.id.encode() in data and b"private" not in data
    heard.broken = False
    clock.advance(1)
    assert (await heard.end_of(job)).status == "success"
