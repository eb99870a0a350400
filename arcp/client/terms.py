"""What a handshake settled."""

from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from arcp.values import AgentInfo
from arcp.wire import features, profiles
from arcp.wire.messages import ASSUMED_FRAME_SIZE, Capabilities, Hello, Welcome


@dataclass(frozen=True, slots=True)
class Terms:
    features: frozenset[str] = frozenset()
    agents: list[AgentInfo] = field(default_factory=list)
    max_frame_size: int = ASSUMED_FRAME_SIZE
    heartbeat: float | None = None
    resume_token: str | None = field(default=None, repr=False)
    store_id: str | None = None  # set where a submit may be sent again
    positions: bool = False
    profile: profiles.RuntimeProfile = field(default=profiles.of_runtime(Welcome()))

    @classmethod
    def of(cls, hello: Hello, welcome: Welcome) -> Self:
        ours, theirs = hello.capabilities or Capabilities(), welcome.capabilities or Capabilities()
        agreed = frozenset(ours.features or ()).intersection(theirs.features or ())
        interval = welcome.heartbeat_interval_sec if features.HEARTBEAT in agreed else None
        return cls(
            features=agreed,
            agents=[agent for agent in map(_agent, theirs.agents or ()) if agent],
            max_frame_size=theirs.max_frame_size or ASSUMED_FRAME_SIZE,
            heartbeat=min(interval, 86400) if interval and interval > 0 else None,
            resume_token=welcome.resume_token,
            store_id=welcome.store_id if features.DURABLE_KEYS in agreed else None,
            positions=features.POSITIONS in agreed,
            profile=profiles.of_runtime(welcome),
        )


def _agent(entry: Any) -> AgentInfo | None:
    fields = entry if isinstance(entry, dict) else {"name": entry}  # v1.0 lists bare names
    try:
        return msgspec.convert({**fields, "versions": fields.get("versions") or []}, AgentInfo)
    except msgspec.ValidationError:
        return None
