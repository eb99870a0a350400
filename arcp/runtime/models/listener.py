"""The gateway's HTTP server, on loopback."""

import asyncio
import logging
import socket
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context

import h11

from arcp.errors import InternalError, InvalidRequest
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.models import refusals
from arcp.runtime.models.channel import LONGEST_HEAD, Channel
from arcp.runtime.models.exchange import Exchange, TooLarge, last_answer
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
_MOST_EARLY = 256


class Listener:
    """It serves until the node stops. A handler is cancelled when its client leaves."""

    def __init__(self, tasks: Tasks, limits: Limits, handle: Handler) -> None:
        self._tasks = tasks
        self._handle = handle
        self._lobby = Lobby(
            handshakes=limits.handshakes, hello_size=LONGEST_HEAD, timeout=limits.handshake_timeout
        )
        self._acceptor = Acceptor(self._lobby, self._accepted)
        self._channels: set[Channel] = set()
        self._early: list[Channel] = []  # Another thread has accepted these.
        self._accepting = threading.Lock()
        # An agent's call makes the listener, and its callbacks must not count as that agent's.
        self.origin = f"http://127.0.0.1:{Context().run(self._start)}"

    def channels(self) -> list[Channel]:
        """For another thread, while the loop is blocked: all, with those not accepted so far."""
        with self._accepting:
            while len(self._early) < _MOST_EARLY and (accepted := self._acceptor.take_waiting()):
                self._early.append(Channel(self._tasks.loop, accepted))
                self._tasks.loop.call_soon_threadsafe(self._adopt, context=Context())
            return [*self._early, *self._channels.copy()]

    def _start(self) -> int:
        port = self._acceptor.start_on_loopback()
        self._tasks.spawn(_forever()).add_done_callback(self._close)
        return port

    def _close(self, _: object) -> None:
        with self._accepting:
            self._acceptor.close()
            while self._early:
                self._early.pop().close()

    def _adopt(self) -> None:
        with self._accepting:
            while self._early:
                self._serve(self._early.pop(0))

    def _accepted(self, accepted: socket.socket) -> None:
        self._serve(Channel(self._tasks.loop, accepted))

    def _serve(self, channel: Channel) -> None:
        _Connection(channel, self._channels, self._tasks, self._lobby, self._handle)


class _Connection:
    """It is a guest of the lobby until a handler asks for a body."""

    held_back = False

    def __init__(
        self, channel: Channel, all_open: set[Channel], tasks: Tasks, lobby: Lobby, handle: Handler
    ) -> None:
        self._channel = channel
        self._all_open = all_open
        self._tasks = tasks
        self._lobby = lobby
        self._handle = handle
        self._task = tasks.spawn(self._serve())
        self._task.add_done_callback(self._ended)
        lobby.enter(self)
        all_open.add(channel)

    def turn_away(self, reason: str) -> None:
        self._task.cancel()

    def _ended(self, _: object) -> None:
        self._lobby.leave(self)
        self._all_open.discard(self._channel)
        self._channel.close()

    async def _serve(self) -> None:
        channel, patience = self._channel, self._lobby.timeout
        try:
            await channel.open(on_lost=self._task.cancel)
            while isinstance(request := await channel.receive(patience, in_all=True), h11.Request):
                await self._exchange(request)
                goes_on, patience = channel.start_over(), _IDLE
                async with asyncio.timeout(_IDLE):  # A client that reads nothing gets no more.
                    await channel.drain()
                if not goes_on:
                    break
        except h11.RemoteProtocolError as error:
            channel.send(*last_answer(*_malformed(error)))
        except OSError:  # This covers a time-out.
            return
        channel.hang_up()
        await asyncio.sleep(self._lobby.timeout)

    async def _exchange(self, request: h11.Request) -> None:
        last = len(self._all_open) > _MOST_KEPT
        exchange = Exchange(self._channel, request, lambda: self._lobby.leave(self), last)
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
            problem = "the model gateway failed; the runtime's log says why"
            failure = InternalError(problem, retryable=False)
            await exchange.respond(*(refusal or refusals.answer(failure, 500)))


def _malformed(error: h11.RemoteProtocolError) -> tuple[int, dict[str, str], bytes]:
    """h11's own text quotes the request, which may hold a key."""
    status = error.error_status_hint
    problem = {
        408: "the rest of the request's body did not come",
        431: f"the request's head is over the fixed limit of {LONGEST_HEAD} bytes",
        501: "the only transfer encoding that the model gateway reads is chunked",
    }.get(status, "the request is not well-formed HTTP/1.1; the gateway's URL starts with http://")
    return refusals.answer(InvalidRequest(problem), status)


async def _forever() -> None:
    await asyncio.Event().wait()
