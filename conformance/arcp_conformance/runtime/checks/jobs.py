"""Submitting, failing, cancelling, repeating and versioning jobs."""

import re

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import Json, parse_time, ulid
from arcp_conformance.runtime.samples import LONG_SLEEP, LONG_TICKER
from arcp_conformance.runtime.session import Job
from arcp_conformance.runtime.target import Bench, check
from arcp_conformance.runtime.traces import in_either_form, require_trace


@check("job.result", Level.MUST, "v1.0 §7.1", "v1.0 §7.3", "v1.1 §7.1", "v1.1 §7.3")
async def _(bench: Bench) -> None:
    """A submit gets job.accepted, then job.result with the agent's value"""
    session = await bench.session()
    job = await session.submit("echo", {"a": [1, "two"]}, lease_request={"fs.read": ["/data/**"]})
    parse_time(job.accepted.need("payload.accepted_at", str))
    job.accepted.need("payload.lease", dict)
    same("the result", await job.value(), {"a": [1, "two"]})


@check("job.failure", Level.MUST, "v1.0 §7.3", "v1.0 §12", "v1.1 §7.3", "v1.1 §12")
async def _(bench: Bench) -> None:
    """An agent that raises ends in a well-formed job.error, and the session lives"""
    session = await bench.session()
    end = (await (await session.submit("fail", {})).end()).is_a("job.error")
    end.has("payload.final_status", "error")
    end.need("payload.retryable", bool)
    if end.need("payload.code", str) == "INTERNAL_ERROR":
        end.has("payload.retryable", True)
    await session.run("echo", {})


@check("job.unknown-agent", Level.MUST, "v1.0 §12", "v1.1 §12")
async def _(bench: Bench) -> None:
    """An unknown agent gets AGENT_NOT_AVAILABLE"""
    session = await bench.session()
    await session.request("no-such-agent", {})
    await session.refused("AGENT_NOT_AVAILABLE")


@check("job.every-submit-answered", Level.ROBUST)
async def _(bench: Bench) -> None:
    """Submits sent at once are answered in order, and a refusal harms no other"""
    session = await bench.session()
    unknown = {2, 5}
    for number in range(8):
        await session.request("no-such-agent" if number in unknown else "echo", {"n": number})
    for number in range(8):
        if number in unknown:
            await session.refused("AGENT_NOT_AVAILABLE")
        else:
            same("the echo", await (await session.accepted()).value(), {"n": number})


@check("job.timeout", Level.MUST, "v1.0 §7.3", "v1.0 §12", "v1.1 §7.3", "v1.1 §12", waits=True)
async def _(bench: Bench) -> None:
    """A job past max_runtime_sec ends in job.error TIMEOUT, timed_out"""
    session = await bench.session()
    await (await session.submit("sleep", LONG_SLEEP, max_runtime_sec=1)).fails(
        "TIMEOUT", "timed_out"
    )


@check("cancel.ends-job", Level.MUST, "v1.0 §7.4", "v1.1 §7.4")
async def _(bench: Bench) -> None:
    """A cancelled job ends in job.error CANCELLED, cancelled"""
    session = await bench.session()
    job = await session.submit("ticker", LONG_TICKER)
    await job.logged(1)
    await session.cancel(job.id)
    await job.fails("CANCELLED", "cancelled")


@check("cancel.acknowledged", Level.MUST, "v1.1 §7.4")
async def _(bench: Bench) -> None:
    """job.cancel gets job.cancelled"""
    session = await bench.session()
    job = await session.submit("ticker", LONG_TICKER)
    await job.logged(1)
    await session.cancel(job.id)
    await job.end()
    await session.settle()
    # The text gives job.cancelled no fields, so it need not name the job.
    named = [frame.job_id or job.id for frame in session.wire.of_type("job.cancelled")]
    require(job.id in named, "a job.cancelled for the job", named or "none")


@check("cancel.unknown-job", Level.MUST, "v1.0 §12", "v1.1 §12")
async def _(bench: Bench) -> None:
    """Cancelling an unknown job gets JOB_NOT_FOUND"""
    session = await bench.session()
    await session.cancel(f"job_{ulid()}")
    await session.refused("JOB_NOT_FOUND", "job.cancelled")


@check("idempotency.same-acceptance", Level.MUST, "v1.1 §7.2")
async def _(bench: Bench) -> None:
    """A repeated key gets the same job.accepted payload"""

    def payload(job: Job) -> Json:
        # request_id is outside the specification, and names the request that it answers.
        return job.accepted.need("payload", dict) | {"request_id": None}

    session, key = await bench.session(), ulid()
    first = await session.submit("sleep", LONG_SLEEP, idempotency_key=key)
    again = await session.submit("sleep", LONG_SLEEP, idempotency_key=key)
    same("the job id", again.id, first.id)
    same("the second acceptance", payload(again), payload(first))


