"""Who a token belongs to."""

import hashlib
import hmac
import inspect
import logging
import math
import traceback
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from arcp.errors import ARCPError, InternalError, InvalidRequest, Unauthenticated
from arcp.units import parse_time

logger = logging.getLogger("arcp.runtime")

_MAX_NAME = 512
_BY_CALLABLE = "auth"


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


Auth = Callable[[str], Principal | Awaitable[Principal | None] | None]

LOCAL = Principal("local")


def deadline_of(principal: Principal) -> float | None:
    until = principal.expires_at
    return until.timestamp() if isinstance(until, datetime) else until


def require_current(principal: Principal, now: float) -> None:
    if principal.expires_at is not None and (deadline_of(principal) or 0) <= now:
        raise Unauthenticated("the token has expired; connect again with a new one")


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _sign(token_hash: bytes, resume_token: str) -> str:
    return hmac.digest(resume_token.encode(), token_hash, "sha256").hex()


class Authenticator:
    """Static tokens first, then the `auth` callable. With neither, everyone is `local`."""

    def __init__(self, tokens: Mapping[str, str | Principal] | None, auth: Auth | None) -> None:
        self.required = tokens is not None or auth is not None
        self._auth = auth
        self._tokens: list[tuple[bytes, Principal]] = []
        for token, owner in (tokens or {}).items():
            principal = owner if isinstance(owner, Principal) else Principal(owner)
            if not isinstance(token, str) or not token.strip():
                raise InvalidRequest(f"the token of {principal.name} is blank")
            self._tokens.append((digest(token), principal))

    async def identify(self, token: str | None) -> Principal:
        if not self.required:
            return LOCAL
        if token is None or not token.strip():
            raise Unauthenticated("this runtime needs a bearer token")
        # Equal-length digests, and no early exit, so that the time says nothing of any token.
        offered = digest(token)
        found = [owner for known, owner in self._tokens if hmac.compare_digest(known, offered)]
        principal = found[0] if found else await self._ask(token)
        if principal is None:
            raise Unauthenticated("the token is not valid")
        return principal

    def voucher(self, token: str | None, resume_token: str) -> str:
        """What a session stores of how its caller got in.

        It is keyed by the resume token, so the store alone does not help to guess a bearer token.
        """
        if token is None or not self.required:
            return ""
        offered = digest(token)
        static = any(known == offered for known, _ in self._tokens)
        return _sign(offered, resume_token) if static else _BY_CALLABLE

    def renew(
        self, stored: Principal, voucher: str, old_token: str, new_token: str
    ) -> tuple[Principal, str]:
        """The caller and the next voucher, for a resume that brings no bearer token."""
        is_open = not self.required and stored.name == LOCAL.name
        if is_open or (voucher == _BY_CALLABLE and self._auth is not None):
            return stored, voucher
        for known, owner in self._tokens:
            if owner.name == stored.name and hmac.compare_digest(_sign(known, old_token), voucher):
                return owner, _sign(known, new_token)
        raise Unauthenticated("the token that opened this session is no longer valid")

    async def _ask(self, token: str) -> Principal | None:
        try:
            answer = self._auth(token) if self._auth else None
            principal = await answer if inspect.isawaitable(answer) else answer
            if not isinstance(principal, Principal | None):
                raise TypeError(f"auth must return a Principal or None, not {type(principal)}")
        except ARCPError:
            raise
        except Exception:
            # An exception may quote the token, as a KeyError does.
            trace = traceback.format_exc().replace(token, "[token]")
            logger.error("the auth callable failed\n%s", trace)
            raise InternalError("the runtime could not check the token") from None
        return principal
