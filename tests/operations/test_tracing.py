import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import TraceIdRatioBased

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
    assert span.attributes["arcp.principal"] == "local"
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


async def test_a_ratio_sampler_decides_by_the_jobs_trace(serve, record):
    async def header(input, ctx):
        return ctx.traceparent

    spans = record(sampler=TraceIdRatioBased(0.5))
    session = await (await serve(header)).connect()
    assert (await session.invoke("header", trace_id="f" * 32)).endswith("-00")
    assert (await session.invoke("header", trace_id="1" * 32)).endswith("-01")
    assert (await spans(1))["job header@1"].context.trace_id == int("1" * 32, 16)
