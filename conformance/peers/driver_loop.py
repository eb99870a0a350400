"""The driver contract's plumbing, shared by the Python drivers beside this file."""

import asyncio
import json
import sys
from typing import Any


class Unsupported(Exception):
    """The client cannot do this, so the check is skipped."""


async def perform(driver: object, command: dict[str, Any]) -> dict[str, Any]:
    """Call the driver's method that the command names, and return the reply."""
    arguments = dict(command)
    reply = {"id": arguments.pop("id")}
    operation = getattr(driver, arguments.pop("op"), None)
    try:
        if operation is None:
            raise Unsupported
        return reply | {"value": await operation(**arguments)}
    except Unsupported:
        return reply | {"unsupported": True}
    except Exception as error:
        facts = {name: getattr(error, name, None) for name in ("code", "retryable")}
        return reply | {"error": facts | {"message": f"{type(error).__name__}: {error}"}}


async def serve(driver: object) -> None:
    """Answer commands from stdin, each in its own task, until stdin ends."""
    replies, sys.stdout = sys.stdout, sys.stderr  # a client's own printing stays off the pipe

    async def answer(line: bytes) -> None:
        reply = await perform(driver, json.loads(line))
        print(json.dumps(reply, default=str), file=replies, flush=True)

    running: set[asyncio.Task[None]] = set()
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        running.add(task := asyncio.create_task(answer(line)))
        task.add_done_callback(running.discard)
