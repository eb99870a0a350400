import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

import arcp
from arcp.testing import ManualClock
from tests.support.waiting import first, soon, until


@pytest.fixture
def record(monkeypatch):
    """Gives a function from a count to that many finished spans, by name."""

    def start(**options):
        exporter, provider = (
            InMemorySpanExporter(),
            TracerProvider(shutdown_on_exit=False, **options),
        )
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(
            trace, "get_tracer_provider", lambda: provider
        )  # it can be set only once

        async def spans(count):
            await until(lambda: len(exporter.get_finished_spans()) == count)
            return {span.name: span for span in exporter.get_finished_spans()}

        return spans

    return start


async def test_one_trace_runs_from_the_caller_to_the_job_its_child_and_their_tools(serve, record):
    async def parent(input, ctx):
        await ctx.spend(1)
        await ctx.call_tool("lookup")
        await (await ctx.delegate("child"))
        return ctx.traceparent

    def child(input):
        with trace.get_tracer("test").start_as_current_span("in a thread"):
            pass

    spans, served = record(), await serve(parent, child)
    served.runtime.tool(name="lookup")(lambda: None)
    session = await served.connect()
    lease = {"tool.call": ["lookup"], "agent.delegate": ["child"]}
    with trace.get_tracer("test").start_as_current_span("caller"):
        job = await session.submit("parent", lease=lease, budget="USD:5", expires_in=600)
        header = await soon(job.result())

    found = await spans(5)
    names = {span.context.span_id: name for name, span in found.items()}
    assert {name: span.parent and names[span.parent.span_id] for name, span in found.items()} == {
        "caller": None,
        "job parent@1": "caller",
        "tool lookup": "job parent@1",
        "job child@1": "job parent@1",
        "in a thread": "job child@1",
    }
    span = found["job parent@1"]
    assert {one.context.trace_id for one in found.values()} == {span.context.trace_id}
    assert header == f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}-01"
    assert span.attributes["arcp.job_id"] == job.id
    assert "arcp.principal" not in span.attributes
    assert span.attributes["arcp.budget.remaining"] == ("USD:4",)
    assert "arcp.lease.expires_at" in span.attributes
    assert span.status.is_ok


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raises", "KeyError"), ("is cancelled", "CANCELLED"), ("times out", "TIMEOUT")],
)
async def test_a_span_names_how_its_job_failed_but_quotes_nothing(serve, record, how, cause):
    async def doomed(input, ctx):
        await ctx.log("started")
        if how == "raises":
            raise KeyError("a secret")
        await asyncio.Event().wait()

    spans, clock = record(), ManualClock()
    session = await (await serve(doomed, clock=clock)).connect()
    job = await session.submit("doomed", max_runtime=5)
    await first(job, arcp.events.Log)
    if how == "is cancelled":
        await job.cancel()
    clock.advance(6)
    (span,) = (await spans(1)).values()
    assert (span.status.is_ok, span.status.description) == (False, cause)
    assert f"{span.context.trace_id:032x}" == (await job.info()).trace_id
    assert "a secret" not in span.to_json()


@pytest.mark.parametrize("sampler", [TraceIdRatioBased(0.5), ParentBased(TraceIdRatioBased(0.5))])
async def test_a_ratio_sampler_decides_by_the_jobs_trace(serve, record, sampler):
    async def header(input, ctx):
        return ctx.traceparent

    spans = record(sampler=sampler)
    session = await (await serve(header)).connect()
    assert (await session.invoke("header", trace_id="f" * 32)).endswith("-00")
    assert (await session.invoke("header", trace_id="1" * 32)).endswith("-01")
    assert (await spans(1))["job header@1"].context.trace_id == int("1" * 32, 16)


@pytest.mark.parametrize("asked", [False, True])
async def test_the_principal_is_on_a_span_only_on_request(serve, record, asked):
    spans = record()
    served = await serve(tokens={"t": "ann@a.test"}, trace_principal=asked)
    await soon((await served.connect(token="t")).invoke("echo", 1))
    assert ("ann@a.test" in (await spans(1))["job echo@1"].to_json()) == asked


async def test_an_unsampled_caller_leaves_no_span(serve, record):
    spans, session = record(), await (await serve()).connect()
    for trace_id, flags in (("a" * 32, "00"), ("b" * 32, "03")):
        await soon(session.invoke("echo", 1, trace_id=f"00-{trace_id}-{'c' * 16}-{flags}"))
    assert (await spans(1))["job echo@1"].context.trace_id == int("b" * 32, 16)


async def test_a_parent_of_zeros_does_not_take_the_span_out_of_its_jobs_trace(serve, record):
    spans, session = record(), await (await serve()).connect()
    await soon(session.invoke("echo", 1, trace_id=f"00-{'a' * 32}-{'0' * 16}-01"))
    assert (await spans(1))["job echo@1"].context.trace_id == int("a" * 32, 16)


async def test_a_tools_span_quotes_no_exception(serve, record):
    async def user(input, ctx):
        await ctx.call_tool("lookup")

    spans, served = record(), await serve(user)
    served.runtime.tool(name="lookup")(lambda: {}["a secret"])
    with pytest.raises(arcp.InternalError):
        await soon((await served.connect()).invoke("user", lease={"tool.call": "*"}))
    found = await spans(2)
    assert found["tool lookup"].status.description == "KeyError"
    assert not any("a secret" in span.to_json() for span in found.values())
