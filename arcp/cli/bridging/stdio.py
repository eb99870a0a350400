"""The MCP server on stdin and stdout."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
from mcp import types
from mcp.server.stdio import stdio_server

from arcp import threads
from arcp.cli.reading.lines import Lines
from arcp.errors import InvalidRequest
from arcp.runtime.doors.mcp import incoming, results
from arcp.runtime.doors.mcp.calls import Call
from arcp.runtime.doors.mcp.jobs import Jobs
from arcp.runtime.doors.mcp.server import Context, new_server

_CANCEL_TIMEOUT = 10.0


class _Input(anyio.AsyncFile[str]):
    """It sees each message before the SDK does, and so knows a cancel from the end of stdin."""

    def __init__(self, descriptor: int, jobs: Jobs) -> None:
        self.calls: dict[str | None, Call] = {}
        self.cancels: set[asyncio.Task[None]] = set()
        self._lines = Lines(descriptor)
        self._jobs = jobs

    async def readline(self) -> str:
        if (line := await self._lines.next()) is None:
            return ""
        message = incoming.read(line.encode())
        if message.method == "tools/call":
            self.calls = {id: call for id, call in self.calls.items() if not call.is_over}
            self.calls[message.request_id] = Call(message)
        elif message.method == "notifications/cancelled" and message.request_id in self.calls:
            task = asyncio.create_task(self.calls[message.request_id].cancel(self._jobs))
            self.cancels.add(task)
            task.add_done_callback(self.cancels.discard)
        return message.rest.decode() + "\n"

    def call_of(self, context: Context) -> Call:
        if (call := self.calls.get(str(context.request_id))) is None:
            # The SDK reads more than JSON. A call that was cancelled gets no reply in any case.
            problem = InvalidRequest("the request is not JSON, which has no NaN or Infinity")
            raise results.protocol_error(problem, types.PARSE_ERROR)
        return call


class _Output(anyio.AsyncFile[str]):
    """Its threads do not keep the process from ending when the client has stopped reading."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def write(self, text: Any) -> int:
        return await threads.run(self._write, text)

    def _write(self, text: str) -> int:
        with open(self._descriptor, "wb", closefd=False) as file:
            return file.write(text.encode())

    async def flush(self) -> None:
        pass


async def serve(jobs: Jobs, stdin: int, stdout: int) -> None:
    """Until stdin ends. The jobs of open calls run on."""
    input = _Input(stdin, jobs)
    server = new_server(lambda _: jobs, input.call_of)
    try:
        async with stdio_server(input, _Output(stdout)) as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
    except* BrokenPipeError:
        pass
    finally:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CANCEL_TIMEOUT):
                await asyncio.gather(*input.cancels)
                await asyncio.gather(*(call.leave() for call in input.calls.values()))
