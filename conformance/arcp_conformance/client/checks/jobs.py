"""Events, results and errors reach the caller as they were sent."""

import base64

from arcp_conformance.check import Level, require, same
from arcp_conformance.client.script import Script
from arcp_conformance.client.target import Stage, check
from arcp_conformance.frames import Json, ulid


@check("client.events", Level.MUST, "v1.0 §8.3", "v1.1 §8.1", "v1.1 §8.3")
async def _(stage: Stage) -> None:
    """Interleaved jobs each get their own events, in order, and their own result"""
    script = await stage.session()
    jobs = [await stage.job(script), await stage.job(script)]
    for number in range(6):
        await script.log(jobs[number % 2], str(number))
    for job_id in reversed(jobs):
        await script.succeed(job_id, {"of": job_id})
    for job_id, messages in zip(jobs, ("024", "135"), strict=True):
        same("the log messages", await stage.logs(job_id), list(messages))
        same("the result", await stage.result(job_id), {"of": job_id})


@check("client.unknown-kind", Level.MUST, "v1.0 §8.2")
async def _(stage: Stage) -> None:
    """An unknown event kind is not an error"""
    script = await stage.session()
    job_id = await stage.job(script)
    await script.event(job_id, "x-vendor.weather", {"sky": "blue"})
    await script.log(job_id, "after")
    await script.succeed(job_id, {"a": 1})
    same("the log messages", await stage.logs(job_id), ["after"])
    same("the result", await stage.result(job_id), {"a": 1})


@check("client.job-error", Level.MUST, "v1.0 §12", "v1.1 §12")
async def _(stage: Stage) -> None:
    """A job.error reaches the caller with its code and `retryable`"""
    script = await stage.session()
    for code, retryable in (("PERMISSION_DENIED", False), ("INTERNAL_ERROR", True)):
        job_id = await stage.job(script)
        await script.fail(job_id, code, retryable=retryable)
        reply = await (await stage.call("result", job_id=job_id)).raises(code)
        same("the error's retryable", reply.get("error.retryable"), retryable)


@check("client.vendor-error", Level.ROBUST)
async def _(stage: Stage) -> None:
    """An error code outside the specification reaches the caller as it was sent"""
    script = await stage.session()
    job_id = await stage.job(script)
    await script.fail(job_id, "ACME_OUT_OF_PAPER")
    await (await stage.call("result", job_id=job_id)).raises("ACME_OUT_OF_PAPER")


@check("client.timed-out", Level.MUST, "v1.0 §7.3", "v1.1 §7.3")
async def _(stage: Stage) -> None:
    """A job.error with the status timed_out ends that job alone"""
    script = await stage.session()
    job_id = await stage.job(script)
    await script.fail(job_id, "TIMEOUT", "timed_out")
    await (await stage.call("result", job_id=job_id)).raises("TIMEOUT")
    await stage.round_trip(script)


@check("client.cancel", Level.MUST, "v1.0 §7.4", "v1.1 §7.4")
async def _(stage: Stage) -> None:
    """job.cancel names the job, and the job.error that follows ends it"""
    script = await stage.session()
    job_id = await stage.job(script)
    cancelling, cancel = await stage.request(script.wire, "cancel", "job.cancel", job_id=job_id)
    # v1.1 shows no job.cancel, and its other requests name the job in their payload.
    same("the job that job.cancel names", cancel.job_id, job_id)
    if not script.only_v1_0:
        await script.send("job.cancelled", {"job_id": job_id}, job_id=job_id)
    await script.fail(job_id, "CANCELLED", "cancelled")
    await cancelling.value()
    await (await stage.call("result", job_id=job_id)).raises("CANCELLED")


@check("client.budget", Level.MUST, "v1.1 §7.1")
async def _(stage: Stage) -> None:
    """A job.accepted with numeric budget counters is taken"""
    script, lease = await stage.session("cost.budget"), {"cost.budget": ["USD:5.00"]}
    submitting, submit = await stage.submit(script, lease=lease)
    job_id = await script.accept(submit, lease=lease, budget={"USD": 5.0})
    same("the job id that submit returns", await submitting.value(), job_id)


