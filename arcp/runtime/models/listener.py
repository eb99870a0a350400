"""The gateway's HTTP server, on loopback."""

import asyncio
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context

import h11

from arcp.errors import ARCPError, InternalError, InvalidRequest
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.models.channel import LONGEST_HEAD, Channel
from arcp.runtime.models.exchange import Exchange, TooLarge, head_of
from arcp.runtime.rules.limits import Limits
from arcp.transport.accepting import Acceptor
from arcp.transport.lobby import Lobby

__all__ = ["Exchange", "Listener", "TooLarge"]

logger = logging.getLogger("arcp.runtime")

Handler = Callable[[Exchange], Awaitable[None]]

# Clients drop an idle connection after 4 to 90 s, so none reuses one just as we close it.
_IDLE = 120.0
# Beyond this many connections, an answer says that it is the last, which races with nothing.
_MOST_KEPT = 256


def answer(error: ARCPError, status: int | None = None) -> tuple[int, dict[str, str], bytes]:
    body = {"type": "error", "error": {"type": error.code, "message": error.message}}
    return status or 400, {"content-type": "application/json"}, json.dumps(body).encode()


class Listener:
    """It serves until the node stops. A handler is cancelled when its client leaves."""

    def __init__(self, tasks: Tasks, limits: Limits, handle: Handler) -> None:
        self._tasks = tasks
        self._handle = handle
        self._lobby = Lobby(
            handshakes=limits.handshakes, hello_size=LONGEST_HEAD, timeout=limits.handshake_timeout
        )
        self._connections: set[_Connection] = set()
        self._acceptor = Acceptor(self._lobby, self._accepted)
        # An agent's call makes the listener, and its callbacks must not count as that agent's.
        self.origin = f"http://127.0.0.1:{Context().run(self._start)}"

    def _start(self) -> int:
        port = self._acceptor.start_on_loopback()
        self._tasks.spawn(_forever()).add_done_callback(lambda _: self._acceptor.close())
        return port

    def _accepted(self, accepted: socket.socket) -> None:
        _Connection(accepted, self._tasks, self._lobby, self._connections, self._handle)


class _Connection:
    """It is a guest of the lobby until a handler asks for a body."""

    held_back = False

    def __init__(
        self,
        accepted: socket.socket,
        tasks: Tasks,
        lobby: Lobby,
        all_open: set["_Connection"],
        handle: Handler,
    ) -> None:
        self._tasks = tasks
        self._lobby = lobby
        self._all_open = all_open
        self._handle = handle
        self._task = tasks.spawn(self._serve())
        self._task.add_done_callback(self._ended)
        self.channel = Channel(accepted, self._task.cancel)
        lobby.enter(self)
        all_open.add(self)

    def turn_away(self, reason: str) -> None:
        self._task.cancel()
        self.channel.close()

    def _ended(self, _: object) -> None:
        self._lobby.leave(self)
        self._all_open.discard(self)
        self.channel.close()

    async def _serve(self) -> None:
        channel, patience = self.channel, self._lobby.timeout
        try:
            await channel.open()
            while isinstance(request := await channel.receive(patience, in_all=True), h11.Request):
                await self._exchange(request)
                if not channel.start_over():
                    break
                async with asyncio.timeout(_IDLE):  # A client that reads nothing gets no more.
                    await channel.drain()
                patience = _IDLE
        except h11.RemoteProtocolError as error:
            status, headers, body = _malformed(error)
            headers |= {"content-length": str(len(body)), "connection": "close"}
            channel.send(head_of(status, headers), h11.Data(body), h11.EndOfMessage())
        except OSError:  # This covers a time-out.
            return
        channel.hang_up()
        await asyncio.sleep(self._lobby.timeout)

    async def _exchange(self, request: h11.Request) -> None:
        last = len(self._all_open) > _MOST_KEPT
        exchange = Exchange(self.channel, request, lambda: self._lobby.leave(self), last)
        handler = self._tasks.spawn(self._answer(exchange))
        handler.add_done_callback(lambda _: exchange.conclude())
        try:
            await exchange.over
        except asyncio.CancelledError:
            if exchange.over.cancelled():  # A handler that has answered may finish its work.
                handler.cancel()
            raise

    async def _answer(self, exchange: Exchange) -> None:
        refusal = None
        try:
            await self._handle(exchange)
        except h11.RemoteProtocolError as error:
            refusal = _malformed(error)
        except Exception:
            logger.exception("the model gateway failed at a request")
        if not exchange.begun:
            failure = InternalError("the model gateway failed; the runtime's log says why")
            with suppress(h11.LocalProtocolError):
                await exchange.respond(*(refusal or answer(failure, 500)))


def _malformed(error: h11.RemoteProtocolError) -> tuple[int, dict[str, str], bytes]:
    """h11's own text quotes the request, which may hold a key."""
    status = error.error_status_hint
    problem = {
        431: f"the request's head is over the fixed limit of {LONGEST_HEAD} bytes",
        501: "the only transfer encoding that the model gateway reads is chunked",
    }.get(status, "the request is not well-formed HTTP/1.1; the gateway's URL starts with http://")
    return answer(InvalidRequest(problem), status)


async def _forever() -> None:
    await asyncio.Event().wait()
