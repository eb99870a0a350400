"""Waiting for a store that is away, where its failure must not become a call's outcome."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from arcp.errors import InternalError
from arcp.store.database import StoreError

T = TypeVar("T")

_RETRY_DELAY = 0.25


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """`attempt` must be safe to repeat. The job's own end bounds the wait."""
    while True:
        try:
            return await attempt()
        except InternalError as error:
            # A parent's own link marks the store's failures, which lose their class on it.
            if not (isinstance(error, StoreError) or error.details.get("cause") == "store"):
                raise
        await asyncio.sleep(_RETRY_DELAY)
