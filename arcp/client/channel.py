"""A session's links, one after another: the handshake, reconnecting, and closing."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from arcp.client import recovery
from arcp.client.exchange import Exchange
from arcp.client.tokens import Token, Tokens
from arcp.clock import SystemClock
from arcp.errors import ARCPError, RequestTimeout, Unavailable
from arcp.transport.heartbeat import Heartbeat
from arcp.transport.link import CLOSE_TIMEOUT, GOING_AWAY, NORMAL, REFUSED, TOO_BIG, Closure, Link
from arcp.units import timestamp
from arcp.version import __version__
from arcp.wire import dialects
from arcp.wire import messages as m

logger = logging.getLogger("arcp.client")

MAX_FRAME_SIZE = 128 * 1024 * 1024

_FIRST_DELAY = 0.02
_LONGEST_DELAY = 2.0
_STEADY = 5.0  # a link that lasts this long was a good one, however silent its jobs
_PROBE_TIMEOUT = 5.0  # for an answer in one dialect, while there is another to try
_FATAL_CLOSES = (NORMAL, REFUSED, TOO_BIG, 1002, 1003, 1005, 1007)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Options:
    dial: Callable[[], Awaitable[Link]]
    token: Token = None
    dialect: str = "v1"
    reconnect: float = 30.0
    request_timeout: float = 30.0
    max_result_size: int = 2 * 1024**3


class Channel:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.dialect = dialects.CHOICES[options.dialect][0]
        self.exchange = Exchange(self.dialect.codec(self._send_aside), options.request_timeout)
        self._tokens = Tokens(options.token, self.exchange)
        if options.reconnect:
            self.exchange.table.reprieve = self._tokens.reprieve
        self._dialled = False
        self._resumed = False  # the latest handshake went on with the session before it
        self._loop = asyncio.get_running_loop()
        self._links: set[Link] = set()  # not yet fully closed
        self._heartbeat: Heartbeat | None = None
        self._reconnecting: asyncio.Task[None] | None = None
        self._give_up_at = 0.0
        self._steady_at = 0.0
        self._delay = 0.0

    async def open(self) -> None:
        try:
            await self._find_dialect()
        except BaseException:
            self._drain(Unavailable("the handshake failed"))
            await self._wait_closed()
            raise
        self.exchange.reader.progressed = True
        self._go_live()

    async def close(self) -> None:
        """Safe to call twice, and at once."""
        try:
            await self._let_abandoned_jobs_be_cancelled()
        finally:
            self._leave()
        await self._wait_closed()

    async def _let_abandoned_jobs_be_cancelled(self) -> None:
        """The job of an interrupted `invoke` can be cancelled only once its acceptance has come."""
        exchange, until = self.exchange, self._loop.time() + CLOSE_TIMEOUT
        while exchange.ready and self._loop.time() < until:
            if not any(request.cancel_if_abandoned for request in exchange.unanswered.values()):
                return
            await asyncio.sleep(0.005)

    def _leave(self) -> None:
        exchange = self.exchange
        link = exchange.link
        if link is not None and exchange.ready:
            exchange.notify(m.Close("client.close", final=exchange.terms.positions))
            if self.dialect.has_bye and not exchange.terms.positions:
                exchange.notify(m.Bye("client.close"))  # some know only this; nothing may follow it
            exchange.flush()
            link.close()
            self._drop_link()
        self._drain(Unavailable("the session was closed"))

    def _send_aside(self, frame: bytes) -> None:
        self.exchange.flush()
        if self.exchange.link is not None:
            self.exchange.link.send([frame])

    # The handshake

    async def _find_dialect(self) -> None:
        """A runtime that is greeted in a dialect that it lacks closes the link or says nothing."""
        _, *others = dialects.CHOICES[self.options.dialect]
        for other in others:
            try:
                patience = min(_PROBE_TIMEOUT, self.options.request_timeout / 2)
                await self._shake_hands(patience=patience)
                return
            except Unavailable:
                if not self._dialled:
                    raise
            self.dialect, self.exchange.codec = other, other.codec(self._send_aside)
        await self._shake_hands()

    async def _shake_hands(self, resume: int | None = None, patience: float | None = None) -> None:
        """`resume` is the last event seen, to resume the session after it."""
        exchange, timeout = self.exchange, self.options.request_timeout
        try:
            async with asyncio.timeout(timeout):
                hello = await self._hello(resume)
                link = await self.options.dial()
                self._links.add(link)
                exchange.link, self._dialled = link, True
                request = exchange.new_request(hello)
                request.timeout = patience or timeout
                exchange.table.add(request.id, request)
                exchange.transmit(request)
                link.attach(_Receiver(self, link))
                try:
                    await exchange.table.wait(request)
                finally:
                    exchange.unanswered.pop(request.id, None)
            if exchange.link is not link:
                raise Unavailable(f"the link closed after the handshake: {link.closure}")
            asked = hello.resume
            self._resumed = asked is not None and asked.session_id == exchange.codec.session_id
        except BaseException as error:
            if exchange.link is not None:
                exchange.link.abort()
                self._drop_link()
            if isinstance(error, TimeoutError | RequestTimeout):
                raise Unavailable(f"the runtime did not answer within {timeout:g} s") from None
            raise

    async def _hello(self, resume: int | None) -> m.Hello:
        exchange = self.exchange
        hello = m.Hello(
            m.Software("arcp", __version__),
            m.Auth("bearer", await self._tokens.for_handshake()),
            m.Capabilities(["json"], list(self.dialect.features), max_frame_size=MAX_FRAME_SIZE),
        )
        if resume is not None and exchange.terms.resume_token is not None:
            session_id = exchange.codec.session_id
            hello.resume = m.Resume(exchange.terms.resume_token, resume, session_id)
        return hello

    def _go_live(self) -> None:
        exchange, link = self.exchange, self.exchange.link
        assert link is not None
        exchange.ready = True
        if exchange.terms.heartbeat is not None:
            self._heartbeat = Heartbeat(
                link,
                exchange.terms.heartbeat,
                ping=lambda: exchange.notify(
                    m.Ping(f"p{link.writes}", timestamp(SystemClock.now()))
                ),
                lost=lambda: link.abort("the runtime's heartbeat was lost"),
            )

    # Losing a link

    def link_closed(self, link: Link, closure: Closure) -> None:
        self._links.discard(link)
        exchange = self.exchange
        if link is not exchange.link:
            return
        was_ready, complaint = exchange.ready, exchange.reader.last_complaint
        exchange.reader.last_complaint = None
        self._drop_link()
        error = Unavailable(f"{closure}: {complaint}" if complaint else str(closure))
        if not was_ready:
            for request in list(exchange.unanswered.values()):
                if isinstance(request.message, m.Hello):
                    exchange.table.settle(request.id, error)
        elif not self.options.reconnect or closure.code in _FATAL_CLOSES:
            self._drain(error)
        else:
            recovery.suspend(exchange)
            self._reconnecting = self._loop.create_task(
                self._reconnect(error, once=closure.code == GOING_AWAY)
            )

    async def _reconnect(self, cause: ARCPError, *, once: bool) -> None:
        exchange = self.exchange
        logger.info("reconnecting: %s", cause)
        # A link that opens and drops again with nothing on it does not restart the time. One that
        # had nothing to wait for has shown all that it could.
        worked = exchange.reader.progressed or self._loop.time() >= self._steady_at
        if worked or not len(exchange.table):
            self._give_up_at = self._loop.time() + self.options.reconnect
            self._delay = 0.0 if worked else max(self._delay, _FIRST_DELAY)
        exchange.reader.progressed = False
        last: ARCPError = cause
        try:
            async with asyncio.timeout_at(self._give_up_at):
                while (failure := await self._try_again()) is not None:
                    last = failure
                    if once or not failure.retryable:
                        break
                else:
                    self._go_live()
                    recovery.restore(exchange, resumed=self._resumed)
                    # Lasting proves nothing while it owes replies.
                    owed = self.options.request_timeout if exchange.unanswered else 0
                    self._steady_at = (
                        self._loop.time() + owed + min(_STEADY, self.options.reconnect)
                    )
                    return
        except TimeoutError:
            pass
        self._reconnecting = None
        error = Unavailable(f"{cause}; could not reconnect" + ("", f": {last}")[last is not cause])
        error.__cause__ = last
        self._drain(error)

    async def _try_again(self) -> ARCPError | None:
        await asyncio.sleep(self._delay * random.uniform(0.5, 1))
        self._delay = min(max(self._delay * 2, _FIRST_DELAY), _LONGEST_DELAY)
        for point in (*recovery.resume_points(self.exchange), None):
            try:
                await self._shake_hands(point)
                break
            except ARCPError as error:
                if error.retryable or point is None:
                    return error
        return None

    def _drop_link(self) -> None:
        self.exchange.forget_link()
        if self._heartbeat is not None:
            self._heartbeat.stop()
            self._heartbeat = None

    def _drain(self, error: Unavailable) -> None:
        if self.exchange.link is not None:
            self.exchange.link.abort()
        self._drop_link()
        self.exchange.table.drain(error)
        self.exchange.unanswered.clear()
        for task in self._tasks():
            task.cancel()

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for task in (self._reconnecting, self._tokens.renewing) if task is not None]

    async def _wait_closed(self) -> None:
        if tasks := self._tasks():
            await asyncio.wait(tasks)
        for link in list(self._links):
            await link.wait_closed()


class _Receiver:
    def __init__(self, channel: Channel, link: Link) -> None:
        self._channel = channel
        self._link = link

    def frames_received(self, frames: Sequence[bytes]) -> None:
        if self._channel.exchange.link is self._link:
            self._channel.exchange.reader.receive(frames)

    def link_writable(self) -> None:
        pass  # what a client sends is bounded by the calls that wait for replies

    def link_closed(self, closure: Closure) -> None:
        self._channel.link_closed(self._link, closure)
