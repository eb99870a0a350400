"""The core of the older dialect, with the waits that only it has."""

from collections.abc import Awaitable, Callable
from functools import partial

from arcp_conformance.check import Level, same
from arcp_conformance.client.checks.waits import drains
from arcp_conformance.client.driver import Call
from arcp_conformance.client.script import Rfc1Script
from arcp_conformance.client.target import Stage, check
from arcp_conformance.frames import Frame, parse_time, ulid
from arcp_conformance.wire import Wire

Request = Callable[[Rfc1Script], Awaitable[tuple[Call, Frame]]]


def _requests(stage: Stage) -> list[Request]:
    return [
        stage.submit,
        lambda script: stage.request(script.wire, "put_artifact", "artifact.put", text="hello"),
        lambda script: stage.request(
            script.wire, "fetch_artifact", "artifact.fetch", artifact_id=f"art_{ulid()}"
        ),
    ]


@check("client.rfc1.invoke", Level.MUST, "RFC-0001 §6.1", "RFC-0001 §6.3")
async def _(stage: Stage) -> None:
    """tool.invoke is well-formed, and job.completed gives the value"""
    script, job_id = await stage.rfc1_session(), f"job_{ulid()}"
    submitting, invoke = await stage.submit(script, {"a": 1})
    invoke.has("payload.tool", "echo")
    invoke.has("payload.arguments", {"a": 1})
    invoke.has("session_id", script.id)
    parse_time(invoke.need("timestamp", str))
    await script.answer(invoke, "job.accepted", {"job_id": job_id}, job_id=job_id)
    await script.answer(invoke, "job.started", {}, job_id=job_id)
    await script.answer(invoke, "job.completed", {"value": {"a": 1}}, job_id=job_id)
    same("the result", await stage.result(await submitting.value()), {"a": 1})


@check("client.rfc1.nack", Level.MUST, "RFC-0001 §6.3")
async def _(stage: Stage) -> None:
    """A nack raises on the invoke, put or fetch that it names"""
    script = await stage.rfc1_session()
    for start in _requests(stage):
        waiting, request = await start(script)
        await script.answer(request, "nack", {"code": "PERMISSION_DENIED", "message": "refused"})
        await waiting.raises("PERMISSION_DENIED")


@check("client.rfc1.early-failure", Level.MUST, "RFC-0001 §6.3")
async def _(stage: Stage) -> None:
    """A job.failed before any job.accepted raises its code"""
    script = await stage.rfc1_session()
    submitting, invoke = await stage.submit(script)
    await script.answer(invoke, "job.failed", {"code": "PERMISSION_DENIED", "message": "refused"})
    await submitting.raises("PERMISSION_DENIED")


@check("client.rfc1.lost", Level.ROBUST)
async def _(stage: Stage) -> None:
    """An invoke, a put and a fetch each raise when the connection ends"""

    async def start(request: Request) -> tuple[Wire, Call]:
        script = await stage.rfc1_session()
        return script.wire, (await request(script))[0]

    for request in _requests(stage):
        await drains(stage, partial(start, request))
