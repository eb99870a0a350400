"""Agents that spend as they go, for nodes that are killed meanwhile."""

import asyncio

import arcp

runtime = arcp.Runtime(policy=arcp.Policy(quota={"month": "USD:1000000"}), node_timeout=2)


async def buy(ctx):
    await ctx.spend("0.003")
    await asyncio.sleep(0.01)


async def spend_in_turns(turns, ctx):
    for turn in range(turns):
        await ctx.spend("0.1", "EUR")
        await ctx.step("buy", buy, ctx, key=turn)
    await ctx.ask("Finish?")


runtime.agent(name="plain")(spend_in_turns)
runtime.agent(name="retried", retries=5)(spend_in_turns)
runtime.agent(name="durable", durable=True)(spend_in_turns)
