"""A welcomed session's requests, each to its handler."""

import asyncio
from collections import deque

from arcp.errors import InvalidRequest
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.service.submitting import Submitting
from arcp.runtime.sessions import vendor_fields
from arcp.runtime.sessions.compat.open_calls import OpenCalls
from arcp.runtime.sessions.handlers.handling import Handler, Handlers, Handling, RequestQueue
from arcp.runtime.sessions.handlers.submits import Submits
from arcp.runtime.sessions.session import Session
from arcp.transport.link import NORMAL
from arcp.wire import failures, features
from arcp.wire import messages as m
from arcp.wire.codec import BadFrame


class Requests:
    """It has a task only while a request is under way, so an idle session costs none."""

    __slots__ = (
        "_basics",
        "_handlers",
        "_leaving",
        "_queues",
        "_submits",
        "_submitting",
        "session",
    )

    def __init__(
        self, session: Session, basics: Basics, handlers: Handlers, submitting: Submitting
    ) -> None:
        self.session = session
        self._basics = basics
        self._handlers = handlers
        self._submitting = submitting
        self._submits: Submits | None = None
        self._leaving = False
        self._queues: dict[RequestQueue, deque[tuple[Handler, m.Frame]]] = {}
        if not (peer := session.peer).codec.profile.takes_nacks:
            pings = features.HEARTBEAT in session.caller.features
            peer.calls = OpenCalls(peer, basics.tasks.loop, basics.timestamps, pings=pings)
            peer.link.before_close = peer.calls.closing
            peer.on_gone(peer.calls.stop)

    def dispatch(self, frame: m.Frame) -> None:
        session, message = self.session, frame.message
        vendor_fields.drop_unagreed(message, session.caller.features)
        if self._leaving and not isinstance(message, m.Ack | m.Close | m.Bye):
            return  # v1.0 §6.4: nothing that follows a goodbye is answered.
        if (calls := session.peer.calls) is not None and not calls.heard(frame):
            return
        if isinstance(message, m.Submit):
            if self._submits is None:
                self._submits = Submits(session, self._submitting.intake(session.caller))
            self._submits.add(frame, message)
        elif isinstance(message, m.Ack):
            if self._may_use(features.ACK):
                session.delivery.acknowledge(message.last_processed_seq)
        elif isinstance(message, m.Ping):
            if self._basics.settings.strict and not self._may_use(features.HEARTBEAT):
                session.caller.require(features.HEARTBEAT, "session.ping")
            session.peer.send(m.Pong(message.nonce or "", self._basics.timestamps.now().decode()))
        elif (handling := self._handlers.get(type(message))) is not None:
            self._start(handling, frame)
        elif isinstance(message, m.Close | m.Bye):
            self._leaving = True
            session.peer.said_goodbye(final=isinstance(message, m.Close) and message.final)
            self._start(Handling(self._close, RequestQueue.QUERIES), frame)
        elif isinstance(message, m.Hello | m.Resume):
            raise InvalidRequest("this session has had its handshake already")

    def _may_use(self, feature: str) -> bool:
        """The older dialect has acknowledgements and pings without a capability for them."""
        return feature in self.session.caller.features or self.session.peer.codec.dialect != "v1"

    def refuse_unreadable(self, bad: BadFrame) -> None:
        """A client may match replies by order, so this one waits for the submits before it."""
        if self._leaving:
            return
        if (calls := self.session.peer.calls) is not None:  # It keeps the order itself.
            if bad.envelope is not None and calls.heard(bad.envelope):
                self.session.peer.refuse(bad.envelope, bad.error)
        elif self._submits is not None and self._submits.unanswered:
            # Only these wait, and they count as a request. The error would keep the whole frame.
            request = m.Frame("", id=bad.envelope.id if bad.envelope else None)
            refusal = failures.to_failure(bad.error, request.id)
            self.session.peer.request_begun(request)
            self._basics.tasks.spawn(self._refuse_after(self._submits, request, refusal))
        else:
            self.session.peer.refuse(bad.envelope, bad.error)

    async def _refuse_after(self, submits: Submits, request: m.Frame, refusal: m.Failure) -> None:
        def refuse(_: object) -> None:
            self.session.peer.send(refusal)
            self.session.peer.request_ended(request)

        await submits.entered()
        self._basics.journal.reply(refuse)

    def _start(self, handling: Handling, frame: m.Frame) -> None:
        handler, queue = handling
        self.session.peer.request_begun(frame)
        if queue is None:
            self._basics.tasks.spawn(self._handle(handler, frame))
            return
        if queue not in self._queues:
            self._queues[queue] = deque()
            self._basics.tasks.spawn(self._work(queue))
        self._queues[queue].append((handler, frame))

    async def _work(self, queue: RequestQueue) -> None:
        peer = self.session.peer
        while waiting := self._queues[queue]:
            await peer.turn()
            await self._handle(*waiting.popleft())
            peer.flush()
            await asyncio.sleep(0)
        del self._queues[queue]

    async def _handle(self, handler: Handler, frame: m.Frame) -> None:
        try:
            await handler(self.session, frame, frame.message)
        except Exception as error:
            self.session.peer.refuse(frame, as_refusal(error))
        self.session.peer.request_ended(frame)

    async def _close(self, session: Session, frame: m.Frame, request: m.Close | m.Bye) -> None:
        if self._submits is not None:
            await self._submits.entered()
        await self._basics.journal.committed()
        if isinstance(request, m.Close):
            session.peer.send(m.Closed(request.reason))
        session.peer.close(NORMAL, "the client closed the session")