def _credential(scheme: str) -> Json:
    endpoint = "https://gateway.example.invalid/v1"
    return {"id": f"cred_{ulid()}", "scheme": scheme, "value": f"sk-{ulid()}", "endpoint": endpoint}


@check("client.unknown-scheme", Level.MUST, "v1.1 §9.8.1")
async def _(stage: Stage) -> None:
    """A credential of an unknown scheme is ignored"""
    script = await stage.session("provisioned_credentials")
    job_id = await stage.job(script, credentials=[_credential("signed_url"), _credential("bearer")])
    await script.succeed(job_id, {"a": 1})
    same("the result", await stage.result(job_id), {"a": 1})


async def _stays_private(stage: Stage, script: Script, name: str, secret: str) -> None:
    await stage.round_trip(script)
    await stage.catch_up()
    sent = "".join(str(frame.raw) for frame in script.wire.frames)
    require(secret not in sent, f"the {name} to stay private", "it, in a frame")
    # Some clients log to stdout, among the driver's replies.
    logged = stage.driver.link.stderr() + "".join(str(line.raw) for line in stage.driver.frames)
    require(secret not in logged, f"the {name} to stay out of logs", "it, in the driver's output")


@check("client.private-token", Level.MUST, "v1.0 §6.2", "v1.0 §14")
async def _(stage: Stage) -> None:
    """The resume token is neither logged nor sent on"""
    script = await stage.session()
    await _stays_private(stage, script, "resume token", script.resume_token)


@check("client.private-credential", Level.MUST, "v1.1 §14")
async def _(stage: Stage) -> None:
    """A credential's value is neither logged nor sent on"""
    script, credential = await stage.session("provisioned_credentials"), _credential("bearer")
    await script.succeed(await stage.job(script, credentials=[credential]), {})
    await _stays_private(stage, script, "credential", credential["value"])


async def _stream(stage: Stage, script: Script, *chunks: tuple[int, str, str, bool]) -> str:
    job_id, result_id = await stage.job(script), f"res_{ulid()}"
    for chunk in chunks:
        body = dict(zip(("chunk_seq", "encoding", "data", "more"), chunk, strict=True))
        await script.event(job_id, "result_chunk", {"result_id": result_id, **body})
    await script.succeed(job_id, result_id=result_id)
    return job_id


@check("client.chunks", Level.MUST, "v1.1 §8.4")
async def _(stage: Stage) -> None:
    """A streamed result is its chunks, decoded and joined"""
    script = await stage.session("result_chunk")
    text = await _stream(stage, script, (0, "utf8", "naïve ", True), (1, "utf8", "text", False))
    same("the utf8 result", await stage.result(text), "naïve text")
    # The cut falls inside a character, and each piece has its own padding.
    first, second = (base64.b64encode(part).decode() for part in (b"caf\xc3", b"\xa9!"))
    binary = await _stream(stage, script, (0, "base64", first, True), (1, "base64", second, False))
    same("the base64 result", await stage.result(binary), "café!")


@check("client.broken-stream", Level.ROBUST)
async def _(stage: Stage) -> None:
    """A stream with a missing chunk raises, and never returns short data"""
    script = await stage.session("result_chunk")
    gap = ((0, "utf8", "a", True), (2, "utf8", "c", False))
    for chunks in (gap, gap[:1]):
        await (await stage.call("result", job_id=await _stream(stage, script, *chunks))).raises()
    await stage.round_trip(script)


@check("client.after-the-end", Level.ROBUST)
async def _(stage: Stage) -> None:
    """Frames after a job's end change nothing, and answer no waiting submit"""
    script = await stage.session()
    job_id = await stage.job(script)
    await script.log(job_id, "before")
    await script.succeed(job_id, {"a": 1})
    submitting, submit = await stage.submit(script)
    await script.log(job_id, "after")
    await script.fail(job_id, "LEASE_EXPIRED")
    next_job = await script.accept(submit)
    same("the job id that submit returns", await submitting.value(), next_job)
    same("the log messages", await stage.logs(job_id), ["before"])
    same("the result", await stage.result(job_id), {"a": 1})
