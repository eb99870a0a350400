"""The blocking ways to open a session."""

import inspect
import os
from collections.abc import Mapping, Sequence
from ssl import SSLContext

from arcp import threads
from arcp.blocking.background import background
from arcp.blocking.session import Session
from arcp.client import connect as client
from arcp.client.connect import Connecting, Dialect
from arcp.client.tokens import Token
from arcp.units import Duration


def connect(
    url: str | None = None,
    *,
    token: Token = None,
    dialect: Dialect = "v1",
    reconnect: Duration | bool = 30,
    request_timeout: Duration = 30,
    ssl: SSLContext | None = None,
    headers: Mapping[str, str] | None = None,
    proxy: str | bool | None = None,
    secrets_need_tls: bool | None = None,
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
            proxy=proxy,
            secrets_need_tls=secrets_need_tls,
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
        value = await threads.run(token)
        return await value if inspect.isawaitable(value) else value

    return fetch
