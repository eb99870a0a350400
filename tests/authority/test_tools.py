import asyncio
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest

import arcp
from arcp import events
from tests.support.waiting import until


@dataclass
class Point:
    x: int


@pytest.fixture
async def toolbox(stage):
    stage = await stage()
    stage.calls = []

    @stage.runtime.tool(name="math.double")
    async def double(point: Point, times: int = 2):
        stage.calls.append(point)
        return point.x * times

    @stage.runtime.tool
    def thread():
        return threading.current_thread() is threading.main_thread()

    @stage.runtime.tool
    async def paid(ctx: arcp.Context):
        await ctx.spend("0.25")
        return ctx.traceparent

    @stage.runtime.tool
    async def misbehave(how):
        if how == "hang":
            stage.calls.append(how)
            await asyncio.Event().wait()
        if how == "raise":
            raise ValueError("broken")
        return "x" * 100_000 if how == "large" else object()

    return stage


async def test_a_call_is_typed_and_logged(toolbox):
    held = await toolbox.start(lease={"tool.call": ["math.*", "thread"]})
    assert await held.ctx.call_tool("math.double", {"point": {"x": 2}}) == 4
    assert await held.ctx.call_tool("thread") is False
    call, result, *_ = await held.events()
    assert (call.tool, call.args, result.result) == ("math.double", {"point": {"x": 2}}, 4)


@pytest.mark.parametrize("lease", [None, {"tool.call": ["math"]}, {"agent.delegate": ["**"]}])
@pytest.mark.parametrize("name", ["math.double", "unknown"])
async def test_a_call_outside_the_lease_runs_nothing(toolbox, lease, name):
    held = await toolbox.start(lease=lease)
    with pytest.raises(arcp.PermissionDenied):
        await held.ctx.call_tool(name, {"point": {"x": 2}})
    assert not toolbox.calls


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("unknown", {}, "no tool named 'unknown'"),
        ("math.double", {}, "point"),
        ("math.double", {"point": {"x": "two"}}, r"\$\.x"),
        ("math.double", {"point": {"x": 1}, "extra": 1}, "extra"),
        ("paid", {"ctx": 1}, "ctx"),
    ],
)
async def test_a_wrong_call_is_named(toolbox, name, args, cause):
    held = await toolbox.start(lease={"tool.call": ["*"]})
    with pytest.raises(arcp.InvalidRequest, match=cause):
        await held.ctx.call_tool(name, args)


async def test_a_tool_that_takes_ctx_spends_and_traces_for_its_job(toolbox):
    held = await toolbox.start(lease={"tool.call": ["*"]}, budget="USD:1", trace_id="ab" * 16)
    assert (await held.ctx.call_tool("paid")).startswith(f"00-{'ab' * 16}-")
    assert held.ctx.budget == {"USD": Decimal("0.75")}


async def test_every_call_gets_a_result_in_the_log(toolbox):
    held = await toolbox.start(lease={"tool.call": ["*"]})
    with pytest.raises(ValueError, match="broken"):
        await held.ctx.call_tool("misbehave", {"how": "raise"})
    hanging = asyncio.create_task(held.ctx.call_tool("misbehave", {"how": "hang"}))
    await until(lambda: toolbox.calls)
    hanging.cancel()
    assert len(await held.ctx.call_tool("misbehave", {"how": "large"})) == 100_000
    await held.ctx.call_tool("misbehave", {"how": "opaque"})
    raised, cancelled, large, opaque = await held.events(events.ToolResult)
    assert raised.error["message"] == "ValueError: broken"
    assert cancelled.error["code"] == "CANCELLED"
    assert (large.result, opaque.result) == ({"omitted": "100002 bytes"}, {"omitted": "object"})


def test_a_tool_that_cannot_work_is_refused_at_registration():
    runtime = arcp.Runtime()
    runtime.tool(name="one")(lambda: 1)
    with pytest.raises(arcp.InvalidRequest, match="twice"):
        runtime.tool(name="one")(lambda: 1)
    with pytest.raises(arcp.InvalidRequest, match="generator"):
        runtime.tool(name="three")(lambda: (yield))
