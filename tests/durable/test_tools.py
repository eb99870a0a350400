"""A replay, which skips a tool, sees what the first run saw."""

from __future__ import annotations

import threading
from dataclasses import dataclass

import arcp
from tests.durable.deployment import answer, question, waiting_for
from tests.support.waiting import soon


async def test_a_tools_value_and_arguments_are_the_same_at_a_replay(deployment):
    seen, ran, lock = [], [], threading.Lock()

    @dataclass
    class Receipt:
        n: int

    def pay(items, handle, job: arcp.sync.Context, **more) -> Receipt:
        ran.append(handle)
        job.spend("0.25")
        items[0].append("paid")
        more["notes"].clear()
        return Receipt(job.step("count", len, items))

    async def agent(input, ctx):
        args = {"items": [["a"]], "handle": lock, "notes": ["b"]}
        receipt = await ctx.call_tool("pay", args)
        seen.append((receipt, args["items"], args["notes"], str(ctx.budget["USD"])))
        await ctx.ask("Go on?")

    await deployment.start(agent, tools=[pay], durable=True)
    job = await deployment.submit(agent, lease={"tool.call": ["*"]}, budget="USD:1")
    await question(job, "Go on?")
    await waiting_for(job, "answer")
    await deployment.restart(crash=True)
    await answer(job, "Go on?", "yes")
    await soon(job.result())
    assert seen == [(Receipt(1), [["a"]], ["b"], "0.75")] * 2
    assert ran == [lock]
