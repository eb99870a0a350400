"""Nothing follows a job's end."""

import asyncio
import itertools
import logging
from contextlib import suppress

import pytest

import arcp
from arcp.testing import ManualClock
from arcp.units import timestamp
from tests.support.waiting import collect, first, soon, until

HOUR = 3600
ENDS = ("job.result", "job.error")


def timers_of_jobs(clock):
    owners = (getattr(timer.callback, "__self__", None) for timer in clock._timers)
    return [owner for owner in owners if not isinstance(owner, asyncio.Event)]  # those are loops'


def tasks_of_jobs():
    return [task for task in asyncio.all_tasks() if task.get_name().startswith("job_")]


async def end_by(way, raw, clock, **limits):
    agent, input = {"result": ("echo", 1), "failure": ("fail", 1)}.get(way, ("ask", "Well?"))
    job_id = (await raw.submit(agent, input, **limits))["job_id"]
    if agent == "ask":
        await raw.expect("job.event")
    if way == "cancel":
        await raw.send("job.cancel", job_id=job_id)
    elif way == "timeout":
        clock.advance(900)  # the question's deadline
    return await raw.expect(*ENDS)


@pytest.mark.parametrize("limit", ["expires_at", "max_runtime"])
@pytest.mark.parametrize(
    ("way", "status"),
    [
        ("result", "success"),
        ("failure", "error"),
        ("cancel", "cancelled"),
        ("timeout", "timed_out"),
    ],
)
async def test_an_end_stops_every_timer_and_task(serve, way, status, limit):
    clock = ManualClock()
    served = await serve(clock=clock, ttl=10 * HOUR)
    raw = await served.raw()
    limits = {
        "expires_at": {"lease_constraints": {"expires_at": timestamp(clock.now() + HOUR)}},
        "max_runtime": {"max_runtime_sec": HOUR},
    }
    end = await end_by(way, raw, clock, **limits[limit])
    assert end["payload"]["final_status"] == status
    await until(lambda: not tasks_of_jobs() and not served.node.jobs)
    assert timers_of_jobs(clock) == []
    assert served.node.all_slots_free

    clock.advance(2 * HOUR)
    await raw.send("session.list_jobs")
    (listed,) = (await raw.expect("session.jobs"))["payload"]["jobs"]
    assert listed["status"] == status
    assert [frame for frame in raw.frames if "event_seq" in frame][-1] is end


@pytest.mark.parametrize(
    ("limit", "error", "status"),
    [("expires_in", arcp.LeaseExpired, "error"), ("max_runtime", arcp.Timeout, "timed_out")],
)
async def test_a_run_limit_cancels_the_agent_on_the_real_clock(serve, store, limit, error, status):
    cancelled = asyncio.Event()

    async def forever(input, ctx):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    session = await (await serve(forever, store=store)).connect()
    job = await session.submit("forever", **{limit: 0.3})
    with pytest.raises(error) as raised:
        await soon(job.result())
    assert not raised.value.retryable
    assert (await job.info()).status == status
    await soon(cancelled.wait())


@pytest.mark.parametrize("order", list(itertools.permutations(["result", "cancel", "clocks"])))
async def test_racing_ends_give_one_terminal_frame(serve, order):
    clock, go = ManualClock(), asyncio.Event()

    async def racer(input):
        with suppress(asyncio.CancelledError):
            await go.wait()
        return "done"

    served = await serve(racer, clock=clock)
    raw = await served.raw()
    expiry = {"expires_at": timestamp(clock.now() + 5)}
    job_id = (await raw.submit("racer", max_runtime_sec=5, lease_constraints=expiry))["job_id"]
    job = served.node.jobs[job_id]
    moves = {
        "result": go.set,
        "cancel": lambda: job.fail(arcp.Cancelled("now")),
        "clocks": lambda: clock.advance(5),
    }
    for move in order:
        moves[move]()
        await asyncio.sleep(0)
    await raw.expect(*ENDS)
    await until(lambda: not tasks_of_jobs())
    await raw.send("job.cancel", job_id=job_id)
    assert (await raw.expect("session.error"))["payload"]["code"] == "INVALID_REQUEST"
    await raw.send("session.list_jobs")
    (listed,) = (await raw.expect("session.jobs"))["payload"]["jobs"]
    (end,) = raw.of_type(*ENDS)
    assert listed["status"] == end["payload"]["final_status"]
    assert (listed["status"] == "success") == (order[0] == "result")
    assert (listed["status"] == "cancelled") == (order[0] == "cancel")
    assert len(await served.node.store.jobs.read(job_id, 0)) == 1


