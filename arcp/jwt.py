"""JSON Web Tokens as identities: `Runtime(auth=JWTAuth(...))`."""

import asyncio
import logging
import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from ssl import SSLContext
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

from arcp.errors import InternalError, InvalidRequest, Unauthenticated
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.targets import is_private_channel
from arcp.units import Duration, seconds

try:
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
except ImportError:
    raise InvalidRequest("JWTAuth needs PyJWT: install arcp with its `jwt` extra") from None

__all__ = ["JWTAuth"]

logger = logging.getLogger("arcp.runtime")

_SECRET_SIZES = {"HS256": 32, "HS384": 48, "HS512": 64}  # RFC 7518 §3.2
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"secp256r1": "ES256", "secp256k1": "ES256K", "secp384r1": "ES384", "secp521r1": "ES512"}
_PUBLIC = (*_RSA, *_CURVES.values(), "EdDSA")
_FETCH_TIMEOUT = 5.0
_COOLDOWN = 10.0  # so that made-up key ids cannot flood the issuer


class JWTAuth:
    """Verifies tokens with `key` (a shared secret or a PEM public key), or with a JWKS.

    The key decides the algorithms, never the token; `algorithms` narrows them. The principal is
    named by `principal_claim`, and has all the claims. `require` names claims that must be there.

    A `key` without PEM markers counts as a shared secret, so never pass a bare public key.
    """

    def __init__(
        self,
        key: str | bytes | None = None,
        *,
        jwks_url: str | None = None,
        algorithms: str | Sequence[str] | None = None,
        audience: str | Sequence[str] | None = None,
        issuer: str | Sequence[str] | None = None,
        principal_claim: str = "sub",
        require: str | Sequence[str] = (),
        leeway: Duration = 0,
        jwks_refresh: Duration = 300,
        ssl: SSLContext | None = None,
    ) -> None:
        if (key is None) == (jwks_url is None):
            raise InvalidRequest("JWTAuth takes either a key or a jwks_url")
        self._key_set: _KeySet | None = None
        usable: Sequence[str] = _PUBLIC
        if key is not None:
            self._key, usable = _load(key)
        elif jwks_url is not None:
            self._key_set = _KeySet(jwks_url, seconds(jwks_refresh, "jwks_refresh"), ssl)
        self._algorithms = _listed(usable if algorithms is None else algorithms)
        if not self._algorithms or not set(self._algorithms) <= set(usable):
            raise InvalidRequest(
                f"the JWT key can verify {', '.join(usable)}, not {self._algorithms}"
            )
        self._audience = None if audience is None else _listed(audience)
        self._issuer = None if issuer is None else _listed(issuer)
        self._claim = principal_claim
        self._required = [principal_claim, *_listed(require)]
        self._leeway = seconds(leeway, "leeway", zero=True)

    async def __call__(self, token: str) -> Principal | None:
        """`None` for what is no JWT; raises `Unauthenticated`, with the cause, for a bad one."""
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            return None
        if (algorithm := header.get("alg")) not in self._algorithms:
            raise Unauthenticated(f"the token is not signed with {' or '.join(self._algorithms)}")
        if self._key_set is None:
            key = self._key
        else:
            key = await self._key_set.find(header.get("kid"), algorithm)
        try:
            claims = jwt.decode(
                token,
                key,
                [algorithm],
                {"require": self._required},
                audience=self._audience,
                issuer=self._issuer,
                leeway=self._leeway,
            )
            expiry = float(claims["exp"]) + self._leeway if "exp" in claims else None
            return Principal(claims[self._claim], claims, expiry)
        except jwt.ExpiredSignatureError:
            raise Unauthenticated("the token has expired; connect again with a new one") from None
        except (jwt.PyJWTError, InvalidRequest, TypeError, ValueError, OverflowError) as error:
            raise Unauthenticated(f"the token is not valid: {error}") from None


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _load(key: str | bytes) -> tuple[Any, Sequence[str]]:
    """The key as PyJWT takes it, and the algorithms that it can verify."""
    data = key.encode() if isinstance(key, str) else key
    if not isinstance(data, bytes):
        raise InvalidRequest(f"a JWT key is text or bytes, not {type(key).__name__}")
    if b"-----BEGIN" not in data and not data.startswith((b"ssh-", b"ecdsa-")):
        usable = [name for name, size in _SECRET_SIZES.items() if len(data) >= size]
        if not usable:
            raise InvalidRequest(f"a JWT secret needs at least 32 bytes, not {len(data)}")
        return data, usable
    try:
        public = serialization.load_pem_public_key(data)
    except (ValueError, UnsupportedAlgorithm):
        public = None
    if not (usable := _algorithms_of(public)):
        raise InvalidRequest("the JWT key is not an RSA, EC or EdDSA public key in PEM form")
    return public, usable


