"""An authenticated caller, and how long it stays one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from arcp.errors import InvalidRequest, Unauthenticated
from arcp.units import parse_time

_MAX_NAME = 512


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated caller. From `expires_at` on, its session can submit nothing more."""

    name: str
    claims: Mapping[str, Any] = field(default_factory=dict)
    expires_at: datetime | float | None = None

    def __post_init__(self) -> None:
        name = self.name
        if not (
            isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= _MAX_NAME
        ):
            raise InvalidRequest(f"a principal's name is 1 to {_MAX_NAME} bytes of printable text")
        if isinstance(self.expires_at, datetime):
            parse_time(self.expires_at, "a principal's expires_at")
        elif self.expires_at is not None and not (
            isinstance(self.expires_at, int | float) and math.isfinite(self.expires_at)
        ):
            raise InvalidRequest("a principal's expires_at is a datetime or a Unix time")


LOCAL = Principal("local")


def deadline_of(principal: Principal) -> float | None:
    until = principal.expires_at
    return until.timestamp() if isinstance(until, datetime) else until


def require_current(principal: Principal, now: float) -> None:
    if principal.expires_at is not None and (deadline_of(principal) or 0) <= now:
        raise Unauthenticated("the token has expired; connect again with a new one")
