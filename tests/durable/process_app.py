"""Agents for real processes. They note what they do in files that the runtime knows nothing of."""

import asyncio
import os
import secrets
import time
from pathlib import Path

import arcp

TOKEN = "secret"
NAP = 0.1
RECIPIENTS = {f"reader{number}@example.com" for number in range(12)}

runtime = arcp.Runtime(tokens={TOKEN: "alice"}, heartbeat=1, node_timeout=2)


def note(name, line):
    with Path(os.environ["NOTES"], name).open("a") as file:
        file.write(f"{line}\n")


async def gate(name):
    """Wait for as long as the test keeps a file of this name."""
    while Path(os.environ["NOTES"], name).exists():
        await asyncio.sleep(0.01)


async def charge(turn: int, ctx: arcp.Context) -> str:
    receipt = secrets.token_hex(4)
    note("charges", f"{turn} {receipt}")
    await ctx.say(f"charged {receipt}, ")
    await gate(f"step {turn}")
    return receipt


async def ship(turn: int, answer: int, message: str) -> None:
    note("shipments", f"{turn} {answer} {message}")


async def read_clock() -> float:
    return time.time()


@runtime.agent(durable=True)
async def saga(naps: list[float], ctx: arcp.Context) -> None:
    note("owners", os.getpid())
    for turn, nap in enumerate(naps):
        await ctx.say(f"Turn {turn}: ")
        receipt = await ctx.step("charge", charge, turn, ctx)
        await ctx.write(f"{turn} {receipt}")
        await ctx.say("told ✓, ")
        await gate(f"text {turn}")
        await ctx.say("asking, ")
        answer = await ctx.ask("How many?", int)
        await ctx.write(f" {answer}")
        before = await ctx.step("clock", read_clock)
        await ctx.say(f"sleeping on {answer}, ")
        await ctx.sleep(nap)
        slept = await ctx.step("clock", read_clock) - before
        await ctx.say("listening, " if slept > 0.9 * nap else "woken early, ")
        message = await ctx.receive(str)
        await ctx.step("ship", ship, turn, answer, message)
        await ctx.write(f" {message}\n")
        await ctx.say(f"heard {message}.\n")


@runtime.agent(name="ask", durable=True)
@runtime.agent(name="ask-retried", retries=2)
async def ask(_: None, ctx: arcp.Context) -> str:
    return await ctx.ask("Which?")


@runtime.agent(durable=True)
async def listen(_: None, ctx: arcp.Context) -> str:
    return await ctx.receive(str)


@runtime.agent(durable=True)
async def hibernate(_: None, ctx: arcp.Context) -> None:
    await ctx.sleep(86400)


@runtime.agent(durable=True)
async def supervise(_: None, ctx: arcp.Context) -> str:
    return await (await ctx.delegate("listen")).result(str)


@runtime.agent
async def mail(recipients: list[str], ctx: arcp.Context) -> str:
    note("mailings", ctx.job_id)
    return ctx.job_id


@runtime.agent(name="campaign", durable=True)
@runtime.agent(name="campaign-retried", retries=1)
async def campaign(_: None, ctx: arcp.Context) -> str:
    note("orders", list(RECIPIENTS))
    mailing = await (await ctx.delegate("mail", RECIPIENTS)).result(str)
    await ctx.ask("Done?")
    return mailing


@runtime.agent(name="neighbour", durable=True)
@runtime.agent(name="neighbour-retried", retries=3)
async def neighbour(order: dict[str, float], ctx: arcp.Context) -> float:
    note("starts", ctx.job_id)
    if "crash_after" in order:
        await gate("crash")
        await asyncio.sleep(order["crash_after"])
        note("crashes", ctx.job_id)
        os._exit(1)
    if ctx.attempt == 1:  # The first crash finds every job running.
        await asyncio.Future()
    await gate("finish")
    await asyncio.sleep(0.05)
    return order["number"]
