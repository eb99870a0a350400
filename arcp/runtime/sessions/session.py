"""What a handshake has settled."""

from dataclasses import dataclass

from arcp.runtime.rules.caller import Caller
from arcp.runtime.sessions.delivery import Delivery
from arcp.runtime.sessions.peer import Peer


@dataclass(frozen=True, slots=True, kw_only=True)
class Session:
    """A session's time on one link. A resume makes a new one with the same `id`."""

    id: str
    caller: Caller
    peer: Peer
    delivery: Delivery
    max_frame_size: int
