"""Accepting WebSockets, and plain HTTP requests on the same port."""

import asyncio
import socket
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

from arcp.transport import tls
from arcp.transport.accepting import Acceptor
from arcp.transport.link import DROPPED, GOING_AWAY, NORMAL, Closure, Link
from arcp.transport.lobby import Lobby, Step
from arcp.transport.share import Share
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
    def __init__(self, site: Site, lobby: Lobby, *, exposed: bool, max_frame_size: int) -> None:
        self.site = site
        self.lobby = lobby
        self.exposed = exposed
        self.max_frame_size = max_frame_size
        self.links: set[Link] = set()
        self._acceptor: Acceptor

    async def start(self, host: str, port: int, ssl: SSLContext | None) -> int:
        """Listen, and return the port."""
        if ssl is not None and not isinstance(ssl, SSLContext):
            raise TypeError("ssl must be an SSLContext or None")
        self._acceptor = Acceptor(self.lobby, lambda accepted: _ServerLink(self, accepted, ssl))
        return await self._acceptor.start(host, port)

    async def close(self, code: int = GOING_AWAY) -> None:
        self._acceptor.close()
        while self.links:
            links = list(self.links)
            for link in links:
                link.close(code, "the runtime is shutting down")
            for link in links:
                await link.wait_closed()


class _ServerLink(WebSocketLink):
    _protocol: ServerProtocol
    _answering: asyncio.Task[None] | None = None

    def __init__(self, listener: Listener, accepted: socket.socket, ssl: SSLContext | None) -> None:
        protocol = ServerProtocol(logger=protocol_logger)
        super().__init__(protocol, listener.max_frame_size, listener.lobby)
        self._listener = listener
        listener.links.add(self)
        self._bare: socket.socket | None = accepted  # It has no transport yet.
        self._opening: asyncio.Task[None] | None = asyncio.create_task(self._open(accepted, ssl))

    async def _open(self, accepted: socket.socket, ssl: SSLContext | None) -> None:
        try:
            if ssl is None:
                await asyncio.get_running_loop().connect_accepted_socket(lambda: self, accepted)
            else:
                await tls.accept(self, accepted, ssl, self._listener.lobby.timeout)
        except OSError as error:
            self.connection_lost(error)
        finally:
            self._opening = None

    def admit(self, share: Share) -> None:
        super().admit(share)
        tls.set_frugal(self._transport, False)

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        if self._bare is None:
            super().close(code, reason)
        else:
            self.abort(reason)

    def abort(self, reason: str = "") -> None:
        if self._bare is None:
            super().abort(reason)
            return
        self._closing(Closure(DROPPED, reason))
        with suppress(OSError):  # The event loop finds it ended, and closes it.
            self._bare.shutdown(socket.SHUT_RDWR)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        tls.set_frugal(transport, True)
        self._bare = None
        self._abort_in(self._listener.lobby.timeout if self.closure is None else 0)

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
            self._transport.pause_reading()  # A client may end its half, and still be answered.
            with_body = getattr(message, "method", "GET") != "HEAD"
            self._answering = asyncio.create_task(self._answer(request, with_body))
            return
        page = site.refuse_upgrade(request)
        self._protocol.send_response(_response(page) if page else self._protocol.accept(message))
        if self._protocol.state is State.OPEN:
            self._cancel_deadline()
            self._flush_protocol()
            message.headers.clear()  # The library keeps the request for as long as the link.
            self._listener.lobby.advanced(self, Step.UPGRADE)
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
