"""What all callers of a chaos run have in common."""

import asyncio

import arcp

PATIENCE = 120  # for one job, from its submit to its end


async def insist(request):
    """As a caller does with a refusal that says the database is away."""
    while True:
        try:
            return await request()
        except arcp.InternalError as error:
            if not error.retryable:
                raise
        await asyncio.sleep(0.1)
