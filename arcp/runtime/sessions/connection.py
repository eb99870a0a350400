"""One link of one client: its frames are decoded here, and its handshake and heartbeat timed."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import copy_context

from arcp.errors import ARCPError, HeartbeatLost, InvalidRequest
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.sessions.handshake import Handshake
from arcp.runtime.sessions.peer import Origin, Peer
from arcp.runtime.sessions.requests import Requests
from arcp.runtime.sessions.roster import Roster
from arcp.runtime.sessions.session import Session
from arcp.transport.heartbeat import Heartbeat
from arcp.transport.link import REFUSED, RESTART, Closure, Link
from arcp.transport.lobby import Step
from arcp.wire import dialects
from arcp.wire import messages as m
from arcp.wire.codec import BadFrame


class Connection:
    """The link's receiver. The first frame goes to the handshake, and the rest to `Requests`."""

    def __init__(
        self,
        link: Link,
        origin: Origin,
        basics: Basics,
        *,
        roster: Roster,
        handshake: Handshake,
        serve: Callable[[Session], Requests],
    ) -> None:
        loop = basics.tasks.loop
        self._peer = Peer(link, origin, loop)
        self._basics = basics
        self._context = copy_context()
        self._roster = roster
        self._handshake = handshake
        self._serve = serve
        self._early: list[bytes] | None = None  # These frames came during the handshake.
        self._greeting: asyncio.Task[None] | None = None
        self._requests: Requests | None = None
        self._heartbeat: Heartbeat | None = None
        self._deadline = loop.call_later(basics.settings.limits.handshake_timeout, self._too_slow)
        self._peer.on_gone(self._stop_timers)
        roster.connected(self._peer)
        link.attach(self)

    # The link's side

    @property
    def idle(self) -> bool:
        """The client waits for nothing: no welcome, no reply, and no job's frames."""
        if self._early is not None or self._peer.awaits_replies:
            return False
        if self._requests is None:
            return True
        delivery = self._requests.session.delivery
        return delivery.detached or not delivery.follows

    def frames_received(self, frames: Sequence[bytes]) -> None:
        # The link calls in the context of its sender or its server, which no job may inherit from.
        self._context.copy().run(self._take, frames)

    def _take(self, frames: Sequence[bytes]) -> None:
        peer = self._peer
        for data in frames:
            requests = self._requests
            if requests is None:
                if peer.link.closure is not None:
                    return
                if self._early is not None:
                    self._early.append(data)
                    peer.hold_until_welcomed()
                    continue
                peer.speak(dialects.detect(data))
            frame = None
            try:
                frame = peer.codec.decode(data)
                if requests is None:
                    self._greet(frame)
                else:
                    requests.dispatch(frame)
            except BadFrame as bad:
                if requests is None:
                    self._refuse_opening(bad.envelope, bad.error)
                else:
                    requests.refuse_unreadable(bad)
            except Exception as error:
                refuse = self._refuse_opening if requests is None else peer.refuse
                refuse(frame, as_refusal(error))

    def link_writable(self) -> None:
        self._peer.link_writable()

    def link_closed(self, closure: Closure) -> None:
        if self._greeting is not None and self._peer.link.lobby is not None:
            self._greeting.cancel()  # Strangers who have left keep no authenticator busy.
        self._roster.disconnected(self._peer)
        self._peer.gone()
        self._requests = None  # A long ledger must not wait for the collector to find this cycle.

    # The handshake

    def _refuse_opening(self, frame: m.Frame | None, error: ARCPError) -> None:
        """A stranger on the network gets one try."""
        if self._peer.link.lobby is None:
            self._peer.refuse(frame, error)
        else:
            self._peer.fail(error, REFUSED, frame)

    def _greet(self, frame: m.Frame) -> None:
        if not isinstance(frame.message, m.Hello | m.Resume):
            raise InvalidRequest(f"{frame.type[:80]} came before the handshake; send a hello first")
        self._early = []
        if (lobby := self._peer.link.lobby) is not None:
            lobby.advanced(self._peer.link, Step.HELLO)
            self._peer.hold_until_welcomed()
        self._greeting = self._basics.tasks.spawn(self._shake_hands(frame, frame.message))

    async def _shake_hands(self, frame: m.Frame, greeting: m.Hello | m.Resume) -> None:
        peer = self._peer
        try:
            session, welcome = await self._handshake.perform(peer, frame, greeting)
        except Exception as error:
            refusal = as_refusal(error)
            peer.fail(refusal, RESTART if refusal.retryable else REFUSED, frame)
            return
        if peer.link.closure is not None:
            peer.gone()  # The session may have been attached after the link had closed.
            return
        self._deadline.cancel()
        if interval := welcome.heartbeat_interval_sec:
            self._start_heartbeat(interval)
        early, self._early, self._greeting = self._early, None, None
        self._requests = self._serve(session)
        peer.welcome(welcome)
        self.frames_received(early or ())

    def _too_slow(self) -> None:
        limit = self._basics.settings.limits.handshake_timeout
        code = REFUSED if self._early is None else RESTART
        self._peer.close(code, f"no handshake within the handshake_timeout limit of {limit:g} s")

    # The heartbeat

    def _start_heartbeat(self, interval: float) -> None:
        self._heartbeat = Heartbeat(self._peer.link, interval, self._ping, self._silent)

    def _ping(self) -> None:
        peer = self._peer
        peer.send(m.Ping(f"p{peer.link.writes}", self._basics.timestamps.now().decode()))

    def _silent(self) -> None:
        if self._peer.silenced_by_us:
            self._start_heartbeat(self._basics.settings.heartbeat)
        else:
            lost = HeartbeatLost("the client was silent for two heartbeat intervals")
            self._peer.fail(lost, RESTART)

    def _stop_timers(self) -> None:
        self._deadline.cancel()
        if self._heartbeat is not None:
            self._heartbeat.stop()
