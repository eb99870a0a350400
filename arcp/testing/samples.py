"""Sample agents, among them those that the conformance suite asks for."""

import asyncio
import random
from collections.abc import AsyncIterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from arcp.errors import ARCPError
from arcp.pieces import PIECE
from arcp.runtime.agents.context import Context
from arcp.runtime.app import Runtime

Count = Annotated[int, Meta(ge=0)]
Seconds = Annotated[float, Meta(ge=0)]


class Ticks(Struct):
    n: Count = 3
    delay: Seconds = 0


class Nap(Struct):
    seconds: Seconds = 1


class Size(Struct):
    bytes: Count = 1024


class Step(Struct):
    namespace: str | None = None
    target: str = ""
    spend: float | None = None
    currency: str = "USD"
    sleep: Seconds = 0


class Steps(Struct):
    steps: list[Step]
    fatal: bool = False


class Delegation(Struct):
    lease: dict[str, list[str]] | None = None
    expires_in: float | None = None
    spend: float = 0
    steps: list[Step] | None = None


async def echo(input: Any) -> Any:
    """Return the input."""
    return input


async def ticker(ticks: Ticks, ctx: Context) -> dict[str, int]:
    """Emit n log events, delay seconds apart."""
    for index in range(ticks.n):
        await ctx.log(f"tick {index}")
        if ticks.delay:
            await asyncio.sleep(ticks.delay)
    return {"n": ticks.n}


async def fail(input: Any) -> None:
    """Raise an exception."""
    raise RuntimeError("this agent always fails")


async def sleep(nap: Nap) -> dict[str, float]:
    """Sleep for some seconds."""
    await asyncio.sleep(nap.seconds)
    return {"seconds": nap.seconds}


async def blob(size: Size) -> AsyncIterator[bytes]:
    """Stream that many bytes, which do not compress."""
    piece = random.Random(0).randbytes(min(size.bytes, PIECE))
    for start in range(0, size.bytes or 1, PIECE):
        yield piece[: size.bytes - start]


async def progress(ticks: Ticks, ctx: Context) -> dict[str, int]:
    """Report progress from 0 to n."""
    for done in range(ticks.n + 1):
        await ctx.progress(done, ticks.n, units="steps")
        await asyncio.sleep(ticks.delay)
    return {"n": ticks.n}


async def ask(prompt: str | None, ctx: Context) -> dict[str, str]:
    """Ask a question, and return its answer."""
    return {"answer": await ctx.ask(prompt or "What is your name?")}


async def mixed(input: Any, ctx: Context) -> str:
    """Stream a chunk and then return a value, which a runtime must refuse."""
    await ctx.write("streamed")
    return "inline"


async def probe(plan: Steps, ctx: Context) -> dict[str, list[str]]:
    """Try each step against the lease, and report how it went."""
    outcomes = []
    for step in plan.steps:
        try:
            if step.namespace is not None:
                ctx.authorize(step.namespace, step.target)
            if step.spend is not None:
                await ctx.spend(step.spend, step.currency)
            await asyncio.sleep(step.sleep)
            outcomes.append("ok")
        except ARCPError as error:
            if plan.fatal:
                raise
            outcomes.append(error.code)
    return {"outcomes": outcomes}


async def delegator(plan: Delegation, ctx: Context) -> dict[str, Any]:
    """Delegate to echo, or with steps to probe, and report how it went."""
    agent, input = ("echo", {}) if plan.steps is None else ("probe", Steps(plan.steps))
    try:
        if plan.spend:
            await ctx.spend(plan.spend)
        child = await ctx.delegate(agent, input, lease=plan.lease, expires_in=plan.expires_in)
        return {"outcome": "ok", **await child}
    except ARCPError as error:
        return {"outcome": error.code}


async def rotator(input: Any, ctx: Context) -> dict[str, int]:
    """Rotate the job's credentials."""
    return {"rotated": len([await ctx.rotate_credential(one.id) for one in ctx.credentials])}


def _versioned(version: str) -> Any:
    async def versioned(input: Any) -> dict[str, str]:
        """Return its own version."""
        return {"version": version}

    return versioned


def sample_runtime(**settings: Any) -> Runtime:
    """A new `Runtime(**settings)` with the sample agents.

    They are `echo`, `ticker`, `fail`, `sleep`, `blob`, `progress`, `ask`, `mixed`, `probe`,
    `delegator`, `rotator` and `versioned`. `arcp.Session.agents` describes each.
    """
    runtime = Runtime(**settings)
    for agent in (echo, ticker, fail, sleep, blob, progress, ask, mixed, probe, delegator, rotator):
        runtime.agent(agent)
    for version in ("1", "2"):
        runtime.agent(version=version)(_versioned(version))
    return runtime