async def test_an_agent_that_swallows_cancellation_is_abandoned(serve, stack, caplog):
    clock, let_go, refused = ManualClock(), asyncio.Event(), []

    async def stubborn(input, ctx):
        await ctx.log("before")
        while not let_go.is_set():
            with suppress(asyncio.CancelledError):
                await let_go.wait()
            try:
                await ctx.log("after")
            except arcp.Cancelled as error:
                refused.append(error)
        return "too late"

    served = await serve(stubborn, clock=clock, max_running=1)
    stack.callback(let_go.set)  # or a failure here could never be torn down
    session = await served.connect()
    job = await session.submit("stubborn")
    await first(job, arcp.events.Log)
    await job.cancel()
    queued = await session.submit("echo", 1)
    assert (await queued.info()).status == "pending"  # the slot is the agent's during its grace

    clock.advance(arcp.Limits().cancel_grace)
    assert await soon(queued.result()) == 1
    assert "ignored cancellation" in caplog.text
    let_go.set()
    await until(lambda: not tasks_of_jobs())
    assert refused
    replay = await session.subscribe(job.id)
    assert [event.message for event in await collect(replay.events())] == ["before"]
    with pytest.raises(arcp.Cancelled):
        await replay.result()


async def test_a_context_that_outlives_its_job_can_do_nothing(serve, tmp_path):
    kept = []

    async def leaky(input, ctx):
        kept.append(ctx)

    session = await (await serve(leaky)).connect()
    job = await session.submit("leaky", lease={"fs.write": f"{tmp_path}/**"})
    await soon(job.result())
    (ctx,) = kept
    for late in (
        ctx.log("late"),
        ctx.write("late"),
        ctx.ask("late?"),
        ctx.put_artifact(b"late"),
        ctx.fs.write_text(tmp_path / "late", "late"),
    ):
        with pytest.raises(arcp.Cancelled):
            await soon(late)
    assert await collect((await session.subscribe(job.id)).events()) == []
    assert not list(tmp_path.iterdir())


async def test_cancelling_a_running_a_finished_and_an_unknown_job(serve, store):
    raw = await (await serve(store=store)).raw()
    job_id = (await raw.submit("sleep", {"seconds": HOUR}))["job_id"]
    await raw.send("job.cancel", {"reason": "enough"}, job_id=job_id)
    assert (await raw.read())["type"] == "job.cancelled"
    end = (await raw.read())["payload"]
    assert (end["final_status"], end["code"], end["message"]) == (
        "cancelled",
        "CANCELLED",
        "enough",
    )
    for target, code in ((job_id, "INVALID_REQUEST"), ("job_" + "0" * 26, "JOB_NOT_FOUND")):
        await raw.send("job.cancel", job_id=target)
        assert (await raw.read())["payload"]["code"] == code


async def test_a_refused_submit_leaves_no_job_and_no_timer(serve):
    clock = ManualClock()
    served = await serve(clock=clock)
    session = await served.connect()
    with pytest.raises(arcp.InvalidRequest, match="seconds"):
        await session.submit("sleep", {"seconds": "soon"}, max_runtime=1)
    assert timers_of_jobs(clock) == []
    assert await collect(session.jobs()) == []


