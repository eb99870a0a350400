"""A runtime's configuration, checked once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from arcp.clock import Clock
from arcp.errors import InvalidRequest
from arcp.runtime.core.authentication import Auth, Authenticator
from arcp.runtime.core.provisioning import Provisioner
from arcp.runtime.rules import lifecycle
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.policy import PolicySource
from arcp.store.store import check_url
from arcp.units import seconds

_MEMORY_TTL = 600.0
_DATABASE_TTL = 86400.0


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
    unload_after: float
    resume_window: float
    heartbeat: float
    node_timeout: float
    max_running: int
    back_pressure_after: int | None = None
    limits: Limits = field(default_factory=Limits)
    origins: Sequence[str]
    trace_principal: bool = False
    secrets_need_tls: bool = False
    strict: bool = False
    clock: Clock | None
    authenticator: Authenticator = field(init=False, compare=False)

    def __post_init__(self) -> None:
        check_url(self.store)
        if self.ttl is not None:
            self._keep_as_seconds("ttl", zero=True)
        self._keep_as_seconds("input_timeout")
        self._keep_as_seconds("resume_window", zero=True)
        if self.ttl is not None:
            lifecycle.require_purged_in_time(self.ttl, self.longest_ttl)
        self._keep_as_seconds("unload_after", zero=True)
        self._keep_as_seconds("heartbeat")
        self._keep_as_seconds("node_timeout")
        if type(self.max_running) is not int or self.max_running < 1:
            raise InvalidRequest(f"max_running must be 1 or more, not {self.max_running!r}")
        if (lag := self.back_pressure_after) is not None and (type(lag) is not int or lag < 1):
            raise InvalidRequest(f"back_pressure_after must be 1 or more, or None, not {lag!r}")
        if isinstance(self.origins, str):
            object.__setattr__(self, "origins", (self.origins,))
        # A blank token is refused now, not at the first hello.
        object.__setattr__(self, "authenticator", Authenticator(self.tokens, self.auth))

    def _keep_as_seconds(self, name: str, *, zero: bool = False) -> None:
        object.__setattr__(self, name, seconds(getattr(self, name), name, zero=zero))

    @property
    def longest_ttl(self) -> float:
        """v1.0 §14 has events purged when the resume window has passed."""
        return self.resume_window if self.strict else math.inf

    @property
    def guards_totals(self) -> bool:
        """Without tokens, all callers are one principal."""
        return self.strict and self.authenticator.required

    def default_ttl(self, *, durable: bool) -> float:
        """The retention of a job or an artifact that asks for none."""
        if self.ttl is not None:
            return self.ttl
        return min(_DATABASE_TTL if durable else _MEMORY_TTL, self.longest_ttl)

    def shortens_ttl(self, *, durable: bool) -> bool:
        """Whether `strict` deletes a database's results sooner than anybody has asked."""
        return durable and self.ttl is None and self.longest_ttl < _DATABASE_TTL
