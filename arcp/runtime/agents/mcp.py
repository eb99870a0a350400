"""The tools of an MCP server, which is started or dialled at first use and again after a loss."""

import asyncio
import contextvars
import logging
import math
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO, cast
from urllib.parse import urlsplit

from arcp import typed
from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.secrecy import Secrets, in_request
from arcp.version import __version__

try:
    import anyio
    import httpx2
    from mcp import (
        Client,
        ConnectionClosedError,
        MCPError,
        SessionNotFoundError,
        StdioServerParameters,
        stdio_client,
    )
    from mcp.client.streamable_http import streamable_http_client
    from mcp_types import INVALID_PARAMS, CallToolResult, Implementation, TextContent, Tool
except ImportError:
    raise InvalidRequest("runtime.mcp needs mcp: install arcp with its `mcp` extra") from None

logger = logging.getLogger("arcp.runtime")

_PATIENCE = 60.0  # A start, which may download the server, and a listing may take this long.
_HTTP_TIMEOUT = httpx2.Timeout(None, connect=10)  # A call lasts as long as its job lets it.

# Opens a transport. It calls its argument once it knows that the server is gone.
_Dial = Callable[[Callable[[], None]], AbstractAsyncContextManager[Any]]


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
        self._dial: _Dial
        if isinstance(server, str) and server.lower().startswith(("http://", "https://")):
            if env is not None or cwd is not None:
                raise InvalidRequest("env and cwd are for an MCP server that is a command")
            self._dial = partial(_http, server, _headers(headers or {}))
            name = urlsplit(server).netloc.rpartition("@")[2]  # The rest may hold a secret.
            self._secrets = Secrets(in_request(server, headers))
        else:
            if headers is not None:
                raise InvalidRequest("headers are for an MCP server that is a URL")
            parameters = _command(server, env, cwd)
            self._dial = partial(_stdio, parameters)
            name = os.path.basename(parameters.command)
            self._secrets = Secrets()
        self._name = f"the MCP server {name}" + (f" ({prefix})" if prefix else "")
        self._prefix = prefix
        self._tools: dict[str, Tool] = {}
        self._connections: list[_Connection] = []  # The last is current. Others are still ending.

    async def has(self, name: str) -> bool:
        if not name.startswith(self._prefix):
            return False
        if name not in self._tools:  # A server may add tools while it runs.
            await self._ask(self._list)
        return name in self._tools

    async def call(self, name: str, args: dict[str, Any], trace: dict[str, str]) -> Any:
        tool, what = self._tools[name], f"the arguments of tool {name}"
        plain = typed.decode(typed.encode(args, what), Any, what)
        meta: Any = trace
        result = await self._ask(lambda client: client.call_tool(tool.name, plain, meta=meta))
        if result.is_error:
            raise InternalError(
                f"tool {name} failed: {_text(result)}", retryable=False, details={"tool": name}
            )
        return _value(tool, result)

    async def close(self) -> None:
        connections, self._connections, self._tools = self._connections, [], {}
        for connection in connections:
            connection.end()
        if connections:
            await asyncio.wait([connection.task for connection in connections])

    async def _list(self, client: Client) -> None:
        tools: dict[str, Tool] = {}
        cursor = None
        async with asyncio.timeout(_PATIENCE):
            while True:
                page = await client.list_tools(cursor=cursor)
                tools |= {self._prefix + tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
        self._tools = tools

    async def _ask(self, request: Callable[[Client], Any]) -> Any:
        try:
            connection = self._connection()
            try:
                return await request(await connection.client())
            # The server has restarted, and has not acted on the request.
            except SessionNotFoundError:
                connection.end()
                return await request(await self._connection().client())
        except ARCPError:
            raise
        except ConnectionClosedError:
            raise InternalError(f"{self._name} went away before it answered") from None
        except MCPError as error:
            kind = InvalidRequest if error.code == INVALID_PARAMS else InternalError
            raise kind(f"{self._name} refused the request: {error.message}") from None
        except Exception as error:
            raise InternalError(f"{self._name} failed: {_cause(error)}") from error

    def _connection(self) -> "_Connection":
        if not self._connections or self._connections[-1].ending:
            self._connections = [old for old in self._connections if not old.task.done()]
            self._connections.append(_Connection(self._name, self._dial))
        return self._connections[-1]


class _Connection:
    """The mcp client must be opened and closed by one task, which therefore is no job's."""

    def __init__(self, name: str, dial: _Dial) -> None:
        self.ending = False
        self._name = name
        self._client: Client | None = None
        self._problem = "it did not answer"
        self._settled = asyncio.Event()
        # A native cancel would cut short the shutdown that reaps the process.
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + _PATIENCE)
        self.task = asyncio.create_task(self._run(dial), context=contextvars.Context())

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise InternalError(f"cannot reach {self._name}: {self._problem}")
        return self._client

    def end(self) -> None:
        self.ending = True
        self._scope.cancel()

    def _lost(self) -> None:
        if not self.ending:
            self._problem = "it exited"
            logger.warning("%s has exited; the next call starts it again", self._name)
            self.end()

    async def _run(self, dial: _Dial) -> None:
        identity = Implementation(name="arcp", version=__version__)
        try:
            with self._scope:
                async with Client(dial(self._lost), client_info=identity, cache=None) as client:
                    self._client, self._scope.deadline = client, math.inf
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._problem = _cause(error)
            logger.error("%s failed: %s", self._name, self._problem)
        finally:
            self.ending = True
            self._settled.set()


def _headers(given: Mapping[str, str]) -> dict[str, str]:
    """Checked here, because the HTTP client's own complaint would show the value to a job."""
    for name, value in given.items():
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise InvalidRequest(f"the header {name} for an MCP server is not one line of ASCII")
    return {name: value.strip() for name, value in given.items()}


def _command(
    server: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: str | os.PathLike[str] | None,
) -> StdioServerParameters:
    try:
        words = shlex.split(server) if isinstance(server, str) else server
        command, *args = (os.fspath(word) for word in words)
    except (TypeError, ValueError):
        raise InvalidRequest(f"an MCP server is a command or a URL, not {server!r}") from None
    if "://" in command:
        raise InvalidRequest("the URL of an MCP server starts with http:// or https://")
    return StdioServerParameters(
        command=command,
        args=args,
        env={name: str(value) for name, value in (env or {}).items()},
        cwd=None if cwd is None else os.fspath(cwd),
    )


@asynccontextmanager
async def _stdio(parameters: StdioServerParameters, lost: Callable[[], None]) -> AsyncIterator[Any]:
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


@asynccontextmanager
async def _http(url: str, headers: dict[str, str], _: Callable[[], None]) -> AsyncIterator[Any]:
    # With a limit, long calls would hold up the others.
    unlimited = httpx2.Limits(max_connections=None)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_HTTP_TIMEOUT, limits=unlimited) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__


def _text(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))


def _value(tool: Tool, result: CallToolResult) -> Any:
    """Structured content, or else text, or else the content blocks as they came."""
    if (structured := result.structured_content) is not None:
        # Python servers put a value that is no object into one with this single property.
        wrapped = list((tool.output_schema or {}).get("properties", ())) == ["result"]
        if wrapped and isinstance(structured, dict) and structured.keys() == {"result"}:
            return structured["result"]
        return structured
    if all(isinstance(block, TextContent) for block in result.content):
        return _text(result)
    return [
        block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content
    ]
