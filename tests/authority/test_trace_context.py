"""What a caller's trace context becomes in all that its job reaches."""

import sys
from pathlib import Path

import mcp  # noqa: F401  It takes its tracer at import, which must not be one of a test's.
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import arcp
from arcp import traces
from arcp.litellm import LiteLLM, chat
from tests.authority.gateway import ADMIN_KEY, Gateway
from tests.support.waiting import soon

TRACE, SPAN, STATE = "ab" * 16, "cd" * 8, "vendor=a:1,team@acme=2"
MCP = [sys.executable, Path(__file__).with_name("mcp_legacy_server.py")]


def caller(flags):
    state = trace.TraceState.from_header([STATE])
    context = trace.SpanContext(int(TRACE, 16), int(SPAN, 16), True, trace.TraceFlags(flags), state)
    return trace.use_span(trace.NonRecordingSpan(context))


def summary(traceparent, tracestate):
    _, trace_id, _, flags = traceparent.split("-")
    return trace_id, int(flags, 16) & 1, tracestate


@pytest.mark.parametrize(("library", "flags"), [("sdk", 0), ("sdk", 1), ("api", 0), ("none", 0)])
async def test_the_flag_and_the_state_reach_everything(
    stage, http_server, monkeypatch, library, flags
):
    if library == "sdk":
        provider = TracerProvider(shutdown_on_exit=False)
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    elif library == "none":
        monkeypatch.setattr("arcp.runtime.core.tracing._API", "not loaded")
    server, runtime = http_server(lambda _: (200, None)), arcp.Runtime()
    runtime.mcp(MCP)
    runtime.command("program", ["sh", "-c", 'printf "%s %s" "$TRACEPARENT" "$TRACESTATE"'])
    lease = {"net.fetch": f"{server.url}/**", "tool.call": "*", "agent.delegate": "*"}

    @runtime.agent
    async def parent(_, ctx):
        return await (await ctx.delegate("child", lease=lease))

    @runtime.agent
    async def child(_, ctx):
        await ctx.http.get(server.url)
        await ctx.http.get(server.url, headers={"traceparent": "mine"})
        meta = (await ctx.call_tool("echo"))["_meta"]
        printed = await (await ctx.delegate("program"))
        return [meta["traceparent"], meta["tracestate"]], printed.split()

    async with runtime.connect() as session:
        with caller(flags):
            job = await session.submit("parent", lease=lease)
        seen = await soon(job.result())
    sent, own = [(one.headers["traceparent"], one.headers["tracestate"]) for one in server.requests]
    assert [summary(*pair) for pair in (*seen, sent)] == [(TRACE, flags, STATE)] * 3
    assert own == ("mine", None)


async def test_they_reach_a_models_gateway(stage, http_server):
    server = http_server(Gateway())
    staged = await stage(credentials=LiteLLM(server.url, ADMIN_KEY))
    with caller(0):
        held = await staged.start(lease={"model.use": ["fast/*"]})
    await soon(chat(held.ctx, "fast/a", [{"role": "user", "content": "hi"}]))
    headers = server.requests[-1].headers
    assert summary(headers["traceparent"], headers["tracestate"]) == (TRACE, 0, STATE)


async def test_they_last_over_a_restart(crash, http_server):
    server, before = http_server(lambda _: (200, None)), await crash(retries=1)
    with caller(0):
        await before.start(lease={"net.fetch": f"{server.url}/**"})
    await (await (await crash(before, retries=1)).next()).ctx.http.get(server.url)
    headers = server.requests[0].headers
    assert summary(headers["traceparent"], headers["tracestate"]) == (TRACE, 0, STATE)


async def test_another_clients_traceparent_keeps_its_flag(stage):
    staged = await stage()
    raw = await staged.served.raw()
    await raw.send("job.submit", {"agent": "held"}, trace_id=f"00-{TRACE}-{SPAN}-02")
    assert summary((await staged.next()).ctx.traceparent, None) == (TRACE, 0, None)


async def test_a_later_version_is_read_and_an_invalid_one_starts_a_new_trace(stage):
    staged = await stage()
    held = await staged.start(trace_id=f"01-{TRACE}-{SPAN}-00-later")
    assert summary(held.ctx.traceparent, None) == (TRACE, 0, None)
    assert (await staged.start(trace_id=f"ff-{TRACE}-{SPAN}-01")).job.trace_id != TRACE
    with pytest.raises(arcp.InvalidRequest, match="32 hex digits"):
        await staged.start(trace_id=f"00-{TRACE}-short")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (" a=1 ,,\tb=2", "a=1,b=2"),
        ("a=1,a=2,B=3,c,d=é,e=1\r\nx: y", "a=1"),
        (f"a={'x' * 254},b={'x' * 254},c=1", f"a={'x' * 254},c=1"),
        (",".join(f"k{n}=1" for n in range(40)), ",".join(f"k{n}=1" for n in range(32))),
        ("=", None),
    ],
    ids=["spaces", "invalid members", "too long", "too many", "nothing valid"],
)
def test_only_a_valid_state_is_passed_on(given, kept):
    assert traces.state(given) == kept
