"""The clients that are connected to this node, and their sessions."""

from collections import Counter

from arcp.errors import InvalidRequest
from arcp.runtime.sessions.delivery import Delivery
from arcp.runtime.sessions.peer import Peer
from arcp.runtime.sessions.session import Session
from arcp.transport.link import RESTART


class Roster:
    """A peer is here for as long as its link, and its session from the handshake until it goes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._peers: set[Peer] = set()
        self._sessions: dict[str, Session] = {}
        self._counts: Counter[str] = Counter()

    # Links

    def connected(self, peer: Peer) -> None:
        self._peers.add(peer)

    def disconnected(self, peer: Peer) -> None:
        self._peers.discard(peer)

    def send_clients_away(self, reason: str, code: int = RESTART) -> None:
        for peer in list(self._peers):
            if not (peer.origin.internal or peer.origin.of_hook):
                peer.close(code, reason)

    def close_all(self, code: int, reason: str) -> None:
        for peer in list(self._peers):
            peer.close(code, reason)

    async def wait_closed(self) -> None:
        for peer in list(self._peers):
            await peer.link.wait_closed()

    # Sessions

    def __len__(self) -> int:
        return len(self._sessions)

    @property
    def clients(self) -> int:
        """How many sessions are not the runtime's own."""
        return self._counts.total()

    @property
    def caught_up(self) -> bool:
        return all(session.delivery.caught_up for session in self._sessions.values())

    def get(self, session_id: str) -> Delivery | None:
        session = self._sessions.get(session_id)
        return None if session is None else session.delivery

    def require_room(self, principal: str) -> None:
        if self._counts[principal] >= self._limit:
            raise InvalidRequest(
                f"{principal} has reached the sessions limit of {self._limit}; close some, since "
                "one session can run any number of jobs",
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
