"""Who a token belongs to, and what the policy lets them do. Both may call the operator's code."""

import asyncio
import hashlib
import hmac
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from arcp.errors import ARCPError, InternalError, InvalidRequest, PermissionDenied, Unauthenticated
from arcp.runtime.rules.identity import LOCAL, Principal
from arcp.runtime.rules.policy import Permissions, Policy, PolicySource
from arcp.secrecy import bare_token
from arcp.throttle import Throttle, Turnstile

logger = logging.getLogger("arcp.runtime")

T = TypeVar("T")

_BY_CALLABLE = "auth"
_FAILURES_LOGGED = 10  # Any stranger can cause one, so a minute has only this many.

Auth = Callable[[str], Principal | Awaitable[Principal | None] | None]


def digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _sign(token_hash: bytes, resume_token: str) -> str:
    return hmac.digest(resume_token.encode(), token_hash, "sha256").hex()


def _owners(tokens: Mapping[str, str | Principal]) -> dict[str, Principal]:
    """Each token counts as it is written, and bare, which is how our clients send it."""
    if not isinstance(tokens, Mapping):
        raise InvalidRequest('tokens maps each token to its principal, as {"secret": "alice"}')
    owners: dict[str, Principal] = {}
    for token, owner in tokens.items():
        principal = owner if isinstance(owner, Principal) else Principal(owner)
        if not isinstance(token, str) or not (bare := bare_token(token)):
            raise InvalidRequest(f"the token of {principal.name} is blank, or not text")
        for form in (token, bare):
            if (other := owners.setdefault(form, principal)) != principal:
                raise InvalidRequest(f"{other.name} and {principal.name} have the same token")
    return owners


class Authenticator:
    """Static tokens first, then the `auth` callable. With neither, everyone is `local`."""

    def __init__(self, tokens: Mapping[str, str | Principal] | None, auth: Auth | None) -> None:
        self.required = tokens is not None or auth is not None
        self._auth = auth
        self._turnstile = Turnstile()
        self._failures = Throttle(_FAILURES_LOGGED)
        self._tokens = [(digest(token), owner) for token, owner in _owners(tokens or {}).items()]
        if not (auth is None or callable(auth) or tokens):
            raise InvalidRequest(
                f"auth is a function or a JWTAuth, not {type(auth).__name__}; "
                'for fixed tokens, use tokens={"secret": "alice"}'
            )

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

    def receipt(self, token: str | None, resume_token: str) -> str:
        """What a session stores of how its caller got in.

        It is keyed by the resume token, so the store alone does not help to guess a bearer token.
        """
        if token is None or not self.required:
            return ""
        offered = digest(token)
        static = any(known == offered for known, _ in self._tokens)
        return _sign(offered, resume_token) if static else _BY_CALLABLE

    def renew(
        self, stored: Principal, receipt: str, old_token: str, new_token: str
    ) -> tuple[Principal, str]:
        """The caller and the next receipt, for a resume that brings no bearer token."""
        is_open = not self.required and stored.name == LOCAL.name
        if is_open or (receipt == _BY_CALLABLE and self._auth is not None):
            return stored, receipt
        for known, owner in self._tokens:
            if owner.name == stored.name and hmac.compare_digest(_sign(known, old_token), receipt):
                return owner, _sign(known, new_token)
        raise Unauthenticated("the token that opened this session is no longer valid")

    async def _ask(self, token: str) -> Principal | None:
        if self._auth is None:
            return None
        try:
            async with self._turnstile.passing():  # A plain function may block.
                answer = self._auth(token)
            principal = await answer if inspect.isawaitable(answer) else answer
            if inspect.iscoroutine(principal):
                principal.close()
                raise TypeError("auth returned a coroutine; it lacks an await")
            if not isinstance(principal, Principal | None):
                raise TypeError(f"auth must return a Principal or None, not {type(principal)}")
        except ARCPError:
            raise
        except Exception:
            if self._failures.allows():
                # An exception may quote the token, as a KeyError does.
                trace = traceback.format_exc()
                for form in (token, repr(token)[1:-1]):
                    trace = trace.replace(form, "[token]")
                logger.error("the auth callable failed\n%s", trace)
            raise InternalError("the runtime could not check the token") from None
        return principal


async def promptly(operators_code: Awaitable[T], timeout: float) -> T:
    try:
        async with asyncio.timeout(timeout):
            return await operators_code
    except TimeoutError:
        raise InternalError("checking the caller took too long") from None


async def permissions_of(source: PolicySource, principal: Principal, exposed: bool) -> Permissions:
    if not callable(source):
        return Permissions(source or Policy(), exposed=exposed)
    try:
        answer = source(principal)
        policy = await answer if inspect.isawaitable(answer) else answer
        if policy is None:
            raise PermissionDenied(f"no policy admits {principal.name}")
        return Permissions(policy, exposed=exposed)
    except ARCPError:
        raise
    except Exception:
        logger.exception("the policy callable failed for %s", principal.name)
        raise InternalError("the runtime could not find the caller's policy") from None
