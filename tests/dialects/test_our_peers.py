"""Our client on our runtime in the older dialect. Every frame must pass the Rust model."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import arcp
from arcp import events
from tests.conformance.app import TOKEN, make_runtime
from tests.dialects.relay import relayed
from tests.support.waiting import collect, first, soon, until

EXTENDED = pytest.mark.parametrize("plain", [False], ids=["extended"])
PLAIN = pytest.mark.parametrize("plain", [True], ids=["plain"])


async def chatty(input, ctx):
    await ctx.log("careful", level="warn")
    await ctx.thought("hmm")
    await ctx.status("reading", "page 1")
    await ctx.progress(1, 4, units="pages")
    await ctx.metric("speed", 2.5)
    await ctx.metric("size", 3, unit="MB")
    return {"report": await ctx.put_artifact(b"report")}


async def raiser(input, ctx):
    raise arcp.ARCPError("as asked", details={"why": "test"}, **input)


async def writer(input, ctx):
    await ctx.write("é" * 100)


async def large(input):
    return {"text": "x" * 1_500_000}


async def _reported(job):
    return [
        event for event in await collect(job.events()) if getattr(event, "phase", "") != "running"
    ]


@pytest.mark.parametrize("value", [None, 0, "é\u2028", {"a": [1, 2.5, None], "b": None}])
async def test_a_value_goes_there_and_back(serve, connect, value):
    session = await connect(await serve())
    assert await soon(session.invoke("echo", value)) == value
    assert session.dialect == "rfc1"
    assert session.relay.types()[:4] == [
        "session.open",
        "session.accepted",
        "tool.invoke",
        "job.accepted",
    ]


async def test_the_agents_and_their_versions_are_known(serve, connect):
    session = await connect(await serve())
    assert {agent.name: agent.versions for agent in session.agents}["versioned"] == ["1", "2"]
    assert await soon(session.invoke("versioned@1")) == {"version": "1"}


@pytest.mark.parametrize("submitted_in", ["v1", "rfc1"])
async def test_a_job_submitted_in_one_dialect_is_watched_in_the_other(serve, connect, submitted_in):
    served = await serve(chatty)
    sessions = [await served.connect(), await connect(served)]
    submitter, watcher = sessions if submitted_in == "v1" else reversed(sessions)
    job = await submitter.submit("chatty")
    watched = await soon(watcher.subscribe(job.id))
    seen = await _reported(watched)
    assert seen == await _reported(job)
    kinds = ["log", "thought", "status", "progress", "metric", "metric", "artifact_ref"]
    assert [event.kind for event in seen] == kinds
    assert await soon(watched) == await soon(job)
    assert await soon(watcher.fetch_artifact(seen[-1])) == b"report"


async def test_a_live_job_is_watched_and_cancelled_from_the_other_dialect(serve, connect):
    served = await serve()
    job = await (await served.connect()).submit("ticker", {"n": 10_000, "delay": 0.005})
    watched = await soon((await connect(served)).subscribe(job.id, history=False))
    await first(watched, events.Log)
    await soon(watched.cancel("enough"))
    for handle in (job, watched):
        with pytest.raises(arcp.Cancelled, match="enough"):
            await soon(handle)


@pytest.mark.parametrize(
    ("code", "retryable", "kind", "on_the_wire"),
    [
        ("INTERNAL_ERROR", True, arcp.InternalError, "INTERNAL"),
        ("INTERNAL_ERROR", False, arcp.InternalError, "INTERNAL"),
        ("INVALID_REQUEST", False, arcp.InvalidRequest, "INVALID_ARGUMENT"),
        ("TIMEOUT", False, arcp.Timeout, "DEADLINE_EXCEEDED"),
        ("JOB_NOT_FOUND", False, arcp.JobNotFound, "NOT_FOUND"),
        ("ARTIFACT_NOT_FOUND", False, arcp.ArtifactNotFound, "NOT_FOUND"),
        ("BUDGET_EXHAUSTED", False, arcp.BudgetExhausted, "BUDGET_EXHAUSTED"),
        ("RESOURCE_EXHAUSTED", True, arcp.ARCPError, "RESOURCE_EXHAUSTED"),
        ("OUT_OF_COFFEE", True, arcp.ARCPError, "INTERNAL"),
    ],
)
async def test_an_error_keeps_its_class(serve, connect, code, retryable, kind, on_the_wire):
    session = await connect(await serve(raiser))
    with pytest.raises(arcp.ARCPError, match="as asked") as raised:
        await soon(session.invoke("raiser", {"code": code, "retryable": retryable}))
    error = raised.value
    assert (type(error), error.code, error.retryable) == (kind, code, retryable)
    assert error.details == {"why": "test"}
    (failed,) = [frame for frame in session.relay.frames if frame["type"] == "job.failed"]
    assert failed["payload"]["code"] == on_the_wire


class BrokenProvisioner:
    async def issue(self, request):
        raise ConnectionError("the gateway is down")

    async def revoke(self, id):
        pass


@pytest.mark.parametrize(
    ("agent", "error"),
    [
        ("Not A Name!", arcp.InvalidRequest),
        ("nobody", arcp.AgentNotAvailable),
        ("versioned@9", arcp.AgentVersionNotAvailable),
        ("echo", arcp.InternalError),
    ],
    ids=["invalid name", "unknown agent", "unknown version", "failed provisioning"],
)
async def test_a_refused_invoke_gets_job_failed_before_any_acceptance(serve, connect, agent, error):
    served = await serve(make_runtime(credentials=BrokenProvisioner()))
    session = await connect(served, token=TOKEN)
    with pytest.raises(error):
        await soon(session.invoke(agent, lease={"model.use": ["*"]}))
    assert session.relay.types()[2:] == ["tool.invoke", "job.failed"]


async def test_a_wrong_token_is_rejected(serve, stack, plain):
    served = await serve(tokens={"secret": "alice"})
    relay = await stack.enter_async_context(relayed(served.url, plain=plain))
    with pytest.raises(arcp.Unauthenticated):
        await soon(arcp.connect(relay.url, token="wrong", dialect="rfc1"))
    assert relay.types() == ["session.open", "session.rejected"]


@pytest.mark.parametrize("id", ["job_" + "0" * 26, "no prefix"])
async def test_an_unknown_job_is_not_found(serve, connect, id):
    with pytest.raises(arcp.JobNotFound):
        await soon((await connect(await serve())).subscribe(id))


async def test_an_expired_job_says_so(serve, connect):
    clock = arcp.testing.ManualClock()
    served = await serve(clock=clock, ttl=5)
    job = await (await served.connect()).submit("echo")
    await soon(job)
    clock.advance(6)
    with pytest.raises(arcp.JobExpired) as raised:
        await soon((await connect(served)).subscribe(job.id))
    assert raised.value.details.keys() >= {"finished_at", "expired_at"}


async def test_a_key_gives_one_job_and_refuses_another_request(serve, connect):
    served = await serve()
    session, later = await connect(served), await connect(served)
    job = await session.submit("echo", 1, idempotency_key="key")
    await soon(job)
    again = await later.submit("echo", 1, idempotency_key="key")
    assert (again.id, await soon(again)) == (job.id, 1)
    with pytest.raises(arcp.DuplicateKey):
        await soon(later.submit("echo", 2, idempotency_key="key"))
    with pytest.raises(arcp.InvalidRequest):
        await soon(later.submit("echo", idempotency_key=""))


async def test_results_are_streamed(serve, connect):
    served = await serve(writer, large)
    session = await connect(served)
    blob = {"bytes": 600_000}
    expected = await (await served.connect()).invoke("blob", blob)
    assert await soon(session.invoke("blob", blob)) == expected
    assert await soon(session.invoke("writer")) == "é" * 100
    assert await soon(session.invoke("large", result_type=dict)) == await large(None)
    assert "job.result_chunk" in session.relay.types()


async def test_a_lease_its_budget_and_its_credentials(serve, connect):
    session = await connect(await serve(make_runtime()), token=TOKEN)
    lease = {"tool.call": ["search"], "model.use": ["small-*"], "cost.budget": ["USD:1"]}
    calls = [{"namespace": "tool.call", "target": tool} for tool in ("search", "delete")]
    plan = {"steps": [*calls, {"spend": 1}, calls[0]]}
    until = datetime.now(UTC) + timedelta(hours=1)
    assert await soon(session.invoke("probe", plan, lease=lease, expires_at=until)) == {
        "outcomes": ["ok", "PERMISSION_DENIED", "ok", "BUDGET_EXHAUSTED"]
    }
    job = await session.submit("sleep", {"seconds": 60}, lease=lease)
    assert job.lease == lease
    assert [credential.scheme for credential in job.credentials] == ["bearer"]
    await soon(job.cancel())


async def test_a_lease_expires(serve, connect):
    clock = arcp.testing.ManualClock()
    session = await connect(await serve(clock=clock))
    job = await session.submit("sleep", {"seconds": 60}, expires_in=600)
    clock.advance(3600)
    with pytest.raises(arcp.LeaseExpired):
        await soon(job)


async def test_jobs_are_listed_by_status(serve, connect):
    session = await connect(await serve())
    done, failed = await session.submit("echo"), await session.submit("fail")
    live = await session.submit("ticker", {"n": 10_000, "delay": 0.005})
    await soon(asyncio.gather(done, failed, first(live, events.Log), return_exceptions=True))
    for status, job in {"success": done, "error": failed, "running": live}.items():
        listed = await collect(session.jobs(status=status))
        assert [(info.id, info.status) for info in listed] == [(job.id, status)]
    assert (await done.info()).created_at is not None
    await soon(live.cancel())
    with pytest.raises(arcp.InvalidRequest):
        await soon(done.cancel())


@pytest.mark.parametrize("size", [0, 600_000])
async def test_an_artifact_is_put_fetched_and_released(serve, connect, size):
    session = await connect(await serve())
    data = bytes(range(200)) * (size // 200)
    ref = await soon(session.put_artifact(data, content_type="image/png", ttl=60))
    assert (ref.size, ref.content_type) == (size, "image/png")
    assert await soon(session.fetch_artifact(ref)) == data
    await soon(session.release_artifact(ref))
    for gone in (ref, "arcp://artifacts/no-prefix"):
        with pytest.raises(arcp.ArtifactNotFound):
            await soon(session.fetch_artifact(gone))


@EXTENDED
async def test_our_peers_have_all_that_v1_has(serve, connect):
    clock = arcp.testing.ManualClock()
    served = await serve(clock=clock, heartbeat=0.5)
    session = await connect(served)
    assert session.features == (await served.connect()).features
    assert await soon(session.invoke("ask", on_input=lambda _: "Ada")) == {"answer": "Ada"}
    assert await soon(session.invoke("echo", 1, ttl=5)) == 1
    assert len(await soon(session.nodes())) == 1
    job = await session.submit("sleep", {"seconds": 60}, max_runtime=0.5, trace_id="ab" * 16)
    clock.advance(1)
    with pytest.raises(arcp.Timeout):
        await soon(job)
    info = await job.info()
    assert (info.status, info.error.code, job.trace_id) == ("timed_out", "TIMEOUT", "ab" * 16)
    await until(lambda: {"session.ack", "pong"} <= set(session.relay.types()))


@EXTENDED
async def test_a_resume_is_in_the_dialects_own_form(serve, stack, plain):
    served = await serve()
    proxy = await served.proxy()
    relay = await stack.enter_async_context(relayed(proxy.url, plain=plain))
    session = await served.connect(relay.url, dialect="rfc1")
    job = await session.submit("ticker", {"n": 20, "delay": 0.005})
    await first(job, events.Log)
    proxy.cut()
    assert len(await collect(job.events())) == 20
    await soon(session.invoke("echo"))
    assert {"session.resume", "session.resumed"} <= set(relay.types())


@PLAIN
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda session: session.submit("echo", max_runtime=5), "max_runtime"),
        (lambda session: session.submit("echo", ttl=5), "ttl"),
        (lambda session: session.nodes(), "nodes"),
        (lambda session: session.put_artifact(bytes(9 * 2**20)), "no artifact of over"),
        (lambda session: session.submit("echo", _nested(130)), "nested"),
    ],
)
async def test_what_a_stranger_lacks_fails_at_once_and_says_so(serve, connect, call, cause):
    session = await connect(await serve())
    with pytest.raises(arcp.InvalidRequest, match=cause):
        await soon(call(session))
    assert session.relay.types() == ["session.open", "session.accepted"]


@PLAIN
async def test_a_result_too_deep_for_rust_fails_its_job_and_not_the_link(serve, connect):
    async def deep(input):
        return _nested(130)

    session = await connect(await serve(deep))
    with pytest.raises(arcp.ARCPError, match="nested") as raised:
        await soon(session.invoke("deep"))
    assert raised.value.code == "OUT_OF_RANGE"
    assert await soon(session.invoke("echo", ["[" * 200, _nested(100)])) == [
        "[" * 200,
        _nested(100),
    ]


def _nested(depth):
    return [_nested(depth - 1)] if depth else 0
