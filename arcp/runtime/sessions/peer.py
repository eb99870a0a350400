"""The client at the other end of a link: what goes out to it, and when it is read from."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from arcp.errors import ARCPError
from arcp.futures import resolve
from arcp.runtime.rules.identity import Principal
from arcp.runtime.sessions.compat.open_calls import OpenCalls
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.transport.link import Link
from arcp.transport.room import Room
from arcp.transport.share import Share
from arcp.wire import failures
from arcp.wire import messages as m
from arcp.wire.codec import RuntimeCodec

_REQUEST_OVERHEAD = 2048
_UNCHARGED = 4096
_QUERY_WORK = 16  # A request that reads the store costs as much as this many frames.


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """What is known of a link before its first frame."""

    exposed: bool = False  # It comes from beyond loopback.
    no_secrets: bool = False  # It may not be encrypted, and `secrets_need_tls` is set.
    trusted: Principal | None = None  # It comes from this process, and needs no token.
    parent: JobRow | None = None  # This job submits its children on it.
    of_hook: bool = False  # A hook has opened it, and may need it while the node stops.

    @property
    def internal(self) -> bool:
        """The runtime's own link. The sessions limit does not count it, and it cannot resume."""
        return self.parent is not None


class Peer:
    """It gathers frames into few writes, and tells whoever holds something for it of its end.

    A client that asks faster than it is answered, or never reads, is no longer read from: once it
    holds half of its principal's room, or holds any of a room that is full.
    """

    codec: RuntimeCodec  # The first frame decides the dialect.

    def __init__(self, link: Link, origin: Origin, loop: asyncio.AbstractEventLoop) -> None:
        self.link = link
        self.origin = origin
        self.welcomed = False
        self.may_resume = not origin.internal
        self.calls: OpenCalls | None = None  # Only a client that takes no nacks needs this.
        self._loop = loop
        self._outbox: list[bytes] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._cleanups: tuple[Callable[[], object], ...] = ()
        self._request_bytes = 0  # These requests are under way.
        # The room hears of them only outside these bounds, which spares most requests the work.
        self._charge_below, self._charge_above = 0, _UNCHARGED
        self._unread_bytes = 0  # These replies may still wait in the link.
        self._room: Room | None = None  # It has one once its principal is known.
        self._held = False
        self._reading = True

    def speak(self, codec: RuntimeCodec) -> None:
        self.codec = codec

    def join(self, share: Share) -> None:
        """Its principal is known, and pays for it from here on."""
        self.link.admit(share)
        self._room = share.room

    # Sending

    def send(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> None:
        if self.calls is None:
            self.post(message, job_id, trace_id)
        else:
            self.calls.send(message, job_id, trace_id)

    def post(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> None:
        if frame := self.codec.encode(message, job_id, trace_id):  # A dialect may have no form.
            self._outbox.append(frame)
            if len(self._outbox) == 1:
                self._loop.call_soon(self.flush)

    def flush(self, more: Sequence[bytes] = ()) -> None:
        self.write(self.calls.pass_on(more) if self.calls and more else more)

    def write(self, more: Sequence[bytes] = ()) -> None:
        link, replies, self._outbox = self.link, self._outbox, []
        if replies or more:
            link.send([*replies, *more])
            if self._unread_bytes or (replies and (link.unsent or not link.writable)):
                self._count_unread(sum(map(len, replies)))

    def refuse(self, request: m.Frame | None, error: ARCPError) -> None:
        failure = failures.to_failure(error, request.id if request else None)
        if self.origin.internal and isinstance(error, StoreError) and error.retryable:
            failure.details = {"cause": "store"}  # The parent then asks again.
        self.send(failure)

    def welcome(self, welcome: m.Welcome) -> None:
        self.send(welcome)
        self.welcomed, self._held = True, False
        self._regulate()
        self._wake()

    async def wait_welcomed(self) -> None:
        while not self.welcomed:
            await self._change()

    async def drained(self) -> None:
        """Wait until the link has taken what it was given, or is closed."""
        if not self.link.writable and self.link.closure is None:
            await self._change()

    async def wait_listening(self) -> None:
        """Wait until the client has taken up the subscriptions answered so far, or is gone."""
        if self.calls is None:
            return
        listening = self._loop.create_future()
        self.calls.once_listening(partial(resolve, listening))
        while not listening.done() and self.link.closure is None:
            await asyncio.wait([listening, self._change()], return_when=asyncio.FIRST_COMPLETED)

    async def turn(self) -> None:
        """Wait until the link, the principal's room and its share can take one more reply."""
        await self.drained()
        room = self._room
        assert room is not None
        while True:
            await self.link.share.take(_QUERY_WORK)
            if room.unread <= room.size or self.link.closure is not None:
                return
            room.wait(self._wake)
            await self._change()

    def link_writable(self) -> None:
        self._count_unread()
        self._wake()

    def _change(self) -> asyncio.Future[None]:
        self._waiters.append(self._loop.create_future())
        return self._waiters[-1]

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            resolve(waiter)

    # Reading

    @property
    def awaits_replies(self) -> bool:
        return bool(self._request_bytes or self._outbox)

    @property
    def silenced_by_us(self) -> bool:
        """It reads what we send, and we have stopped reading from it."""
        return (self.link.held_back or not self._reading) and self.link.writable

    def hold_until_welcomed(self) -> None:
        self._held = True
        self._regulate()

    def request_begun(self, request: m.Frame) -> None:
        self._request_bytes += len(request.payload) + _REQUEST_OVERHEAD
        if self._request_bytes > self._charge_above:
            self._regulate()

    def request_ended(self, request: m.Frame) -> None:
        self._request_bytes -= len(request.payload) + _REQUEST_OVERHEAD
        if self._request_bytes < self._charge_below or not self._reading:
            self._regulate()

    def _count_unread(self, more: int = 0) -> None:
        link, unread = self.link, self._unread_bytes + more
        if link.closure is not None:
            unread = 0
        elif link.writable:
            unread = min(unread, link.unsent)
        if self._room is not None:
            self._room.unread += unread - self._unread_bytes
            self._unread_bytes = unread
        self._regulate()

    def _regulate(self) -> None:
        reading = not self._held
        if (room := self._room) is not None:
            requests = self._request_bytes
            self._charge_below = requests - requests // 4
            self._charge_above = requests + requests // 4 + _UNCHARGED
            own = requests + self._unread_bytes
            room.charge(self, own)
            if own > room.size // 2:
                reading = False
            elif own and room.is_full:
                reading = False
                room.wait(self._regulate)
        if reading != self._reading:
            self._reading = reading
            self.link.set_reading(reading)

    # The room's side

    def progress(self) -> int | None:
        self._count_unread()
        return None if self.link.closure is not None else self.link.unsent or None

    def turn_away(self, reason: str) -> None:
        self.link.turn_away(reason)
        self.gone()

    # Ending

    def said_goodbye(self, *, final: bool) -> None:
        self.may_resume = not final and not self.origin.internal

    def on_gone(self, cleanup: Callable[[], object]) -> None:
        self._cleanups += (cleanup,)

    def fail(self, error: ARCPError, code: int, request: m.Frame | None = None) -> None:
        if self.calls is not None:
            self.calls.closing(None)
            self.calls = self.link.before_close = None
        self.refuse(request, error)
        self.close(code, error.message)

    def close(self, code: int, reason: str) -> None:
        self.flush()
        self.link.close(code, reason)
        self.gone()

    def drop(self, reason: str) -> None:
        self.link.abort(reason)
        self.gone()

    def gone(self) -> None:
        """Run the cleanups that have not run yet."""
        cleanups, self._cleanups = self._cleanups, ()
        for cleanup in cleanups:
            cleanup()
        self._count_unread()
        self._wake()
