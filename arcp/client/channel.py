"""A session's links, one after another: the handshake, reconnecting, and closing."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from arcp.client import handshake
from arcp.client.backoff import Backoff
from arcp.client.compat import spellings
from arcp.client.exchange import Exchange
from arcp.client.reader import Reader
from arcp.client.recovery import Recovery
from arcp.client.tokens import Token, Tokens
from arcp.clock import SystemClock
from arcp.errors import ARCPError, Cancelled, InternalError, RequestTimeout, Unavailable
from arcp.transport.heartbeat import Heartbeat
from arcp.transport.link import CLOSE_TIMEOUT, GOING_AWAY, NORMAL, REFUSED, TOO_BIG, Closure, Link
from arcp.units import timestamp
from arcp.wire import dialects
from arcp.wire import messages as m

logger = logging.getLogger("arcp.client")

_PROBE_TIMEOUT = 5.0  # The wait for an answer in one dialect, while there is another to try.
_NORMAL_CLOSES = (NORMAL, 1005)
_FATAL_CLOSES = (*_NORMAL_CLOSES, REFUSED, TOO_BIG, 1002, 1003, 1007)


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Options:
    dial: Callable[[], Awaitable[Link]]
    route_note: Callable[[], str] | None = None  # It ends the message of a timeout.
    token: Token = None
    dialect: str = "v1"
    reconnect: float = 30.0
    request_timeout: float = 30.0
    max_result_size: int = 2 * 1024**3


class Channel:
    """Gives the exchange a link to work on, and drains the table once there will be no other."""

    def __init__(
        self,
        options: Options,
        exchange: Exchange,
        reader: Reader,
        recovery: Recovery,
        tokens: Tokens,
    ) -> None:
        self._options = options
        self._exchange = exchange
        self._table = exchange.table
        self._reader = reader
        self._recovery = recovery
        self._tokens = tokens
        self._loop = asyncio.get_running_loop()
        self._dialled = False
        self._live_session: str | None = None
        self._links: set[Link] = set()  # These have not fully closed yet.
        self._heartbeat: Heartbeat | None = None
        self._backoff = Backoff(options.reconnect)
        self._reconnecting: asyncio.Task[None] | None = None

    async def open(self) -> None:
        try:
            await self._find_dialect()
        except BaseException:
            self._drain(Unavailable("the handshake failed"))
            await self._wait_closed()
            raise
        self._go_live()

    # The handshake

    async def _find_dialect(self) -> None:
        """A runtime that is greeted in a dialect that it lacks closes the link or says nothing."""
        _, *others = dialects.CHOICES[self._options.dialect]
        probe_timeout = min(_PROBE_TIMEOUT, self._options.request_timeout / 2)
        for other in others:
            try:
                await self._shake_hands(reply_timeout=probe_timeout)
                return
            except Unavailable:
                if not self._dialled:
                    raise
            self._exchange.use_dialect(other)
        await self._shake_hands()

    async def _shake_hands(
        self, *, resume_after: int | None = None, reply_timeout: float | None = None
    ) -> bool:
        """Open a link. Return whether it goes on with the session that last took requests."""
        exchange, timeout = self._exchange, self._options.request_timeout
        try:
            async with asyncio.timeout(timeout):
                token = await self._tokens.for_handshake()
                hello = handshake.hello(exchange.dialect, token, self._resume(resume_after))
                link = await self._options.dial()
                await self._greet(link, hello, reply_timeout or timeout)
            if exchange.link is not link:
                raise Unavailable(f"the link closed after the handshake: {link.closure}")
        except BaseException as error:
            if exchange.link is not None:
                exchange.link.abort()
                self._drop_link()
            if isinstance(error, TimeoutError | RequestTimeout):
                note = self._options.route_note() if self._options.route_note else ""
                raise Unavailable(
                    f"the runtime did not answer within {timeout:g} s{note}"
                ) from None
            raise
        # A new session whose link closed at once may have been resumed, and follows no job yet.
        return hello.resume is not None and exchange.codec.session_id == self._live_session

    def _resume(self, after: int | None) -> m.Resume | None:
        token = self._exchange.terms.resume_token
        if after is None or token is None:
            return None
        session_id = self._exchange.codec.session_id
        return m.Resume(token, after, session_id, self._reader.follow_since_last_event())

    async def _greet(self, link: Link, hello: m.Hello, timeout: float) -> None:
        self._links.add(link)
        self._dialled = True
        self._exchange.use_link(link)
        request = self._exchange.new_request(hello, timeout=timeout)
        self._table.add(request)
        self._exchange.transmit(request)
        link.attach(_Receiver(link, self._exchange, self._reader, self._link_closed))
        try:
            await self._table.wait(request)
        finally:
            # A hello that was given up must not take the next link's welcome.
            self._table.remove(request, Cancelled("the handshake was given up"))

    def _go_live(self) -> None:
        exchange, link = self._exchange, self._exchange.link
        assert link is not None
        exchange.mark_ready()
        self._live_session = exchange.codec.session_id
        if exchange.terms.heartbeat is not None:
            self._heartbeat = Heartbeat(
                link,
                exchange.terms.heartbeat,
                ping=lambda: exchange.notify_if_read(
                    m.Ping(f"p{link.writes}", timestamp(SystemClock.now()))
                ),
                lost=lambda: link.abort("the runtime's heartbeat was lost"),
            )

    # Losing a link

    def _link_closed(self, link: Link, closure: Closure) -> None:
        self._links.discard(link)
        if link is not self._exchange.link:
            return
        was_ready, stray = self._exchange.ready, self._reader.take_stray_error()
        is_final = self._is_final(closure.code)
        self._drop_link()
        error = Unavailable(f"{closure}: {stray}" if stray else str(closure))
        if not was_ready:
            if hello := self._table.oldest_unanswered((m.Hello,)):
                self._table.remove(hello, error)
        elif not self._options.reconnect or is_final:
            self._drain(error)
        else:
            self._recovery.suspend()
            once = closure.code in (GOING_AWAY, *_FATAL_CLOSES)
            self._reconnecting = self._loop.create_task(self._reconnect(error, once=once))

    def _is_final(self, code: int) -> bool:
        """Other runtimes close normally for faults that end only the link (§6.4)."""
        terms, last_word = self._exchange.terms, self._reader.last_word
        if isinstance(last_word, m.Bye | m.Closed):
            return True
        if last_word is not None and code in _NORMAL_CLOSES and not terms.positions:
            return False
        return code in _FATAL_CLOSES and code not in terms.profile.passing_closes

    async def _reconnect(self, cause: ARCPError, *, once: bool) -> None:
        logger.info("reconnecting: %s", cause)
        self._backoff.link_lost(
            self._loop.time(), progressed=self._reader.progressed, idle=len(self._table) == 0
        )
        self._reader.forget_progress()
        last = cause
        try:
            async with asyncio.timeout_at(self._backoff.give_up_at):
                while True:
                    await asyncio.sleep(self._backoff.next_pause())
                    try:
                        resumed = await self._resume_or_start_anew()
                    except ARCPError as failure:
                        last = failure
                        if once or not failure.retryable:
                            break
                    else:
                        self._carry_on(resumed=resumed)
                        return
        except TimeoutError:
            pass
        self._reconnecting = None
        why = f"{cause}; could not reconnect"
        error = Unavailable(why if last is cause else f"{why}: {last}")
        error.__cause__ = last
        self._drain(error)

    async def _resume_or_start_anew(self) -> bool:
        for point in self._recovery.resume_points():
            try:
                return await self._shake_hands(resume_after=point)
            except ARCPError as error:
                # Another runtime may fail at every resume, and still open a new session.
                failed = isinstance(error, InternalError) and not self._exchange.terms.positions
                if error.retryable and not failed:
                    raise
        return await self._shake_hands()

    def _carry_on(self, *, resumed: bool) -> None:
        self._go_live()
        self._recovery.restore(resumed=resumed)
        due_in = self._options.request_timeout if any(self._table.unanswered()) else 0
        self._backoff.link_opened(self._loop.time(), replies_due_in=due_in)

    def _drop_link(self) -> None:
        self._exchange.forget_link()
        self._reader.forget_link()
        if self._heartbeat is not None:
            self._heartbeat.stop()
            self._heartbeat = None

    # Closing

    async def close(self) -> None:
        """Safe to call twice, and at once."""
        try:
            await self._let_abandoned_jobs_be_cancelled()
        finally:
            self._leave()
        await self._wait_closed()

    async def _let_abandoned_jobs_be_cancelled(self) -> None:
        """The job of an interrupted `invoke` can be cancelled only once its acceptance has come."""
        until = self._loop.time() + CLOSE_TIMEOUT
        while self._exchange.ready and self._loop.time() < until:
            if not any(request.abandoned for request in self._table.unanswered()):
                return
            await asyncio.sleep(0.005)

    def _leave(self) -> None:
        exchange, link = self._exchange, self._exchange.link
        if link is not None and exchange.ready:
            exchange.notify(m.Close("client.close", final=exchange.terms.positions))
            if spellings.needs_bye(exchange.dialect, exchange.terms):
                exchange.notify(m.Bye("client.close"))  # Nothing may follow a bye.
            exchange.flush()
            link.close()
            self._drop_link()
        self._drain(Unavailable("the session was closed"))

    def _drain(self, error: Unavailable) -> None:
        if self._exchange.link is not None:
            self._exchange.link.abort()
        self._drop_link()
        self._table.drain(error)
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
    """Passes one link's frames to the reader, for as long as that link is the current one."""

    def __init__(
        self,
        link: Link,
        exchange: Exchange,
        reader: Reader,
        on_closed: Callable[[Link, Closure], None],
    ) -> None:
        self._link = link
        self._exchange = exchange
        self._reader = reader
        self._on_closed = on_closed

    def frames_received(self, frames: Sequence[bytes]) -> None:
        if self._exchange.link is self._link:
            self._reader.receive(frames)

    def link_writable(self) -> None:
        pass  # What a client sends is bounded by the calls that wait for replies.

    def link_closed(self, closure: Closure) -> None:
        self._on_closed(self._link, closure)
