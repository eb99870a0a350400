"""A shop's assistant: it streams its text, takes messages, and asks before it refunds.

arcp run chat --app examples/chat.py
"""

import asyncio
from datetime import timedelta
from pathlib import Path

import arcp

runtime = arcp.Runtime()

PRICES = {"kettle": 40, "teapot": 25}


async def speak(ctx: arcp.Context, sentence: str) -> None:
    """It stands for a model, whose words come one at a time."""
    for word in sentence.split():
        await ctx.say(word + " ")
        await asyncio.sleep(0.02)
    await ctx.say("\n")


def refund(item: str) -> None:
    with Path("REFUNDS").open("a") as ledger:
        ledger.write(f"{item} {PRICES[item]}\n")


@runtime.agent(durable=True)
async def chat(input: None, ctx: arcp.Context) -> list[str]:
    """Refund what the customer names, until they say "bye"."""
    refunded: list[str] = []
    reply = f"What would you like to return: {' or '.join(PRICES)}? Say bye to leave."
    while True:
        # In a step, a model is called once. A replay keeps what it said.
        await ctx.step("reply", speak, ctx, reply)
        try:
            message = (await ctx.receive(timeout=timedelta(days=3))).lower()
        except arcp.Timeout:
            return refunded
        item = next((item for item in PRICES if item in message), None)
        if "bye" in message:
            return refunded
        if item is None:
            reply = f"I know only of a {' and a '.join(PRICES)}."
        elif item in refunded:
            reply = f"The {item} is refunded already."
        elif await ctx.ask(f"Refund ${PRICES[item]} for the {item}?", bool):
            await ctx.step("refund", refund, item)
            refunded.append(item)
            reply = f"The {item} is refunded. Anything else?"
        else:
            reply = "That was declined. Anything else?"
