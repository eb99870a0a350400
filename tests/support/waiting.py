"""Waits that end."""

import asyncio
import inspect

TIMEOUT = 20


async def soon(awaitable, timeout=TIMEOUT):
    async with asyncio.timeout(timeout):
        return await awaitable


async def until(condition, timeout=TIMEOUT):
    """Poll `condition`, which may be async, and return its first true value."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if inspect.isawaitable(value):
                value = await value
            if value:
                return value
            await asyncio.sleep(0.005)


async def collect(iterator, timeout=TIMEOUT):
    async with asyncio.timeout(timeout):
        return [item async for item in iterator]


async def first(job, kind, timeout=TIMEOUT):
    """The job's first event of the class `kind`."""
    async with asyncio.timeout(timeout):
        async for event in job.events():
            if isinstance(event, kind):
                return event
    raise AssertionError(f"the job ended without a {kind.__name__}")
