"""The tools that agents call under `tool.call`: functions, and those of other servers."""

import asyncio
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from arcp import typed
from arcp.errors import InvalidRequest
from arcp.runtime import tracing
from arcp.runtime.agents import annotation
from arcp.runtime.authority.enforcement import Operation
from arcp.runtime.jobs.output import keep_pace

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job


class ToolServer(Protocol):
    async def has(self, name: str) -> bool: ...

    async def call(self, name: str, args: dict[str, Any], traceparent: str) -> Any: ...

    async def close(self) -> None:
        """The runtime is stopping. It may start again, on another event loop."""


class Toolbox:
    def __init__(self) -> None:
        self.servers: list[ToolServer] = []
        self._functions: dict[str, Callable[..., Any]] = {}

    def add(self, function: Callable[..., Any], name: str | None) -> None:
        name = name or function.__name__
        if name in self._functions:
            raise InvalidRequest(f"the tool {name} is registered twice")
        self._functions[name] = function

    async def call(self, job: "Job", name: str, args: dict[str, Any]) -> Any:
        await keep_pace(job)
        operation = Operation(job, "tool.call", name, tool=name, args=args)
        with operation, tracing.span(f"tool {name}"):
            operation.result = await self._call(job, name, args)
        return operation.result

    async def _call(self, job: "Job", name: str, args: dict[str, Any]) -> Any:
        if (function := self._functions.get(name)) is not None:
            arguments = _bind(function, name, args)
            if inspect.iscoroutinefunction(function):
                return await function(**arguments)
            return await asyncio.to_thread(function, **arguments)
        for server in self.servers:
            if await server.has(name):
                return await server.call(name, args, tracing.traceparent(job.row))
        raise InvalidRequest(f"this runtime has no tool named {name!r}")

    async def close(self) -> None:
        for server in self.servers:
            await server.close()


def _bind(function: Callable[..., Any], name: str, args: dict[str, Any]) -> dict[str, Any]:
    """`args` as keyword arguments, each checked against its annotation."""
    signature = inspect.signature(function)
    try:
        signature.bind(**args)
    except TypeError as error:
        raise InvalidRequest(f"the arguments of tool {name}: {error}") from None
    bound = dict(args)
    for key in args.keys() & signature.parameters.keys():
        kind, what = annotation(function, signature.parameters[key].annotation), f"{name}({key}=)"
        if kind is not Any:
            bound[key] = typed.decode(typed.encode(args[key], what), kind, what)
    return bound
