"""The durable agent of a chaos run, which makes the moves that its input lists.

It notes each effect, and each value that a call hands it, in a file that the runtime knows nothing
of. A value begins with the label of its call. A step's ends with a random word, so that no two runs
of a step return the same.
"""

import asyncio
import os
import secrets
from decimal import Decimal

import msgspec

import arcp
from tests.chaos.callers import CURRENCY, spend

MOVES = ("step", "gather", "nest", "race", "fail", "ask", "receive", "sleep", "child")


class Order(msgspec.Struct):
    number: int
    moves: list[str]
    delay: float


def note(what, label, ctx, value):
    with open(os.environ["CHAOS_CALLS"], "a") as calls:
        calls.write(f"{what} {label} {ctx.attempt} {value}\n")


class Moves:
    """Each public method is a move. It takes a label and returns the values that it was handed."""

    def __init__(self, ctx, delay):
        self._ctx = ctx
        self._delay = delay

    def _got(self, label, value):
        note("got", label, self._ctx, value)
        return value

    async def _effect(self, label: str) -> str:
        value = f"{label}={secrets.token_hex(4)}"
        note("did", label, self._ctx, value)
        await spend(self._ctx)
        await asyncio.sleep(self._delay * secrets.randbelow(3))  # Each run has its own timing.
        return value

    async def _step(self, label, body=None):
        # All steps have one name, so only their arguments and their order tell them apart.
        return self._got(label, await self._ctx.step("work", body or self._effect, label))

    async def step(self, label):
        return [await self._step(label)]

    async def gather(self, label):
        async def chain(branch):
            return [await self._step(f"{label}.{branch}{link}") for link in range(2)]

        return [value for values in await asyncio.gather(*map(chain, "abc")) for value in values]

    async def nest(self, label):
        async def outer(label: str) -> str:
            await self._step(f"{label}.inner")
            value = await self._effect(label)
            await self._ctx.say(f"({value})")
            await self.gather(label)
            return value

        return [await self._step(label, outer)]

    async def race(self, label):
        runners = [asyncio.create_task(self._step(f"{label}.{branch}")) for branch in "abc"]
        done, _ = await asyncio.wait(runners, return_when=asyncio.FIRST_COMPLETED)
        winner = self._got(label, f"{label}={min(map(runners.index, done))}")
        return [winner, *await asyncio.gather(*runners)]

    async def fail(self, label):
        async def refuse(label: str) -> str:
            raise LookupError(await self._effect(label))

        try:
            return [await self._step(label, refuse)]
        except LookupError as error:
            return [self._got(label, str(error))]

    async def ask(self, label):
        return [self._got(label, await self._ctx.ask(label))]

    async def receive(self, label):
        return [self._got(label, await self._ctx.receive(str))]

    async def sleep(self, label):
        await self._ctx.sleep(0.001 + 5 * self._delay)
        return []

    async def child(self, label):
        budget = {"budget": f"{CURRENCY}:5"} if self._ctx.budget else {}
        child = await self._ctx.delegate("errand", {"label": label, "delay": self._delay}, **budget)
        self._got(f"{label}.id", f"{label}.id={child.id}")
        return [self._got(label, await child.result(str))]


async def saga(order: Order, ctx: arcp.Context) -> list[list[str]]:
    moves, results = Moves(ctx, order.delay), []
    await spend(ctx, Decimal("0.0001"))  # Outside a step, each replay comes past it again.
    for index, move in enumerate(order.moves):
        label = f"{order.number}.{index}"
        await ctx.say(f"{move} {label}: ")
        results.append(await getattr(moves, move)(label))
        await ctx.say(" ".join(results[-1]) + "\n")
    return results


class Errand(msgspec.Struct):
    label: str
    delay: float


async def errand(order: Errand, ctx: arcp.Context) -> str:
    (value,) = await Moves(ctx, order.delay).step(f"{order.label}.errand")
    return value.replace(".errand", "")
