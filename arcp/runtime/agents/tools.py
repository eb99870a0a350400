"""The tools that agents call under `tool.call`: functions, and those of other servers."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, Protocol

from arcp.blocking.portal import Portal
from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.core import tracing
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.operations import Operation, without_secrets


class Tool(Protocol):
    name: str

    @property
    def return_type(self) -> Any: ...

    def argument_types(self) -> dict[str, Any]: ...

    async def call(self, job: Job, args: dict[str, Any], ctx: Any) -> Any: ...


class GuardedTool(Protocol):
    """What `ctx.guard` makes. It hands contexts to its function, so they cannot import it."""

    is_async: bool

    def awaitable(self) -> Callable[..., Any]: ...

    def blocking(self, portal: Portal, ctx: object) -> Callable[..., Any]: ...


class ToolServer(Protocol):
    @property
    def is_down(self) -> bool: ...

    async def has(self, name: str) -> bool:
        """By the last list of its tools, even if it is down."""

    async def has_gained(self, name: str, since: float) -> bool:
        """By a list no older than `since`, in monotonic time. It raises if it is down."""

    async def call(self, name: str, args: dict[str, Any], trace: dict[str, str]) -> Any: ...

    async def close(self) -> None:
        """The runtime is stopping. It may start again, on another event loop."""


class Toolbox:
    """It checks each call against the lease. A function goes before a server's tool."""

    def __init__(self) -> None:
        self.servers: list[ToolServer] = []
        self._functions: dict[str, Tool] = {}

    def add(self, tool: Tool) -> None:
        if tool.name in self._functions:
            raise InvalidRequest(f"the tool {tool.name} is registered twice; pass name=")
        self._functions[tool.name] = tool

    def return_type(self, name: str) -> Any:
        return self._functions[name].return_type if name in self._functions else Any

    async def call(self, job: Job, name: str, args: dict[str, Any], ctx: object) -> Any:
        await job.keep_pace()
        operation = Operation(job, "tool.call", name, tool=name, args=self._shown(name, args))
        with operation, tracing.span(f"tool {name}"):
            result = await self._call(job, name, args, ctx)
            operation.result = without_secrets(result, self.return_type(name))
        return result

    def _shown(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        declared = self._functions[name].argument_types() if name in self._functions else {}
        given = (key for key in declared if key in args)
        return args | {key: without_secrets(args[key], declared[key]) for key in given}

    async def _call(self, job: Job, name: str, args: dict[str, Any], ctx: object) -> Any:
        if (tool := self._functions.get(name)) is not None:
            return await tool.call(job, args, ctx)
        server = await self._server_of(name)
        return await server.call(name, args, tracing.headers(job.row))

    async def _server_of(self, name: str) -> ToolServer:
        began = time.monotonic()
        for server in self.servers:
            if await server.has(name):
                return server
        failure: ARCPError | None = None
        for server in sorted(self.servers, key=lambda server: server.is_down):
            try:
                if await server.has_gained(name, began):
                    return server
            except ARCPError as error:  # A server that is down must not hide the others' tools.
                failure = failure or error
        raise failure or InvalidRequest(f"this runtime has no tool named {name!r}")

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers))


def as_arguments(args: Any) -> dict[str, Any]:
    try:
        return dict(args or {})
    except (TypeError, ValueError):
        remedy = "; decode JSON text first" if isinstance(args, str | bytes) else ""
        raise InvalidRequest(
            f"a tool's arguments are a mapping of names to values, not a {type(args).__name__}"
            f"{remedy}"
        ) from None
