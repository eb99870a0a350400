"""Our runtime as the scale and memory measurements need it. The option is a kind and a store."""

import asyncio
import time
from typing import Any

import ours
import workloads

import arcp
from arcp.store import sqlite

SYNC_DELAY = 0.010


def slow_down_syncs() -> None:
    commit = sqlite._Transaction._sync

    def slow_commit(transaction: Any) -> Any:
        time.sleep(SYNC_DELAY)
        return commit(transaction)

    sqlite._Transaction._sync = slow_commit  # type: ignore[method-assign, assignment]


async def length(input: list[Any]) -> int:
    return len(input)


async def children_in_a_row(count: int, ctx: arcp.Context) -> int:
    return len([await (await ctx.delegate("echo", number)) for number in range(count)])


async def children_at_once(count: int, ctx: arcp.Context) -> int:
    children = await asyncio.gather(*(ctx.delegate("echo", number) for number in range(count)))
    return len(await asyncio.gather(*children))


async def steps_in_a_row(count: int, ctx: arcp.Context) -> int:
    return len([await ctx.step("echo", ours.echo, number) for number in range(count)])


async def steps_at_once(count: int, ctx: arcp.Context) -> int:
    steps = (ctx.step("echo", ours.echo, number) for number in range(count))
    return len(await asyncio.gather(*steps))


async def serve(option: str) -> None:
    kind, store = option.split(",")
    settings: dict[str, dict[str, Any]] = {
        "heartbeats": {"heartbeat": 15},
        "short ttl": {"ttl": 0.5},
    }
    if kind == "slow syncs":
        slow_down_syncs()
    runtime = ours.build(store, **settings.get(kind, {}))
    for agent in (length, children_in_a_row, children_at_once):
        runtime.agent(agent)
    for agent in (steps_in_a_row, steps_at_once):
        runtime.agent(durable=True)(agent)

    @runtime.agent
    async def gated(count: int, ctx: arcp.Context) -> None:
        await ctx.ask("Start?")
        await ours.ticker(count, ctx)

    async with runtime.serve("127.0.0.1", 0) as server:
        await workloads.serve_until_told(server.url)


if __name__ == "__main__":
    workloads.main(serve, ours.connect)
