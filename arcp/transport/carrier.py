"""Plain requests that the listener hands to uvicorn, one at a time for each connection.

The listener reads each request's head, so strangers meet its limits and WebSockets never come here.
"""

import asyncio
import logging
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from urllib.parse import unquote

import h11
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from arcp.transport import tls
from arcp.transport.asgi import Message, Receive, Scope, Send
from arcp.transport.http import LINGER, HttpRequest
from arcp.transport.link import CLOSE_TIMEOUT
from arcp.transport.listen import GiveBack
from arcp.transport.lobby import Lobby
from arcp.transport.share import Share

_LONGEST_HEAD = 64 * 1024
# h11 works for each chunk of a body, and a chunk may be a single byte.
_LINES_A_TURN = 256
_LINES_AT_ONCE = 128
_HIGH_WATER = 16 * 1024
_POLL = 0.02


# uvicorn would log each request that a caller has broken or left. The app logs its own faults.
_quiet = logging.Logger("arcp.uvicorn", logging.CRITICAL)


class App(Protocol):
    def takes(self, request: HttpRequest) -> bool: ...

    async def serve(self, request: HttpRequest, scope: Scope, receive: Receive, send: Send) -> bool:
        """Returns whether its caller was known."""

    async def close(self) -> None:
        """End every request."""


class Carrier:
    """A caller that reads nothing of an answer's end for the lobby's timeout is dropped."""

    def __init__(self, app: App, lobby: Lobby) -> None:
        self.app = app
        self.takes = app.takes
        self.lobby = lobby
        self.chunks = Share(_LINES_A_TURN)
        self.exchanges: set[_Exchange] = set()
        self.state = ServerState()
        self.config = Config(
            _unused,
            http=H11Protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
            h11_max_incomplete_event_size=_LONGEST_HEAD,
        )

    def carry(
        self,
        transport: asyncio.Transport,
        request: HttpRequest,
        received: bytes,
        give_back: GiveBack,
    ) -> None:
        exchange = _Exchange(self, request, give_back)
        transport.set_protocol(exchange)
        exchange.connection_made(transport)
        transport.resume_reading()
        Context().run(exchange.data_received, received)

    async def close(self) -> None:
        await self.app.close()
        if self.state.tasks:
            await asyncio.wait(self.state.tasks, timeout=CLOSE_TIMEOUT)
        for exchange in list(self.exchanges):
            exchange.turn_away()
        while self.exchanges or self.state.tasks:
            await asyncio.sleep(0)


async def _unused(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotImplementedError  # Each exchange is its own app.


class _Exchange(H11Protocol):
    """One request and its answer. The socket is read only while the app asks for more."""

    held_back = False

    def __init__(self, carrier: Carrier, request: HttpRequest, give_back: GiveBack) -> None:
        super().__init__(carrier.config, carrier.state, {})
        self.app = self._serve
        self.logger, self.access_log = _quiet, False
        self._carrier = carrier
        self._request = replace(request, path=unquote(request.path))  # An ASGI server does so.
        self._give_back = give_back
        self._backlog = b""
        self._parsed = asyncio.Event()
        self._asking = 0
        self._answered = False
        self._is_last = False
        carrier.exchanges.add(self)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = tls.beneath(transport)
        transport.set_write_buffer_limits(_HIGH_WATER)

    def connection_lost(self, exc: Exception | None) -> None:
        self._carrier.exchanges.discard(self)
        self._parsed.set()
        super().connection_lost(exc)

    def turn_away(self, reason: str = "") -> None:
        self.transport.abort()

    # Reading

    def data_received(self, data: bytes) -> None:
        self._backlog += data
        self._parsed.clear()
        self._parse_some()
        if self._backlog or not self._asking:
            self.flow.pause_reading()

    def _parse_some(self) -> None:
        if self._answered or self.transport.is_closing():
            return
        data, share = self._backlog, self._carrier.chunks
        if "transfer-encoding" in self._request.headers:
            most = _LINES_AT_ONCE if share.left > 0 else 0
            *lines, rest = data.split(b"\r\n", most)
            share.spend(len(lines))
            if len(lines) == most:
                data = data[: len(data) - len(rest)]
        self._backlog = self._backlog[len(data) :]
        if data:
            super().data_received(data)
        if self._backlog:
            share.wait(self._parse_some)
        else:
            self._parsed.set()
            if self._asking and self.conn.their_state is h11.SEND_BODY:
                self.flow.resume_reading()

    # Answering

    def on_response_complete(self) -> None:
        """uvicorn would go on to the next request."""
        self._answered = True
        self._parsed.set()
        self.flow.pause_reading()

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        async def receive_in_turn() -> Any:
            await self._parsed.wait()
            self._asking += 1
            try:
                return await receive()
            finally:
                self._asking -= 1

        del self.app  # Or only the collector could free this exchange.
        was_known = await self._carrier.app.serve(
            self._request, scope, receive_in_turn, partial(self._send, send)
        )
        if not (self._answered and await self._flushed()):
            self.turn_away()
        elif not self.transport.is_closing():
            self._carrier.exchanges.discard(self)
            self.connections.discard(self)
            self._give_back(self.transport, self.conn.trailing_data[0] + self._backlog, was_known)

    async def _send(self, send: Send, message: Message) -> None:
        """An answer that comes before the body's end is the connection's last."""
        if message["type"] == "http.response.start":
            self._is_last = self.conn.their_state is h11.SEND_BODY
            if self._is_last:
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
        elif self._is_last and not (message.get("more_body") or self.transport.is_closing()):
            await send({**message, "more_body": True})
            await self._linger()
            message = {**message, "body": b""}
        await send(message)

    async def _linger(self) -> None:
        """A close would reset the link, which can destroy the answer."""
        self._carrier.lobby.enter(self)
        try:
            await asyncio.sleep(LINGER)
        finally:
            self._carrier.lobby.leave(self)

    async def _flushed(self) -> bool:
        left, since = 0, 0.0
        while self in self._carrier.exchanges and (
            unsent := tls.unsent(self.transport, self._socket)
        ):
            if unsent != left:
                left, since = unsent, self.loop.time()
            elif self.loop.time() - since > self._carrier.lobby.timeout:
                return False
            await asyncio.sleep(_POLL)
        return True
