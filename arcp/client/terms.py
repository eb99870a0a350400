"""What a handshake agreed."""

from dataclasses import dataclass, field

from arcp.values import AgentInfo
from arcp.wire import profiles
from arcp.wire.messages import ASSUMED_FRAME_SIZE


@dataclass(frozen=True, slots=True)
class Terms:
    features: frozenset[str] = frozenset()
    agents: list[AgentInfo] = field(default_factory=list)
    max_frame_size: int = ASSUMED_FRAME_SIZE
    heartbeat: float | None = None
    resume_token: str | None = field(default=None, repr=False)
    principal: str | None = None
    store_id: str | None = None  # It is set where a submit may be sent again.
    # Each job frame says where in the job's log it belongs. Only our own runtime's frames do.
    positions: bool = False
    profile: profiles.RuntimeProfile = profiles.RUNTIMES["specification"]
