"""The ways to open a session."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Generator, Mapping, Sequence
from functools import partial
from ssl import SSLContext
from typing import Any, Literal

from arcp.client.channel import Options as Options
from arcp.client.handshake import MAX_FRAME_SIZE
from arcp.client.line import open_line
from arcp.client.session import Session
from arcp.client.succession import Succession
from arcp.client.tokens import Token
from arcp.errors import InvalidRequest
from arcp.transport.link import Link
from arcp.units import Duration, seconds
from arcp.wire import dialects

DEFAULT_URL = "ws://127.0.0.1:7777/arcp"
Dialect = Literal["v1", "rfc1", "auto"]


class Connecting:
    """Await it for a `Session` to close yourself, or enter it with `async with`."""

    def __init__(self, open: Callable[[], Coroutine[Any, Any, Session]]) -> None:
        self._open = open

    def __await__(self) -> Generator[Any, None, Session]:
        return self._open().__await__()

    async def __aenter__(self) -> Session:
        self._session = await self._open()
        return self._session

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()


async def open_session(
    options: Options, on_close: Callable[[], Awaitable[None]] | None = None
) -> Session:
    lines = Succession(await open_line(options), options)
    return Session(lines, options.max_result_size, on_close)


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
) -> Connecting:
    """Open a session with the runtime at `url`. `ARCP_URL` and `ARCP_TOKEN` are the defaults.

    `token` may be a callable, async or not, which is asked again at each reconnect and when the
    runtime finds the token expired. `dialect="auto"` tries v1 and then rfc1. `reconnect` is how
    long to keep trying after the link is lost; `False` never tries. `request_timeout` bounds the
    wait for each reply, not for a job. `max_result_size` bounds what `result()` assembles in
    memory. `proxy` is the URL of an HTTP or SOCKS proxy, or `True` for the one that `HTTPS_PROXY`
    and its like name; without it the runtime is dialled directly.

    A token that would cross a network unencrypted gets one warning in the log.
    With `secrets_need_tls`, whose default is `ARCP_SECRETS_NEED_TLS`, it raises `InvalidRequest`
    instead, and nothing is dialled.
    """
    # websockets takes as long to import as all the rest.
    from arcp.transport import cleartext, dial, proxies

    uri = dial.parse_url(url or os.environ.get("ARCP_URL") or DEFAULT_URL)
    if ssl is not None and not uri.secure:
        raise InvalidRequest("ssl was given, but the URL does not start with wss://")
    if isinstance(reconnect, bool):
        reconnect = 30 if reconnect else 0
    via = proxies.choose(proxy, uri)
    token = os.environ.get("ARCP_TOKEN") if token is None else token
    in_headers = uri.username or any(str(name).lower() == "authorization" for name in headers or ())
    if token or in_headers:
        cleartext.check(uri, via, refuse=secrets_need_tls)
    return _connecting(
        partial(dial.dial, uri, ssl=ssl, headers=headers, max_frame_size=MAX_FRAME_SIZE, proxy=via),
        token,
        dialect,
        reconnect,
        request_timeout,
        max_result_size,
        partial(dial.route_note, uri, via),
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
) -> Connecting:
    """Start a runtime as a child process and speak to it on its stdin and stdout.

    The child ends with the session. If it dies, every wait raises `Unavailable` with its exit
    status and its last lines on stderr.
    """
    from arcp.transport import stdio

    if isinstance(argv, str) or not argv:
        raise InvalidRequest('argv is a list: ["arcp", "serve", "app.py", "--stdio"]')
    dial = partial(stdio.open_child, argv, cwd=cwd, env=env, max_frame_size=MAX_FRAME_SIZE)
    return _connecting(dial, token, dialect, 0, request_timeout, max_result_size)


def _connecting(
    dial: Callable[[], Awaitable[Link]],
    token: Token,
    dialect: str,
    reconnect: Duration,
    request_timeout: Duration,
    max_result_size: int,
    route_note: Callable[[], str] | None = None,
) -> Connecting:
    if dialect not in (known := dialects.CHOICES):
        raise InvalidRequest(f"unknown dialect {dialect!r}; use one of {', '.join(known)}")
    options = Options(
        dial=dial,
        route_note=route_note,
        token=token,
        dialect=dialect,
        reconnect=seconds(reconnect, "reconnect", zero=True),
        request_timeout=seconds(request_timeout, "request_timeout"),
        max_result_size=max_result_size,
    )
    return Connecting(partial(open_session, options))
