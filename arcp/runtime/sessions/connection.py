"""One link of one client: frames in to their handlers, frames out in few writes."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from arcp.errors import ARCPError, HeartbeatLost, InvalidRequest
from arcp.futures import resolve
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.policy import Permissions
from arcp.runtime.service.intake import Intake
from arcp.runtime.sessions import handshake
from arcp.runtime.sessions.delivery import Delivery
from arcp.runtime.sessions.handlers import artifacts, control, listing, observation, subscriptions
from arcp.transport.heartbeat import Heartbeat
from arcp.transport.link import NORMAL, REFUSED, RESTART, Closure, Link
from arcp.wire import dialects, failures
from arcp.wire import messages as m
from arcp.wire.codec import BadFrame, Observe, RuntimeCodec

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job
    from arcp.runtime.node import Node

Handler = Callable[["Connection", m.Frame], Awaitable[None]]

# Requests in one lane are answered in order. A long transfer holds up no query.
_LANES: dict[type[m.Message], tuple[str, Handler]] = {
    m.Subscribe: ("queries", subscriptions.subscribe),
    m.Unsubscribe: ("queries", subscriptions.unsubscribe),
    Observe: ("queries", observation.observe),
    m.ListJobs: ("queries", listing.list_jobs),
    m.ListNodes: ("queries", listing.list_nodes),
    m.PutArtifact: ("artifacts", artifacts.put),
    m.FetchArtifact: ("artifacts", artifacts.fetch),
    m.ReleaseArtifact: ("artifacts", artifacts.release),
}
# A client that asks faster than it is answered, or never reads, is no longer read from.
_MAX_OWED = 16 * 1024 * 1024
_REQUEST_OVERHEAD = 2048


class Connection:
    # Set by the handshake.
    codec: RuntimeCodec
    principal: Principal
    permissions: Permissions
    features: frozenset[str]
    max_frame_size: int
    delivery: Delivery

    def __init__(
        self,
        node: "Node",
        link: Link,
        *,
        exposed: bool = False,
        trusted: Principal | None = None,
        parent: "Job | None" = None,
    ) -> None:
        self.node = node
        self.link = link
        self.exposed = exposed
        self.trusted = trusted  # a caller in this process, which needs no token
        self.parent = parent  # the job whose children this session submits
        self.attached = False  # it has a session
        self._ready = False  # and has been welcomed
        self._resumable = True
        self._early: list[bytes] | None = None  # frames that came during the handshake
        self._intake: Intake | None = None
        self._lanes: dict[str, deque[tuple[Handler, m.Frame]]] = {}
        self._outbox: list[bytes] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._owed = 0  # bytes of requests under way
        self._unread = 0  # bytes of replies that went to a full link
        self._reading = True
        self._heartbeat: Heartbeat | None = None
        self._deadline = node.loop.call_later(
            node.settings.limits.handshake_timeout, self._too_slow
        )
        node.connections.add(self)
        link.attach(self)

    @property
    def idle(self) -> bool:
        """It owes its client nothing: no reply, and no job's frames."""
        following = self.attached and self.delivery.follows
        return self._early is None and not (self._owed or self._outbox or following)

    # Sending

    def send(
        self, message: m.Message, job_id: str | None = None, trace_id: str | None = None
    ) -> None:
        if frame := self.codec.encode(message, job_id, trace_id):  # a dialect may have no form
            self._outbox.append(frame)
            if len(self._outbox) == 1:
                self.node.loop.call_soon(self.flush)
            if not self.link.writable:
                self._unread += len(frame)
                self._regulate()

    def flush(self, more: Sequence[bytes] = ()) -> None:
        frames, self._outbox = self._outbox, []
        frames += more
        if frames:
            self.link.send(frames)

    def refuse(self, request: m.Frame | None, error: ARCPError) -> None:
        self.send(failures.to_failure(error, request.id if request else None))

    def reply_once_committed(
        self, request: m.Frame, message: m.Message, job_id: str | None = None
    ) -> None:
        self.node.journal.reply(
            lambda error: self.refuse(request, error) if error else self.send(message, job_id)
        )

    def require(self, feature: str, what: str) -> None:
        if feature not in self.features:
            raise InvalidRequest(f"{what} needs the feature {feature}, which was not negotiated")

    async def drained(self) -> None:
        """Wait until the link has taken what it was given, or is closed."""
        if not self.link.writable and self.link.closure is None:
            await self._change()

    async def welcomed(self) -> None:
        while not self._ready:
            await self._change()

    def _change(self) -> asyncio.Future[None]:
        self._waiters.append(self.node.loop.create_future())
        return self._waiters[-1]

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            resolve(waiter)

    def link_writable(self) -> None:
        self._unread = 0
        self._regulate()
        self._wake()

    # Receiving

    def frames_received(self, frames: Sequence[bytes]) -> None:
        for data in frames:
            if self.link.closure is not None and not self._ready:
                return
            if self._early is not None:
                self._early.append(data)
                self._regulate()
                continue
            if not self._ready:
                self.codec = dialects.detect(data)
            frame = None
            try:
                frame = self.codec.decode(data)
                if self._ready:
                    self._dispatch(frame)
                else:
                    self._greet(frame)
            except BadFrame as bad:
                self._refuse_unreadable(bad)
            except Exception as error:
                self.refuse(frame, as_refusal(error))

    def _refuse_unreadable(self, bad: BadFrame) -> None:
        if self._intake is not None and self._intake.busy:  # a peer may match replies by order
            self._intake.refuse_in_turn(bad.envelope, bad.error)
        else:
            self.refuse(bad.envelope, bad.error)

    def _greet(self, frame: m.Frame) -> None:
        if not isinstance(frame.message, m.Hello | m.Resume):
            raise InvalidRequest(f"{frame.type[:80]} came before the handshake; send a hello first")
        self._early = []
        self.node.spawn(self._shake_hands(frame))

    async def _shake_hands(self, frame: m.Frame) -> None:
        try:
            welcome = await handshake.perform(self, frame)
        except Exception as error:
            refusal = as_refusal(error)
            self.fail(refusal, RESTART if refusal.retryable else REFUSED, frame)
        if self.link.closure is not None:
            self._detach()
            return
        self.send(welcome)
        self._deadline.cancel()
        if interval := welcome.heartbeat_interval_sec:
            self._heartbeat = Heartbeat(self.link, interval, self._ping, self._silent)
        early, self._early, self._ready = self._early, None, True
        self._regulate()
        self._wake()
        self.frames_received(early or ())

    def _dispatch(self, frame: m.Frame) -> None:
        message: Any = frame.message
        kind = type(message)
        if kind is m.Submit:
            if self._intake is None:
                self._intake = Intake(self)
            self.owe(frame)
            self._intake.add(frame)
        elif kind is m.Ack:
            self.delivery.acknowledge(message.last_processed_seq)
        elif kind is m.Ping:
            self.send(m.Pong(message.nonce or "", self.node.stamp().decode()))
        elif kind in (m.Cancel, m.Answer):
            self.owe(frame)
            self.node.spawn(self._handle(control.signal, frame))
        elif kind in _LANES:
            self._enqueue(*_LANES[kind], frame)
        elif kind in (m.Close, m.Bye):
            self._resumable = not (kind is m.Close and message.final)
            self._enqueue("queries", Connection._close, frame)
        elif kind in (m.Hello, m.Resume):
            raise InvalidRequest("this session has had its handshake already")

    def _enqueue(self, name: str, handler: Handler, frame: m.Frame) -> None:
        if name not in self._lanes:
            self._lanes[name] = deque()
            self.node.spawn(self._work(name))
        self._lanes[name].append((handler, frame))
        self.owe(frame)

    async def _work(self, name: str) -> None:
        while lane := self._lanes[name]:
            await self.drained()
            await self._handle(*lane.popleft())
            self.flush()
            await asyncio.sleep(0)
        del self._lanes[name]

    async def _handle(self, handler: Handler, frame: m.Frame) -> None:
        try:
            await handler(self, frame)
        except Exception as error:
            self.refuse(frame, as_refusal(error))
        self.owe(frame, -1)

    def owe(self, request: m.Frame, sign: int = 1) -> None:
        self._owed += sign * (len(request.payload) + _REQUEST_OVERHEAD)
        if self._owed > _MAX_OWED or not self._reading:
            self._regulate()

    def _regulate(self) -> None:
        reading = self._owed + self._unread <= _MAX_OWED and not self._early
        if reading != self._reading:
            self._reading = reading
            self.link.set_reading(reading)

    # Ending

    async def _close(self, frame: m.Frame) -> None:
        if self._intake is not None:
            await self._intake.answered()
        await self.node.journal.committed()
        if isinstance(frame.message, m.Close):
            self.send(m.Closed(frame.message.reason))
        self.close(NORMAL, "the client closed the session")

    def _ping(self) -> None:
        self.send(m.Ping(f"p{self.link.writes}", self.node.stamp().decode()))

    def _silent(self) -> None:
        if self._owed > _MAX_OWED and self.link.writable:  # the silence is of our own making
            interval = self.node.settings.heartbeat
            self._heartbeat = Heartbeat(self.link, interval, self._ping, self._silent)
        else:
            self.fail(HeartbeatLost("the client was silent for two heartbeat intervals"), RESTART)

    def _too_slow(self) -> None:
        limit = self.node.settings.limits.handshake_timeout
        code = REFUSED if self._early is None else RESTART
        self.close(code, f"no handshake within the handshake_timeout limit of {limit:g} s")

    def fail(self, error: ARCPError, code: int, request: m.Frame | None = None) -> None:
        self.refuse(request, error)
        self.close(code, error.message)

    def close(self, code: int, reason: str) -> None:
        self.flush()
        self.link.close(code, reason)
        self._detach()

    def drop(self, reason: str) -> None:
        self.link.abort(reason)
        self._detach()

    def link_closed(self, closure: Closure) -> None:
        self.node.connections.discard(self)
        self._detach()

    def _detach(self) -> None:
        self._deadline.cancel()
        if self._heartbeat is not None:
            self._heartbeat.stop()
        if self.attached:
            self.attached = False
            self.node.sessions.remove(self)
            self.delivery.detach(resumable=self._resumable and self.parent is None)
        self._wake()
