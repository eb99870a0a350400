"""Accepting WebSockets, and plain HTTP requests on the same port."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from ssl import SSLContext
from typing import Protocol

from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from arcp.hosts import is_loopback
from arcp.transport import http, tls
from arcp.transport.accepting import Acceptor
from arcp.transport.http import HttpRequest, HttpResponse
from arcp.transport.link import DROPPED, GOING_AWAY, NORMAL, Closure, Link
from arcp.transport.lobby import Lobby, Step
from arcp.transport.share import Share
from arcp.transport.websocket import WebSocketLink, protocol_logger

_HEAD_READ = 4096
_REGULARS_SLICE = 8
_HAND_OVER_WORK = 3  # It takes as long as reading this many more heads.

# It takes a connection, the bytes past its last request, and whether that one's caller was known.
GiveBack = Callable[[asyncio.Transport, bytes, bool], None]


class Site(Protocol):
    """What a listener serves."""

    async def respond(self, request: HttpRequest) -> HttpResponse: ...

    def refuse_upgrade(self, request: HttpRequest) -> HttpResponse | None: ...

    def link_opened(self, link: Link, request: HttpRequest) -> None: ...


class Carrier(Protocol):
    """It serves some plain requests, whose bodies and answers may be streams."""

    def takes(self, request: HttpRequest) -> bool: ...

    def carry(
        self,
        transport: asyncio.Transport,
        request: HttpRequest,
        received: bytes,
        give_back: GiveBack,
    ) -> None:
        """Serve the one request that `received` begins, and return the connection or close it."""

    async def close(self) -> None: ...


class Listener:
    def __init__(self, site: Site, lobby: Lobby, *, exposed: bool, max_frame_size: int) -> None:
        self.site = site
        self.lobby = lobby
        self.exposed = exposed
        self.max_frame_size = max_frame_size
        self.links: set[Link] = set()
        self.carrier: Carrier | None = None
        self._acceptor: Acceptor
        self._closed = False
        self._regulars = Share(_REGULARS_SLICE, lobby.share.room)

    async def start(self, host: str, port: int, ssl: SSLContext | None) -> int:
        """Listen, and return the port."""
        if ssl is not None and not isinstance(ssl, SSLContext):
            raise TypeError("ssl must be an SSLContext or None")
        self._acceptor = Acceptor(
            self.lobby, lambda accepted: _ServerLink(self).open(accepted, ssl)
        )
        return await self._acceptor.start(host, port)

    def take_back(self, transport: asyncio.Transport, unread: bytes, was_known: bool) -> None:
        """The next request on a kept connection is a stranger's again, as a proxy's may be.

        But after a known caller's it takes no seat in the lobby, and has a queue of its own.
        """
        if self._closed:
            transport.close()
            return
        link = _ServerLink(self)
        if was_known:
            link.share = self._regulars
            self.lobby.leave(link)
        link.adopt(transport, unread)

    async def close(self, code: int = GOING_AWAY) -> None:
        self._closed = True
        self._acceptor.close()
        for link in list(self.links):
            link.close(code, "the runtime is shutting down")
        if self.carrier is not None:
            await self.carrier.close()
        for link in list(self.links):
            await link.wait_closed()


class _ServerLink(WebSocketLink):
    _protocol: ServerProtocol
    _request: HttpRequest  # It is kept only during the upgrade.
    _answering: asyncio.Task[None] | asyncio.Handle | None = None
    _opening: asyncio.Task[None] | None = None
    _bare: socket.socket | None = None  # It has no transport yet.

    def __init__(self, listener: Listener) -> None:
        protocol = ServerProtocol(logger=protocol_logger)
        super().__init__(protocol, listener.max_frame_size, listener.lobby)
        self._listener = listener
        listener.links.add(self)

    def open(self, accepted: socket.socket, ssl: SSLContext | None) -> None:
        self._bare = accepted
        self._opening = asyncio.create_task(self._open(accepted, ssl))

    def adopt(self, transport: asyncio.Transport, unread: bytes) -> None:
        transport.set_protocol(self)
        self.connection_made(transport)
        transport.resume_reading()
        if unread:
            self._consume(memoryview(unread))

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

    def get_buffer(self, sizehint: int) -> memoryview:
        """A body stays in the kernel until its caller is known, and has room for it."""
        buffer = super().get_buffer(sizehint)
        return buffer if self._upgraded or self._listener.carrier is None else buffer[:_HEAD_READ]

    def _head_received(self, head: bytes) -> None:
        secure = self._transport.get_extra_info("ssl_object") is not None
        caller = self._transport.get_extra_info("peername")
        nearby = bool(caller) and is_loopback(caller[0])
        request = http.parse(head, exposed=self._listener.exposed, secure=secure, nearby=nearby)
        if isinstance(request, HttpResponse):
            self._reply(request)
        elif not request.wants_websocket:
            self.set_reading(False)
            self._transport.pause_reading()  # A client may end its half, and still be answered.
            carrier = self._listener.carrier
            if carrier is not None and carrier.takes(request):
                self.share.spend(_HAND_OVER_WORK)
                self._answering = asyncio.get_running_loop().call_soon(
                    self._hand_over, carrier, request, head
                )
            else:
                self._answering = asyncio.create_task(self._answer(request))
        elif (refusal := self._listener.site.refuse_upgrade(request)) is not None:
            self._reply(refusal)
        else:
            self._request = request
            super()._head_received(head)
            del self._request

    def _handshake_received(self, message: Request | Response | None) -> None:
        if not isinstance(message, Request):
            self._protocol.data_to_send()  # Only some versions of the library have a reply.
            self._reply(http.MALFORMED)
            return
        self._protocol.send_response(self._protocol.accept(message))
        if self._protocol.state is State.OPEN:
            self._cancel_deadline()
            self._flush_protocol()
            message.headers.clear()  # The library keeps the request for as long as the link.
            if self.share is not self._listener.lobby.share:  # It was kept, and had no seat.
                self._listener.lobby.enter(self)
            self._listener.lobby.advanced(self, Step.UPGRADE)
            self._listener.site.link_opened(self, self._request)

    def _hand_over(self, carrier: Carrier, request: HttpRequest, head: bytes) -> None:
        if self.closure is None and not self._transport.is_closing():
            received = head + self._uncut
            self.connection_lost(None)  # The connection lives on, but no longer as this link.
            tls.set_frugal(self._transport, False)
            carrier.carry(self._transport, request, received, self._listener.take_back)

    async def _answer(self, request: HttpRequest) -> None:
        page = await self._listener.site.respond(request)
        if self.closure is not None:
            return
        if not request.has_body:
            self._reply(page, with_body=request.method != "HEAD")
            return
        # The body is never read. A close would reset the link, which can destroy the reply.
        self._transport.write(http.serialize(page, with_body=request.method != "HEAD"))
        self._closing(Closure(NORMAL))
        self._cancel_deadline()
        self._abort_in(http.LINGER)

    def _reply(self, page: HttpResponse, *, with_body: bool = True) -> None:
        self._transport.write(http.serialize(page, with_body=with_body))
        self._transport.close()
