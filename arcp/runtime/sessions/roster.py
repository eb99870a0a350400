"""The clients that are connected to this node, and their sessions."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from arcp.errors import InvalidRequest
from arcp.runtime.sessions.delivery import Delivery
from arcp.runtime.sessions.peer import Peer
from arcp.runtime.sessions.session import Session
from arcp.transport.link import RESTART


class Listener(Protocol):
    """A caller with no session, who follows a job through a door."""

    @property
    def caught_up(self) -> bool: ...

    def send_away(self, reason: str) -> None: ...


class Roster:
    """A peer is here for as long as its link, and its session from the handshake until it goes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._peers: set[Peer] = set()
        self._sessions: dict[str, Session] = {}
        self._counts: Counter[str] = Counter()
        self._requests: Counter[str] = Counter()
        self._on_close: set[Callable[[str], object]] = set()
        self._listeners: set[Listener] = set()
        self._closed_for: str | None = None

    # Links

    def connected(self, peer: Peer) -> None:
        self._peers.add(peer)

    def disconnected(self, peer: Peer) -> None:
        self._peers.discard(peer)

    def send_clients_away(self, reason: str, code: int = RESTART) -> None:
        self.send_listeners_away(reason)
        for peer in list(self._peers):
            if not (peer.origin.internal or peer.origin.of_hook):
                peer.close(code, reason)

    def close_all(self, code: int, reason: str) -> None:
        self._closed_for = reason
        while self._on_close:
            self._on_close.pop()(reason)
        self.send_listeners_away(reason)
        for peer in list(self._peers):
            peer.close(code, reason)

    async def wait_closed(self) -> None:
        for peer in list(self._peers):
            await peer.link.wait_closed()

    # Doors

    @contextmanager
    def request(self, principal: str, on_close: Callable[[str], object]) -> Iterator[None]:
        """An open request counts against the same limit as a session."""
        self.require_room(principal)
        self._on_close.add(on_close)
        self._requests[principal] += 1
        try:
            yield
        finally:
            self._on_close.discard(on_close)
            self._requests[principal] -= 1
            if not self._requests[principal]:
                del self._requests[principal]

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        if self._closed_for is not None:
            listener.send_away(self._closed_for)
        self._listeners.add(listener)
        try:
            yield
        finally:
            self._listeners.discard(listener)

    def send_listeners_away(self, reason: str) -> None:
        for listener in self._listeners:
            listener.send_away(reason)

    # Sessions

    def __len__(self) -> int:
        return len(self._sessions)

    @property
    def clients(self) -> int:
        """How many sessions are not the runtime's own."""
        return self._counts.total()

    @property
    def caught_up(self) -> bool:
        deliveries = (session.delivery for session in self._sessions.values())
        return all(one.caught_up for one in deliveries) and all(
            one.caught_up for one in self._listeners
        )

    def get(self, session_id: str) -> Delivery | None:
        session = self._sessions.get(session_id)
        return None if session is None else session.delivery

    def require_room(self, principal: str) -> None:
        if self._counts[principal] + self._requests[principal] >= self._limit:
            raise InvalidRequest(
                f"{principal} has reached the sessions limit of {self._limit}; close some, since "
                "one session can run any number of jobs; an open HTTP request counts as one",
                retryable=True,
            )

    def attach(self, session: Session) -> None:
        self._sessions[session.id] = session
        if not session.peer.origin.internal:
            self._counts[session.caller.principal.name] += 1

    def detach(self, session: Session) -> None:
        del self._sessions[session.id]
        if not session.peer.origin.internal:
            name = session.caller.principal.name
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name]
        session.delivery.detach()
