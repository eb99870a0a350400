"""Plain requests that the listener hands to uvicorn, one at a time for each connection.

The listener reads each request's head, so strangers meet its limits and WebSockets never come here.
"""

import asyncio
import logging
from collections.abc import Callable
from contextvars import Context
from typing import Any, Protocol

import h11
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from arcp.transport import tls
from arcp.transport.asgi import Receive, Scope, Send
from arcp.transport.http import HttpRequest
from arcp.transport.link import CLOSE_TIMEOUT

_LONGEST_HEAD = 64 * 1024
_LINES_A_TURN = 512  # h11 works for each chunk of a body, and a chunk may be a single byte.
_LINGER = 0.5
_POLL = 0.02

GiveBack = Callable[[asyncio.Transport, bytes], None]

# uvicorn would log each request that a caller has broken or left. The app logs its own faults.
_quiet = logging.getLogger("arcp.uvicorn")
_quiet.setLevel(logging.CRITICAL)


class App(Protocol):
    def takes(self, request: HttpRequest) -> bool: ...

    async def serve(
        self, request: HttpRequest, scope: Scope, receive: Receive, send: Send
    ) -> None: ...

    async def close(self) -> None:
        """End every request."""


class Carrier:
    """A caller that reads nothing of an answer's end for `patience` is dropped."""

    def __init__(self, app: App, patience: float) -> None:
        self.app = app
        self.takes = app.takes
        self.patience = patience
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
            exchange.transport.abort()
        while self.exchanges or self.state.tasks:
            await asyncio.sleep(0)


async def _unused(scope: Scope, receive: Receive, send: Send) -> None:
    raise NotImplementedError  # Each exchange is its own app.


class _Exchange(H11Protocol):
    """One request and its answer."""

    def __init__(self, carrier: Carrier, request: HttpRequest, give_back: GiveBack) -> None:
        super().__init__(carrier.config, carrier.state, {})
        self.app = self._serve
        self.logger, self.access_log = _quiet, False
        self._carrier = carrier
        self._request = request
        self._give_back = give_back
        self._backlog = b""
        self._answered = False
        carrier.exchanges.add(self)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = tls.beneath(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._carrier.exchanges.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        waits = bool(self._backlog)
        self._backlog += data
        if waits or self._answered:
            self.flow.pause_reading()
        else:
            self._parse_some()

    def _parse_some(self) -> None:
        if self._answered or self.transport.is_closing():
            return
        data, self._backlog = self._backlog, b""
        if (
            self.conn.their_state is not h11.SEND_BODY
            or "transfer-encoding" in self._request.headers
        ):
            *lines, rest = data.split(b"\r\n", _LINES_A_TURN)
            if len(lines) == _LINES_A_TURN and rest:
                data, self._backlog = data[: -len(rest)], rest
                self.loop.call_soon(self._parse_some)
        super().data_received(data)

    def on_response_complete(self) -> None:
        """uvicorn would go on to the next request."""
        self._answered = True
        self.flow.pause_reading()

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        await self._carrier.app.serve(self._request, scope, receive, send)
        if not (self._answered and await self._flushed()):
            self.transport.abort()
        elif self.conn.their_state is h11.SEND_BODY:
            await asyncio.sleep(_LINGER)  # A close resets the link, which can destroy the answer.
            self.transport.abort()
        elif not self.transport.is_closing():
            self._carrier.exchanges.discard(self)
            self.connections.discard(self)
            self._give_back(self.transport, self.conn.trailing_data[0] + self._backlog)

    async def _flushed(self) -> bool:
        left, since = 0, 0.0
        while self in self._carrier.exchanges and (
            unsent := tls.unsent(self.transport, self._socket)
        ):
            if unsent != left:
                left, since = unsent, self.loop.time()
            elif self.loop.time() - since > self._carrier.patience:
                return False
            await asyncio.sleep(_POLL)
        return True
