"""The way to an MCP server that is a command."""

import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO, cast

import anyio
from mcp import StdioServerParameters, stdio_client

from arcp.errors import InvalidRequest

_NOT_A_PROGRAM = {
    r"\A\w+=": "give an MCP server's variables as env=, not before its command",
    r"\s--?\w": "give each word of an MCP server's command as an item of the list",
    r"://|\?\w+=|\A[\w.-]+:(\d+/|[^/\\]*@)": (
        "the URL of an MCP server starts with http:// or https://"
    ),
}


def command(
    server: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> StdioServerParameters:
    try:
        words = shlex.split(server) if isinstance(server, str) else server
        program, *args = (os.fspath(word) for word in words)
    except (TypeError, ValueError):
        # Its arguments may hold a secret.
        raise InvalidRequest(
            "an MCP server is a URL, a list of strings, or a command line with its quotes closed"
        ) from None
    # A caller's error names a program that is missing, and each of these may hold a secret.
    for pattern, remedy in _NOT_A_PROGRAM.items():
        if re.search(pattern, program) and not os.path.exists(os.path.join(cwd or "", program)):
            raise InvalidRequest(remedy)
    return StdioServerParameters(
        command=program,
        args=args,
        env={name: str(value) for name, value in (env or {}).items()},
        cwd=None if cwd is None else os.fspath(cwd),
    )


@asynccontextmanager
async def dial(parameters: StdioServerParameters, lost: Callable[[], None]) -> AsyncIterator[Any]:
    # The client tells nobody of the end of the server's output, so its messages pass through here.
    sink, source = anyio.create_memory_object_stream[Any]()

    async def relay(messages: Any) -> None:
        with sink, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in messages:
                await sink.send(message)
            await anyio.lowlevel.checkpoint()  # The client must take in the last one first.
            lost()

    with sink, source:
        async with (
            stdio_client(parameters, cast(TextIO, sys.__stderr__)) as (messages, outgoing),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(relay, messages)
            yield source, outgoing
            tasks.cancel_scope.cancel()
