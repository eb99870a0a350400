"""Nothing follows a job's end, and a job is kept for a time that counts from there."""

import asyncio

from arcp_conformance.check import Level, Skip, require, same
from arcp_conformance.frames import timestamp
from arcp_conformance.runtime.samples import LONG_SLEEP, LONG_TICKER
from arcp_conformance.runtime.session import Job, Session
from arcp_conformance.runtime.target import Bench, check

# The specification leaves retention to the runtime. Only this extension lets a check set it.
_TTL = "x-vendor.arcp.ttl"


async def _nothing_follows(session: Session, jobs: list[Job], seconds: float) -> None:
    for job in jobs:
        await job.end()
    await session.settle(seconds + 0.3)
    for job in jobs:
        after = job.frames[job.frames.index(job.terminals[0]) + 1 :]
        # Some runtimes refuse a late cancel with a job.error, which is not an end.
        late = [str(frame) for frame in after if frame.get("payload.code") != "JOB_NOT_FOUND"]
        require(not late, "nothing after the job's end", late)


@check("end.distant-expiry", Level.ROBUST)
async def _(bench: Bench) -> None:
    """A lease that expires in an hour does not hold back the result"""
    session = await bench.session("lease_expires_at")
    await session.run("echo", {}, lease_constraints={"expires_at": timestamp(3600)})


@check("end.lease-timer", Level.ROBUST, waits=True)
async def _(bench: Bench) -> None:
    """No frame follows success, failure or cancellation when expires_at passes"""
    session = await bench.session("lease_expires_at")
    succeeds, first = await session.submit_expiring("echo", lambda _: {})
    fails, second = await session.submit_expiring("fail", lambda _: {})
    cancelled, third = await session.submit_expiring("ticker", lambda _: LONG_TICKER)
    await session.cancel(cancelled.id)
    await _nothing_follows(session, [succeeds, fails, cancelled], max(first, second, third))


@check("end.runtime-timer", Level.ROBUST, waits=True)
async def _(bench: Bench) -> None:
    """No frame follows success, failure or a timeout when max_runtime_sec passes"""
    session = await bench.session()
    work = {"echo": {}, "fail": {}, "ticker": LONG_TICKER}
    jobs = [await session.submit(agent, input, max_runtime_sec=1) for agent, input in work.items()]
    await _nothing_follows(session, jobs, 0.2)


@check("end.cancel-stops-agent", Level.MUST, "v1.0 §7.4")
async def _(bench: Bench) -> None:
    """A cancelled agent emits nothing more"""
    session = await bench.session()
    job = await session.submit("ticker", LONG_TICKER)
    await job.logged(1)
    await session.cancel(job.id)
    await _nothing_follows(session, [job], 0)


@check("end.race", Level.ROBUST)
async def _(bench: Bench) -> None:
    """When a cancel races the result, exactly one end is sent"""
    session = await bench.session()
    jobs = [await session.run("sleep", {"seconds": 0})]
    await session.cancel(jobs[0].id)  # this one is sure to lose
    for milliseconds in range(8):
        jobs.append(await session.submit_past_refusals("sleep", {"seconds": milliseconds / 1000}))
        await session.cancel(jobs[-1].id)
    await _nothing_follows(session, jobs, 0)


async def _status(session: Session, job: Job) -> list[str]:
    return [entry["status"] for entry in await session.listing() if entry["job_id"] == job.id]


@check("retention.finished-job", Level.ROBUST)
async def _(bench: Bench) -> None:
    """Another session can collect the result of a job that has just finished"""
    owner, collector = await bench.pair("subscribe")
    job = await owner.run("echo", {"a": 1})
    same("the result", await (await collector.subscribe(job.id, history=True)).value(), {"a": 1})


@check("retention.live-job", Level.ROBUST, waits=True)
async def _(bench: Bench) -> None:
    """A running job is not touched by its ttl"""
    session = await bench.session("list_jobs", _TTL)
    job = await session.submit("sleep", LONG_SLEEP, ttl_sec=0.3)
    await asyncio.sleep(1)
    status = await _status(session, job)
    require(status in (["running"], ["pending"]), "the job to be listed as running", status)
    same("the job's ends", [str(end) for end in job.terminals], [])


@check("retention.from-finish", Level.ROBUST, waits=True)
async def _(bench: Bench) -> None:
    """A job that works for longer than its ttl is kept for the ttl after it finishes"""
    session, ttl = await bench.session("list_jobs", _TTL), 3
    job = await session.run("sleep", {"seconds": ttl + 0.2}, ttl_sec=ttl)
    finished = asyncio.get_running_loop().time()
    await asyncio.sleep(0.5)
    status = await _status(session, job)
    if not status and asyncio.get_running_loop().time() - finished > ttl - 0.5:
        raise Skip("the runtime answered too slowly to tell")
    same("the job's listed status", status, ["success"])
