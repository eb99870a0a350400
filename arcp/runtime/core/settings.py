"""A runtime's configuration, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from arcp.clock import Clock
from arcp.errors import InvalidRequest
from arcp.runtime.core.authentication import Auth, Authenticator
from arcp.runtime.core.provisioning import Provisioner
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.policy import PolicySource
from arcp.store.store import check_url
from arcp.units import seconds

MEMORY_TTL = 600.0
DATABASE_TTL = 86400.0


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """The arguments of `Runtime`. Durations may come as `timedelta` and are kept as seconds."""

    store: str | None
    tokens: Mapping[str, str | Principal] | None
    auth: Auth | None
    policy: PolicySource
    credentials: Provisioner | None
    secret_key: str | bytes | None
    ttl: float | None
    input_timeout: float
    resume_window: float
    heartbeat: float
    node_timeout: float
    max_running: int
    limits: Limits = field(default_factory=Limits)
    origins: Sequence[str]
    clock: Clock | None

    def __post_init__(self) -> None:
        check_url(self.store)
        for name in ("ttl", "input_timeout", "resume_window", "heartbeat", "node_timeout"):
            if (value := getattr(self, name)) is not None or name != "ttl":
                zero = name in ("ttl", "resume_window")
                object.__setattr__(self, name, seconds(value, name, zero=zero))
        if type(self.max_running) is not int or self.max_running < 1:
            raise InvalidRequest(f"max_running must be 1 or more, not {self.max_running!r}")
        if isinstance(self.origins, str):
            object.__setattr__(self, "origins", (self.origins,))
        self.authenticator  # noqa: B018 - a blank token is refused now, not at the first hello

    @cached_property
    def authenticator(self) -> Authenticator:
        return Authenticator(self.tokens, self.auth)
