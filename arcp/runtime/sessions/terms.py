"""Who a client is, what it may do, and which features both sides have (§6.1, §6.2)."""

import math
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from arcp import typed
from arcp.clock import Clock
from arcp.errors import InvalidRequest
from arcp.runtime.core.authentication import permissions_of, promptly
from arcp.runtime.core.settings import Settings
from arcp.runtime.rules import identity
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.limits import bounds_of
from arcp.runtime.rules.policy import Permissions
from arcp.runtime.sessions.peer import Peer
from arcp.wire import features, profiles
from arcp.wire import messages as m

T = TypeVar("T")


class Terms(Struct, omit_defaults=True):
    """What a resume without a hello takes over. This is a stored format."""

    principal: str
    features: list[str]
    profile: str
    dialect: str
    max_frame_size: int
    claims: dict[str, Any] = {}
    expires_at: float | None = None
    receipt: str = field(default="", name="voucher")


class Agreement(NamedTuple):
    terms: Terms
    principal: Principal
    permissions: Permissions


def promised(seconds: float, agreed: frozenset[str]) -> float:
    """A duration as the welcome names it, and as the runtime then keeps it."""
    return seconds if seconds % 1 and features.DETAILS in agreed else math.ceil(seconds)


class Negotiator:
    """It asks the operator's `auth` and `policy`, and changes nothing in the runtime."""

    def __init__(self, settings: Settings, clock: Clock, *, durable: bool) -> None:
        # §14: a store in memory cannot promise a revocation after a crash.
        offers_keys = settings.credentials is not None and (durable or not settings.strict)
        self.features = [
            name for name in features.ALL if name != features.CREDENTIALS or offers_keys
        ]
        self._settings = settings
        self._clock = clock
        self._bounds = bounds_of(settings.limits)

    async def agree(
        self, peer: Peer, frame: m.Frame, hello: m.Hello, resume_token: str
    ) -> Agreement:
        offered, trusted = hello.capabilities or m.Capabilities(), peer.origin.trusted
        token = None
        if hello.auth is not None and hello.auth.scheme in ("bearer", "signed_jwt"):
            token = hello.auth.token
        authenticator = self._settings.authenticator
        principal = trusted or await self._promptly(authenticator.identify(token))
        if offered.encodings and "json" not in offered.encodings:
            raise InvalidRequest("this runtime has only the json encoding")
        wanted = set(offered.features or ())
        if peer.origin.internal:
            # A child's credential is not for its parent, whose log would not redact it.
            wanted.discard(features.CREDENTIALS)
        is_foreign_rfc1 = peer.codec.dialect == "rfc1" and features.POSITIONS not in wanted
        if is_foreign_rfc1 and self._settings.strict:
            wanted.discard(features.CONTROL)  # Its dialect implies it; the client never named it.
        terms = Terms(
            principal=principal.name,
            features=[feature for feature in self.features if feature in wanted],
            profile=profiles.of_client(frame.id, hello, frame.timestamp).name,
            dialect=peer.codec.dialect,
            max_frame_size=offered.max_frame_size or m.ASSUMED_FRAME_SIZE,
            expires_at=identity.deadline_of(principal),
            receipt="" if trusted else authenticator.receipt(token, resume_token),
        )
        # Claims that have no JSON form are lost, though only to a resume that brings no token.
        with suppress(InvalidRequest):
            terms.claims = msgspec.json.decode(typed.encode(dict(principal.claims), "claims"))
        return await self._admit(peer, terms, principal)

    async def renew(self, peer: Peer, terms: Terms, old_token: str, new_token: str) -> Agreement:
        """The stored terms under today's tokens and policy, for a resume that brings no hello."""
        principal = Principal(terms.principal, terms.claims, terms.expires_at)
        if peer.origin.trusted is None:
            principal, terms.receipt = self._settings.authenticator.renew(
                principal, terms.receipt, old_token, new_token
            )
        return await self._admit(peer, terms, principal)

    def on_link(self, peer: Peer, terms: Terms) -> tuple[str, ...]:
        """The features in force. The terms keep the rest, for a resume over a better link."""
        if peer.origin.no_secrets:
            return tuple(name for name in terms.features if name != features.CREDENTIALS)
        return tuple(terms.features)

    async def _admit(self, peer: Peer, terms: Terms, principal: Principal) -> Agreement:
        identity.require_current(principal, self._clock.now())
        # A child's authority comes from its parent's lease, which the policy has capped already.
        policy = None if peer.origin.internal else self._settings.policy
        permissions = await self._promptly(permissions_of(policy, principal, peer.origin.exposed))
        if peer.codec.dialect == "v1":
            peer.codec.profile = profiles.CLIENTS[terms.profile]
        peer.codec.bounds = self._bounds
        peer.codec.converses = features.CONVERSATION in terms.features
        return Agreement(terms, principal, permissions)

    def _promptly(self, operators_code: Awaitable[T]) -> Awaitable[T]:
        return promptly(operators_code, self._settings.limits.handshake_timeout)
