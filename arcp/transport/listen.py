"""Accepting WebSockets, and plain HTTP requests on the same port."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from ssl import SSLContext
from typing import Protocol

from websockets.datastructures import Headers
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from arcp.transport.link import GOING_AWAY, Link
from arcp.transport.websocket import WebSocketLink, protocol_logger


@dataclass(frozen=True, slots=True)
class HttpRequest:
    path: str  # without the query
    headers: Mapping[str, str]  # by lower-case name
    exposed: bool  # whether it can have come from beyond this machine
    secure: bool


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


class Site(Protocol):
    """What a listener serves."""

    async def respond(self, request: HttpRequest) -> HttpResponse: ...

    def refuse_upgrade(self, request: HttpRequest) -> HttpResponse | None: ...

    def link_opened(self, link: Link, request: HttpRequest) -> None: ...


class Listener:
    def __init__(
        self, site: Site, *, exposed: bool, max_frame_size: int, handshake_timeout: float
    ) -> None:
        self.site = site
        self.exposed = exposed
        self.max_frame_size = max_frame_size
        self.handshake_timeout = handshake_timeout
        self.links: set[Link] = set()
        self._server: asyncio.Server

    async def start(self, host: str, port: int, ssl: SSLContext | None) -> int:
        """Listen, and return the port."""
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _ServerLink(self),
            host,
            port,
            ssl=ssl,
            backlog=4096,
            ssl_handshake_timeout=self.handshake_timeout if ssl else None,
        )
        return int(self._server.sockets[0].getsockname()[1])

    async def close(self, code: int = GOING_AWAY) -> None:
        # asyncio leaks a socket that it accepts in the turn before its server closes.
        for socket in self._server.sockets:
            with suppress(NotImplementedError, RuntimeError):  # Other loops accept in other ways.
                asyncio.get_running_loop().remove_reader(socket.fileno())
        try:
            await asyncio.sleep(0)
        finally:
            self._server.close()
        await asyncio.sleep(0)  # a socket accepted just now gets its link
        while self.links:
            links = list(self.links)
            for link in links:
                link.close(code, "the runtime is shutting down")
            for link in links:
                await link.wait_closed()


class _ServerLink(WebSocketLink):
    _protocol: ServerProtocol
    _answering: asyncio.Task[None] | None = None

    def __init__(self, listener: Listener) -> None:
        size = listener.max_frame_size
        super().__init__(ServerProtocol(max_size=size, logger=protocol_logger), size)
        self._listener = listener

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._listener.links.add(self)
        self._abort_in(self._listener.handshake_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._listener.links.discard(self)
        if self._answering is not None:
            self._answering.cancel()
        super().connection_lost(exc)

    def _handshake_received(self, message: Request | Response | None) -> None:
        if not isinstance(message, Request):
            self._flush_protocol()
            self._transport.close()
            return
        site = self._listener.site
        headers = {name.lower(): value for name, value in message.headers.raw_items()}
        secure = self._transport.get_extra_info("ssl_object") is not None
        request = HttpRequest(
            message.path.partition("?")[0], headers, self._listener.exposed, secure
        )
        if "upgrade" not in headers:
            self.set_reading(False)
            with_body = getattr(message, "method", "GET") != "HEAD"
            self._answering = asyncio.create_task(self._answer(request, with_body))
            return
        page = site.refuse_upgrade(request)
        self._protocol.send_response(_response(page) if page else self._protocol.accept(message))
        if self._protocol.state is State.OPEN:
            self._cancel_deadline()
            self._flush_protocol()
            site.link_opened(self, request)

    async def _answer(self, request: HttpRequest, with_body: bool) -> None:
        response = _response(await self._listener.site.respond(request))
        if self.closure is None:
            response.body = response.body if with_body else b""
            self._protocol.send_response(response)
            self._flush_protocol()


def _response(page: HttpResponse) -> Response:
    headers = Headers(
        {
            "Content-Type": page.content_type,
            "Content-Length": str(len(page.body)),
            "Connection": "close",
            **page.headers,
        }
    )
    return Response(page.status, HTTPStatus(page.status).phrase, headers, page.body)