def _algorithms_of(key: object) -> list[str]:
    if isinstance(key, rsa.RSAPublicKey):
        return list(_RSA)
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return [_CURVES[key.curve.name]]
    return ["EdDSA"] if isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey) else []


class _KeySet:
    """An issuer's published keys. Callers share one fetch, and old keys outlast an outage."""

    def __init__(self, url: str, refresh: float, ssl: SSLContext | None) -> None:
        if not is_private_channel(url):
            raise InvalidRequest(f"jwks_url must be https, or http on loopback, not {url!r}")
        self._client = jwt.PyJWKClient(
            url, cache_jwk_set=False, timeout=_FETCH_TIMEOUT, ssl_context=ssl
        )
        self._host = urlsplit(url).hostname
        self._refresh = refresh
        self._keys: dict[tuple[str | None, str], Any] = {}  # by key id and algorithm
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: Future[None] = Future()
        self._fetching.set_result(None)

    async def find(self, id: str | None, algorithm: str) -> Any:
        if (id, algorithm) not in self._keys or monotonic() - self._fetched_at > self._refresh:
            await self._update()
        if (key := self._keys.get((id, algorithm))) is not None:
            return key
        if self._fetched_at < self._tried_at or not self._fetching.done():
            raise InternalError("the runtime could not fetch the keys that verify tokens")
        raise Unauthenticated("the token is signed with a key that its issuer does not publish")

    async def _update(self) -> None:
        if self._fetching.done():
            if monotonic() - self._tried_at < min(_COOLDOWN, self._refresh):
                return
            self._fetching = Future()
            self._fetching.set_running_or_notify_cancel()  # so that no one waiter can cancel it
            # Not the loop's executor, which agents can fill and which a shutdown waits for.
            threading.Thread(target=self._fetch, name="arcp-jwks", daemon=True).start()
        fetched = asyncio.wrap_future(self._fetching)
        try:
            await asyncio.wait([fetched], timeout=_FETCH_TIMEOUT)
        finally:
            fetched.cancel()

    def _fetch(self) -> None:
        try:
            self._keys = _index(self._client.fetch_data()["keys"])
            self._fetched_at = self._tried_at = monotonic()
        except Exception as error:
            self._tried_at = monotonic()
            logger.error("cannot fetch the JWKS from %s: %r", self._host, error)
        finally:
            self._fetching.set_result(None)


def _index(published: list[dict[str, Any]]) -> dict[tuple[str | None, str], Any]:
    keys: dict[tuple[str | None, str], Any] = {}
    for entry in published:
        try:
            key = jwt.PyJWK(entry).key
        except jwt.PyJWTError:
            continue
        for algorithm in _algorithms_of(key) if entry.get("use", "sig") == "sig" else ():
            if entry.get("alg", algorithm) == algorithm:
                keys[entry.get("kid"), algorithm] = key
                keys.setdefault((None, algorithm), key)  # for a token that names no key
    return keys
