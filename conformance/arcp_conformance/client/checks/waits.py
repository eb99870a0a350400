"""No wait outlives its session, and a refusal ends the one call that it answers."""

import asyncio
from collections.abc import Awaitable, Callable

from arcp_conformance.check import Level, same
from arcp_conformance.client.driver import Call
from arcp_conformance.client.target import Stage, check
from arcp_conformance.frames import Frame, ulid
from arcp_conformance.wire import Wire


async def drains(stage: Stage, start: Callable[[], Awaitable[tuple[Wire, Call]]]) -> None:
    """The call that `start` leaves waiting raises, after a close and after a cut."""
    for orderly in (True, False):
        wire, waiting = await start()
        await asyncio.sleep(0.1)  # lets a wait that sends no frame begin
        if orderly:
            await wire.close()
        else:
            wire.cut()
        await waiting.raises()
        await stage.leave()


@check("client.lost.handshake", Level.ROBUST)
async def _(stage: Stage) -> None:
    """Connecting raises when the connection ends before the welcome"""

    async def start() -> tuple[Wire, Call]:
        connecting, wire, _ = await stage.dial()
        return wire, connecting

    await drains(stage, start)


@check("client.lost.submit", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A submit raises when the connection ends"""

    async def start() -> tuple[Wire, Call]:
        script = await stage.session()
        return script.wire, (await stage.submit(script))[0]

    await drains(stage, start)


@check("client.lost.result", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A wait for a result raises when the connection ends"""

    async def start() -> tuple[Wire, Call]:
        script = await stage.session()
        return script.wire, await stage.call("result", job_id=await stage.job(script))

    await drains(stage, start)


@check("client.lost.events", Level.ROBUST)
async def _(stage: Stage) -> None:
    """An event stream raises when the connection ends, rather than seem complete"""

    async def start() -> tuple[Wire, Call]:
        script = await stage.session()
        job_id = await stage.job(script)
        await script.log(job_id, "one of many")
        return script.wire, await stage.call("logs", job_id=job_id)

    await drains(stage, start)


@check("client.lost.list", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A listing raises when the connection ends"""

    async def start() -> tuple[Wire, Call]:
        wire = (await stage.session("list_jobs")).wire
        return wire, (await stage.request(wire, "list", "session.list_jobs"))[0]

    await drains(stage, start)


async def _subscribe(stage: Stage, wire: Wire) -> tuple[Call, Frame]:
    return await stage.request(wire, "subscribe", "job.subscribe", job_id=f"job_{ulid()}")


@check("client.lost.subscribe", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A subscribe raises when the connection ends"""

    async def start() -> tuple[Wire, Call]:
        wire = (await stage.session("subscribe")).wire
        return wire, (await _subscribe(stage, wire))[0]

    await drains(stage, start)


@check("client.refused.submit", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A session.error in place of job.accepted raises its code"""
    script = await stage.session()
    submitting, submit = await stage.submit(script)
    await script.refuse(submit, "AGENT_NOT_AVAILABLE")
    await submitting.raises("AGENT_NOT_AVAILABLE")
    await stage.round_trip(script)


@check("client.refused.by-job-error", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A job.error before any job.accepted raises its code"""
    script = await stage.session()
    submitting, _ = await stage.submit(script)
    await script.fail(f"job_{ulid()}", "AGENT_NOT_AVAILABLE")
    await submitting.raises("AGENT_NOT_AVAILABLE")


@check("client.refused.alone", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A refused subscribe fails alone, while a submit waits and a job runs"""
    script = await stage.session("subscribe")
    running = await stage.job(script)
    submitting, submit = await stage.submit(script)
    subscribing, subscribe = await _subscribe(stage, script.wire)
    await script.refuse(subscribe, "JOB_NOT_FOUND")
    await subscribing.raises("JOB_NOT_FOUND")
    job_id = await script.accept(submit)
    same("the job id that submit returns", await submitting.value(), job_id)
    await script.succeed(running, {"a": 1})
    same("the running job's result", await stage.result(running), {"a": 1})


@check("client.instant-result", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A result in the very next frame after job.accepted is not missed"""
    script = await stage.session()
    submitting, submit = await stage.submit(script)
    await script.succeed(await script.accept(submit), {"a": 1})
    same("the result", await stage.result(await submitting.value()), {"a": 1})


@check("client.stray-replies", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A reply that comes twice, or for nobody, answers no other call"""
    script = await stage.session()
    first, answered = await stage.submit(script)
    job_id = await script.accept(answered)
    await first.value()
    second, submit = await stage.submit(script)
    await script.accept(answered, job_id=job_id)
    await script.succeed(f"job_{ulid()}", {})
    await script.send("session.jobs", {"request_id": ulid(), "jobs": [], "next_cursor": None})
    own_job = await script.accept(submit)
    same("the job id that the second submit returns", await second.value(), own_job)
