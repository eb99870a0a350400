"""Ending a wait that its waiter may have given up."""

import asyncio
from contextlib import suppress
from typing import Any


def resolve(waiter: asyncio.Future[Any], value: object = None) -> None:
    if not waiter.done():
        waiter.set_result(value)


def resolve_from_thread(waiter: asyncio.Future[Any], value: object) -> None:
    with suppress(RuntimeError):  # the loop has closed
        waiter.get_loop().call_soon_threadsafe(resolve, waiter, value)
