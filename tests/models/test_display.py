"""How a job that calls models reads on the command line."""

import asyncio
import re
import sys

import pytest

import arcp
from arcp.cli.program import execute
from tests.cli.processes import on_terminal
from tests.models.calling import chat, streaming
from tests.support.waiting import soon

NEEDS = {"model.use": ["small"], "tool.call": ["refund"], "cost.budget": ["USD:1"]}
CALL = "small  58 in, 8 out  USD 0.0000135"


@pytest.fixture
def host(serve, upstream, monkeypatch):
    async def hosted(agent):
        upstream.input_tokens = 58
        runtime = arcp.Runtime()
        price = arcp.Price(input="0.15", output="0.60")
        runtime.models("small", api="openai", price=price, **upstream.openai)
        runtime.agent(name="agent", needs=NEEDS)(agent)
        monkeypatch.setenv("ARCP_URL", (await serve(runtime)).url)

    return hosted


@pytest.fixture
def shown(capfd):
    """The lines of a command, without times and durations."""

    async def run(*arguments):
        capfd.readouterr()
        assert await soon(asyncio.to_thread(execute, list(arguments)), 60) == 0
        out, err = capfd.readouterr()
        plain = re.sub(r"^\d\d:\d\d:\d\d |  [\d.]+m?s$", "", err + out, flags=re.MULTILINE)
        return [line.strip() for line in plain.splitlines()]

    return run


async def test_each_call_is_one_line_and_the_costs_add_up(host, shown, upstream):
    async def agent(input, ctx):
        for _ in range(3):
            await chat(ctx)
        await ctx.spend("0.0000001")

    await host(agent)
    lines = [f"model    {CALL}"] * 3
    total = "total    3 model calls  174 in, 24 out  USD 0.0000405"
    assert (await shown("run", "agent", "--grant-needs"))[1:] == [*lines, total, "null"]
    spent = ["metric   cost.spent 0.0000001 USD", "metric   cost.budget.remaining 0.9999594 USD"]
    assert await shown("logs", "last") == [*lines, *spent, total]
    described = await shown("show", "last")
    assert {"budget used  USD 0.0000406", "budget left  USD 0.9999594"} <= set(described)
    assert await shown("run", "agent", "--lease", "model.use=small", "-q") == ["null"]


async def test_a_line_waits_for_the_text_that_is_being_streamed(host, shown, upstream):
    async def agent(input, ctx):
        upstream.hold("stream", times=1)
        async with streaming(ctx) as pieces:
            await ctx.say(await anext(pieces))
            await chat(ctx)
            upstream.release()
            rest = [piece async for piece in pieces]
        await ctx.say("".join(rest))
        await ctx.log("done")

    await host(agent)
    ran = await shown("run", "agent", "--grant-needs")
    said, after = upstream.requests[0].text, [*[f"model    {CALL}"] * 2, "info     done"]
    assert ran[1:5] == [said, *after]
    assert (await shown("logs", "last"))[:4] == [f"text     {said}", *after]


async def test_a_failure_that_the_agent_swallows_is_shown(host, shown, upstream):
    async def agent(input, ctx):
        ctx.authorize("model.use", "small")
        upstream.cut()
        for model in ("large", "small"):
            await asyncio.gather(chat(ctx, model=model), return_exceptions=True)

    await host(agent)
    _, refused, cut, charged, _ = await shown("run", "agent", "--grant-needs")
    assert refused.startswith("model    large  the lease does not allow")
    assert cut.startswith("model    small  ") and "USD" not in cut
    assert re.fullmatch(r"model    small  USD 0\.\d+ \(estimate\)", charged)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pty")
async def test_an_approval_shows_its_arguments_and_is_answered_at_the_terminal(host, upstream):
    def refund(order: int, note: str) -> str:
        return f"refunded {order}"

    async def agent(input, ctx):
        upstream.hold("stream", times=1)
        async with streaming(ctx) as pieces:
            async for piece in pieces:
                await ctx.say(piece)
                upstream.release()
        guarded = ctx.guard(refund, approve=True)
        await ctx.say(await guarded(7, "late\n\x1b[2J"))
        await guarded(8, "")

    await host(agent)
    async with on_terminal("run", "agent", "--lease", "model.use=*", "--lease", "tool.call=*") as (
        child,
        terminal,
    ):
        await upstream.answered(1)
        await terminal.shows(upstream.requests[0].text + "\r\n")
        await terminal.shows(CALL)
        await terminal.shows('? Allow refund(order=7, note="late\\n\\u001b[2J")? (y/n)')
        terminal.type("y\n")
        await terminal.shows("refunded 7")
        await terminal.shows('? Allow refund(order=8, note="")? (y/n)')
        terminal.type("n\n")
        await terminal.shows("the approver declined this call of refund\r\n")
        assert await soon(child.wait()) == 1