@pytest.mark.parametrize(
    "error", [ValueError("bad"), SystemExit(3), ExceptionGroup("", [OSError()])]
)
async def test_an_agents_exception_fails_its_job_alone(serve, caplog, error):
    async def raises(input):
        raise error

    session = await (await serve(raises)).connect()
    with caplog.at_level(logging.ERROR), pytest.raises(arcp.InternalError) as raised:
        await soon(session.invoke("raises"))
    assert raised.value.retryable
    assert "Traceback" in caplog.text
    assert __file__ not in repr((raised.value.message, raised.value.details))
    assert await session.invoke("echo", 1) == 1


@pytest.mark.parametrize(
    "error",
    [
        arcp.PermissionDenied("no", details={"why": [1]}),
        arcp.InternalError("no", retryable=False),
        arcp.ARCPError("no", code="QUOTA", retryable=True),
    ],
)
async def test_an_agents_own_error_reaches_the_caller_as_raised(serve, error):
    async def raises(input):
        raise error

    session = await (await serve(raises)).connect()
    with pytest.raises(type(error)) as raised:
        await soon(session.invoke("raises"))
    for field in ("code", "message", "retryable", "details"):
        assert getattr(raised.value, field) == getattr(error, field)


@pytest.mark.parametrize("late", ["fail", "finish"])
async def test_a_second_end_before_the_commit_changes_nothing(serve, late):
    served = await serve()
    session = await served.connect()
    handle = await session.submit("sleep", {"seconds": 60})
    job = served.node.jobs[handle.id]
    job.fail(arcp.Cancelled("first"))
    job.fail(arcp.Timeout("second")) if late == "fail" else job.finish("success", b"r{}")
    with pytest.raises(arcp.Cancelled):
        await soon(handle.result())
    assert job.row.status == "cancelled" and job.row.state.error.code == "CANCELLED"


async def test_a_question_of_a_side_task_ends_with_the_job(serve):
    asking = []

    async def work(input, ctx):
        asking.append(asyncio.create_task(ctx.ask("Well?")))
        await asyncio.sleep(0)

    await soon((await (await serve(work)).connect()).invoke("work"))
    with pytest.raises(arcp.Cancelled):
        await soon(asking[0])


async def test_an_abandoned_agent_is_cancelled_once_more(serve):
    clock, swallowed, stopped = ManualClock(), asyncio.Event(), asyncio.Event()

    async def work(input, ctx):
        await ctx.log("up")
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        swallowed.set()
        try:
            await asyncio.sleep(30)
        finally:
            stopped.set()

    job = await (await (await serve(work, clock=clock)).connect()).submit("work")
    await first(job, arcp.events.Log)
    await job.cancel()
    await soon(swallowed.wait())
    clock.advance(arcp.Limits().cancel_grace)
    await soon(stopped.wait())


class Refused(arcp.ARCPError):
    def __init__(self, who):  # no super().__init__
        self.who = who


class Abort(BaseException):
    pass


@pytest.mark.parametrize(
    "error", [Refused("x"), Abort(), BaseExceptionGroup("", [Abort()])], ids=repr
)
async def test_whatever_an_agent_raises_ends_its_job(serve, error):
    async def raises(input):
        raise error

    session = await (await serve(raises)).connect()
    with pytest.raises(arcp.InternalError):
        await soon(session.invoke("raises"))


async def test_an_agent_whose_own_call_finds_the_lease_expired_is_stopped(serve):
    clock, stopped = ManualClock(), asyncio.Event()

    async def work(input, ctx):
        clock._now += 10  # as after a stall: the deadline has passed, its timer has not fired
        try:
            try:
                ctx.authorize("tool.call", "x")
            except arcp.ARCPError:
                await asyncio.Event().wait()
        finally:
            stopped.set()

    session = await (await serve(work, clock=clock, limits=arcp.Limits(cancel_grace=0.1))).connect()
    with pytest.raises(arcp.LeaseExpired):
        await soon(session.invoke("work", lease={"tool.call": "*"}, expires_in=5))
    clock.advance(60)
    await soon(stopped.wait())
