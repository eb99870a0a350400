"""The blocking ways to open a session, and to serve a runtime."""

import asyncio
import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from ssl import SSLContext
from typing import TYPE_CHECKING, Self

from arcp.client import connect as client
from arcp.client.connect import Connecting, Dialect
from arcp.client.tokens import Token
from arcp.sync.background import background
from arcp.sync.session import Session
from arcp.units import Duration

if TYPE_CHECKING:
    from arcp import Runtime


def connect(
    url: str | None = None,
    *,
    token: Token = None,
    dialect: Dialect = "v1",
    reconnect: Duration | bool = 30,
    request_timeout: Duration = 30,
    ssl: SSLContext | None = None,
    headers: Mapping[str, str] | None = None,
    max_result_size: int = 2 * 1024**3,
) -> Session:
    """`arcp.connect`, blocking. The session is open on return; use `with`, or `close` it."""
    return open_session(
        client.connect(
            url,
            token=_off_the_loop(token),
            dialect=dialect,
            reconnect=reconnect,
            request_timeout=request_timeout,
            ssl=ssl,
            headers=headers,
            max_result_size=max_result_size,
        )
    )


def spawn(
    argv: Sequence[str | os.PathLike[str]],
    *,
    token: Token = None,
    dialect: Dialect = "v1",
    request_timeout: Duration = 30,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    max_result_size: int = 2 * 1024**3,
) -> Session:
    """`arcp.spawn`, blocking."""
    return open_session(
        client.spawn(
            argv,
            token=_off_the_loop(token),
            dialect=dialect,
            request_timeout=request_timeout,
            cwd=cwd,
            env=env,
            max_result_size=max_result_size,
        )
    )


def open_session(connecting: Connecting) -> Session:
    portal = background.portal

    async def open() -> Session:
        return Session(portal, await connecting)

    return portal.call(open)


def _off_the_loop(token: Token) -> Token:
    """A token callable may block, and every session shares the loop."""
    if not callable(token):
        return token

    async def fetch() -> str:
        value = await asyncio.to_thread(token)
        return await value if inspect.isawaitable(value) else value

    return fetch


class Server:
    """A runtime that listens from a background thread, until `close` or the main thread's end."""

    def __init__(self, url: str, port: int, opened: AsyncExitStack) -> None:
        self.url = url
        self.port = port
        self._close = opened.aclose
        background.close_with_main_thread(self._close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        background.portal.call(self._close)
        background.closed(self._close)


def serve(
    runtime: "Runtime", host: str = "127.0.0.1", port: int = 0, ssl: SSLContext | None = None
) -> Server:
    """`runtime.serve` in the background, for a script or a notebook. Port 0 takes a free one."""

    async def start() -> Server:
        opened = AsyncExitStack()
        server = await opened.enter_async_context(runtime.serve(host, port, ssl))
        return Server(server.url, server.port, opened)

    return background.portal.call(start)
