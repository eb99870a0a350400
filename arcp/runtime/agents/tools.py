"""The tools that agents call under `tool.call`: functions, and those of other servers."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, Protocol

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.agents.operations import Operation
from arcp.runtime.agents.signatures import annotation, form_of, name_of, return_type
from arcp.runtime.calls import values
from arcp.runtime.core import tracing
from arcp.runtime.jobs.job import Job

_CONTEXT = "ctx"  # A tool's parameter of this name gets the calling job's context.


class ToolServer(Protocol):
    async def has(self, name: str) -> bool: ...

    async def call(self, name: str, args: dict[str, Any], traceparent: str) -> Any: ...

    async def close(self) -> None:
        """The runtime is stopping. It may start again, on another event loop."""


class Toolbox:
    """It checks each call against the lease. A function goes before a server's tool."""

    def __init__(self) -> None:
        self.servers: list[ToolServer] = []
        self._functions: dict[str, Callable[..., Any]] = {}

    def add(self, function: Callable[..., Any], name: str | None) -> None:
        name = name or name_of(function)
        if name in self._functions:
            raise InvalidRequest(f"the tool {name} is registered twice")
        if (form := form_of(function)) not in ("coroutine", "plain"):
            raise InvalidRequest(f"the tool {name} is a generator; a tool returns one value")
        if _CONTEXT in inspect.signature(function).parameters and form != "coroutine":
            raise InvalidRequest(f"the tool {name} takes ctx, so it must be an async def")
        self._functions[name] = function

    def return_type(self, name: str) -> Any:
        return return_type(self._functions[name]) if name in self._functions else Any

    async def call(self, job: Job, name: str, args: dict[str, Any], ctx: object) -> Any:
        await job.keep_pace()
        operation = Operation(job, "tool.call", name, tool=name, args=args)
        with operation, tracing.span(f"tool {name}"):
            operation.result = await self._call(job, name, args, ctx)
        return operation.result

    async def _call(self, job: Job, name: str, args: dict[str, Any], ctx: object) -> Any:
        if (function := self._functions.get(name)) is not None:
            arguments = await _bind(job, function, name, args, ctx)
            if form_of(function) == "coroutine":
                return await function(**arguments)
            return await job.in_thread(function, **arguments)
        server = await self._server_of(name)
        return await server.call(name, args, tracing.traceparent(job.row))

    async def _server_of(self, name: str) -> ToolServer:
        failure: ARCPError | None = None
        for server in self.servers:
            try:
                if await server.has(name):
                    return server
            except ARCPError as error:  # A server that is down must not hide the others' tools.
                failure = failure or error
        raise failure or InvalidRequest(f"this runtime has no tool named {name!r}")

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self.servers))


async def _bind(
    job: Job, function: Callable[..., Any], name: str, args: dict[str, Any], ctx: object
) -> dict[str, Any]:
    """`args` as keyword arguments, each checked against its annotation."""
    signature = inspect.signature(function)
    given = {_CONTEXT: ctx} if _CONTEXT in signature.parameters else {}
    try:
        signature.bind(**args, **given)
    except TypeError as error:
        raise InvalidRequest(f"the arguments of tool {name}: {error}") from None
    bound = args | given
    for key in args.keys() & signature.parameters.keys():
        kind, what = annotation(function, signature.parameters[key].annotation), f"{name}({key}=)"
        if kind is not Any:
            data = await values.encode(job, args[key], what)
            bound[key] = await values.decode(job, data, kind, what)
    return bound
