"""An MCP server, which is started or dialled at first use and again after a loss."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from mcp import Client, MCPError
from mcp_types import METHOD_NOT_FOUND, Tool

from arcp import typed
from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.runtime.agents.mcp import connection, http, results, stdio
from arcp.runtime.agents.mcp.connection import Connection, Dial
from arcp.runtime.agents.mcp.failures import Failures
from arcp.runtime.agents.mcp.listing import Listing
from arcp.secrecy import Secrets, in_request, names_a_secret

T = TypeVar("T")


class McpServer:
    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        prefix: str = "",
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._dial: Dial
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            if env is not None or cwd is not None:
                raise InvalidRequest("env and cwd are for an MCP server that is a command")
            name = http.place_of(server)
            self._dial = partial(http.dial, server, http.checked_headers(headers or {}))
            self._secrets = Secrets(in_request(server, headers))
        else:
            if headers is not None:
                raise InvalidRequest("headers are for an MCP server that is a URL")
            parameters = stdio.command(server, env, cwd)
            name = os.path.basename(parameters.command)
            self._dial = partial(stdio.dial, parameters)
            self._secrets = Secrets()
        self._name = f"the MCP server {name}" + (f" ({prefix})" if prefix else "")
        self._prefix = prefix
        keys = [str(value) for variable, value in (env or {}).items() if names_a_secret(variable)]
        self._failures = Failures(self._name, [*self._secrets.values, *keys])
        self._listing = Listing(self._name, partial(self._ask, self._list))
        self._connections: list[Connection] = []  # The last is current. Others are still ending.

    @property
    def is_down(self) -> bool:
        return self._listing.failure is not None

    async def has(self, name: str) -> bool:
        return name.startswith(self._prefix) and name in await self._listing.known()

    async def has_gained(self, name: str, since: float) -> bool:
        return name.startswith(self._prefix) and name in await self._listing.as_of(since)

    async def call(self, name: str, args: dict[str, Any], trace: dict[str, str]) -> Any:
        tool, what = self._listing.tools[name], f"the arguments of tool {name}"
        plain = typed.decode(typed.encode_whole(args, what), Any, what)
        meta: Any = trace
        result = await self._ask(lambda client: client.call_tool(tool.name, plain, meta=meta))
        if result.is_error:
            raise self._failures.of_tool(name, results.complaint(result))
        return results.value(tool, result)

    async def close(self) -> None:
        await self._listing.forget()
        connections, self._connections = self._connections, []
        for one in connections:
            one.end()
        if connections:
            await asyncio.wait([one.task for one in connections])

    async def _list(self, client: Client) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        cursor, seen = None, set[str]()
        async with asyncio.timeout(connection.PATIENCE):
            while True:
                try:
                    page = await client.list_tools(cursor=cursor)
                except MCPError as error:
                    if error.code == METHOD_NOT_FOUND and client.server_capabilities.tools is None:
                        return {}
                    raise
                tools |= {self._prefix + tool.name: tool for tool in page.tools}
                # A server that ignores the cursor would give its first page for ever.
                if not (cursor := page.next_cursor) or cursor in seen:
                    return tools
                seen.add(cursor)

    async def _ask(self, request: Callable[[Client], Awaitable[T]]) -> T:
        failure: ARCPError
        for _ in range(2):
            opened, client = await self._open()
            try:
                return await request(client)
            except Exception as error:
                failure = self._failures.of_request(error)
                if not http.has_lost_session(error):
                    break
            opened.end()  # The server has restarted, and has not acted on the request.
        raise failure  # Without its cause, which may quote a secret.

    async def _open(self) -> tuple[Connection, Client]:
        opened = self._connection()
        try:
            return opened, await opened.client()
        except InternalError:
            if not opened.died_of_probe:
                raise
        opened = self._connection()
        return opened, await opened.client()

    def _connection(self) -> Connection:
        last = self._connections[-1] if self._connections else None
        if last is not None and not last.ending:
            return last
        probes = last is None or not last.needs_old_greeting
        opened = Connection(self._failures, self._dial, self._listing.outdate, probes=probes)
        self._connections = [*(old for old in self._connections if not old.task.done()), opened]
        return opened
