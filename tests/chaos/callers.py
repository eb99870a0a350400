"""What all callers and agents of a chaos run have in common."""

import asyncio
import random
from decimal import Decimal

import arcp

PATIENCE = 120  # for one job, from its submit to its end
PRINCIPAL = "chaos"
CURRENCY = "USD"


def budget_for(number):
    """Every other job has one, which it never uses up."""
    return {"budget": f"{CURRENCY}:100"} if number % 2 else {}


async def spend(ctx, amount=None):
    """Each run of a step costs something else, so that one cannot pass for another."""
    await ctx.metric("cost.work", amount or Decimal(random.randint(1, 999)) / 1000, CURRENCY)


async def insist(request):
    """As a caller does with a refusal that says the database is away."""
    while True:
        try:
            return await request()
        except arcp.InternalError as error:
            if not error.retryable:
                raise
        await asyncio.sleep(0.1)