@check("idempotency.running", Level.MUST, "v1.0 §7.2")
async def _(bench: Bench) -> None:
    """Repeating a running job's key from a new session streams its events there"""
    (first, second), key = await bench.pair(), ulid()
    job = await first.submit("ticker", LONG_TICKER, idempotency_key=key)
    again = await second.submit("ticker", LONG_TICKER, idempotency_key=key)
    same("the job id", again.id, job.id)
    await again.logged(2)


@check("idempotency.finished", Level.MUST, "v1.0 §5.1", "v1.0 §7.2")
async def _(bench: Bench) -> None:
    """Repeating a finished job's key from a new session replays its end in that session"""
    (first, second), key = await bench.pair(), ulid()
    job = await first.run("echo", {"a": 1}, idempotency_key=key)
    again = await second.submit("echo", {"a": 1}, idempotency_key=key)
    same("the job id", again.id, job.id)
    same("the replayed result", await again.value(), {"a": 1})
    in_session = (await again.end()).get("session_id") == second.id
    require(in_session, "the new session's id on the replayed end", "another")


@check("idempotency.reordered", Level.MUST, "v1.0 §7.2")
async def _(bench: Bench) -> None:
    """An input with its members in another order is the same input"""
    session, key = await bench.session(), ulid()
    job = await session.submit("ticker", LONG_TICKER, idempotency_key=key)
    again = await session.submit("ticker", dict(reversed(LONG_TICKER.items())), idempotency_key=key)
    same("the job id", again.id, job.id)


@check("idempotency.conflict", Level.MUST, "v1.0 §7.2", "v1.1 §7.2")
async def _(bench: Bench) -> None:
    """A key reused with another input or agent gets DUPLICATE_KEY"""
    for agent, input in (("sleep", {"seconds": 0}), ("echo", LONG_SLEEP)):
        session, key = await bench.session(), ulid()
        await session.submit("sleep", LONG_SLEEP, idempotency_key=key)
        await session.request(agent, input, idempotency_key=key)
        answer = await session.reply("job.accepted")
        require(answer.get("payload.code") == "DUPLICATE_KEY", "DUPLICATE_KEY", str(answer))


@check("idempotency.per-principal", Level.MUST, "v1.0 §7.2")
async def _(bench: Bench) -> None:
    """Two principals that use one key get two jobs"""
    (mine, theirs), key = await bench.strangers(), ulid()
    job = await mine.run("echo", {}, idempotency_key=key)
    other = await theirs.submit("echo", {}, idempotency_key=key)
    require(other.id != job.id, "a job of the second principal's own", "the first one's job")


@check("version.default", Level.MUST, "v1.1 §7.5")
async def _(bench: Bench) -> None:
    """A bare name resolves to the advertised default version"""
    session = await bench.session("agent_versions")
    job = await session.submit("versioned", {})
    ran = (await job.value())["version"]
    advertised = session.agents.get("versioned", {})
    same("the version that ran", ran, advertised.get("default") or ran)
    job.accepted.has("payload.agent", f"versioned@{ran}")


@check("version.pinned", Level.MUST, "v1.1 §7.5")
async def _(bench: Bench) -> None:
    """name@version runs exactly that version"""
    session = await bench.session("agent_versions")
    for version in ("1", "2"):
        job = await session.submit(f"versioned@{version}", {})
        job.accepted.has("payload.agent", f"versioned@{version}")
        same("the result", await job.value(), {"version": version})


@check("version.unavailable", Level.MUST, "v1.1 §7.5")
async def _(bench: Bench) -> None:
    """An unknown version gets AGENT_VERSION_NOT_AVAILABLE"""
    session = await bench.session("agent_versions")
    await session.request("versioned@999.0.0", {})
    await session.refused("AGENT_VERSION_NOT_AVAILABLE")


@check("trace.generated", Level.MUST, "v1.0 §11")
async def _(bench: Bench) -> None:
    """A submit without trace_id is given one"""
    job = await (await bench.session()).submit("echo", {})
    trace_id = job.accepted.need("payload.trace_id", str)
    # v1.0 has the bare trace id; v1.1 has the whole traceparent.
    pattern = r"[0-9a-f]{32}|[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}"
    require(re.fullmatch(pattern, trace_id), "a W3C trace id or traceparent", trace_id)


@check("trace.kept", Level.MUST, "v1.0 §11", "v1.1 §11")
async def _(bench: Bench) -> None:
    """A submit's trace_id stays with its job"""

    async def attempt(trace: str) -> None:
        job = await (await bench.session()).submit("echo", {}, envelope={"trace_id": trace})
        require_trace(job.accepted, trace, "job.accepted")

    await in_either_form(attempt)
