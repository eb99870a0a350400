"""JSON Web Tokens as identities: `Runtime(auth=JWTAuth(...))`."""

import asyncio
import logging
import math
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from ssl import SSLContext
from time import monotonic, time
from typing import Any
from urllib.parse import urlsplit

from arcp import secrecy
from arcp.errors import InternalError, InvalidRequest, Unauthenticated
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.targets import is_private_channel
from arcp.units import Duration, seconds

try:
    import jwt

    from arcp.jwt import fetching, given
    from arcp.jwt.keys import PUBLIC_ALGORITHMS, Key, candidates, read_set
except ImportError:
    raise InvalidRequest("JWTAuth needs PyJWT: install arcp with its `jwt` extra") from None

__all__ = ["JWTAuth"]

logger = logging.getLogger("arcp.runtime")

_COOLDOWN = 10.0  # so that made-up key ids cannot flood the issuer
_CLOCK_SKEW = 30.0  # An issuer whose clock is this far ahead still makes usable tokens.
_EXPIRED = "the token has expired; connect again with a new one"


class JWTAuth:
    """Verifies tokens with `key`, or with the key set at `jwks_url`.

    `key` is a public key or a certificate (PEM, DER, base64 or OpenSSH), a JWK or a key set as
    JSON, or else a shared secret. A URL or a file's path is refused.

    The key decides the algorithms, never the token; `algorithms` narrows them. The principal is
    named by `principal_claim`, and has all the claims. `require` names claims that must be there.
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
        self._keys: list[Key] = []
        self._key_set: _KeySet | None = None
        usable: Sequence[str] = PUBLIC_ALGORITHMS
        if key is not None and jwks_url is None:
            self._keys = given.read(key)
            usable = list(dict.fromkeys(name for one in self._keys for name in one.algorithms))
            materials = [one.material for one in self._keys]
            self._secrets = secrecy.Secrets(one for one in materials if isinstance(one, bytes))
        elif key is None and jwks_url is not None:
            url = secrecy.trimmed(str(jwks_url))
            self._key_set = _KeySet(url, seconds(jwks_refresh, "jwks_refresh"), ssl)
            self._secrets = secrecy.Secrets(fetching.secrets(url))
        else:
            raise InvalidRequest("JWTAuth takes either a key or a jwks_url")
        self._algorithms = _listed(usable if algorithms is None else algorithms)
        if not self._algorithms or not set(self._algorithms) <= set(usable):
            raise InvalidRequest(
                f"the JWT key can verify {', '.join(usable)}, not {self._algorithms}"
            )
        self._audience = _accepted(audience, "audience")
        self._issuer = _accepted(issuer, "issuer")
        self._claim = principal_claim
        self._required = [principal_claim, *_listed(require)]
        if not all(isinstance(name, str) and name for name in self._required):
            raise InvalidRequest("principal_claim and require take the names of claims, as 'sub'")
        self._leeway = seconds(leeway, "leeway", zero=True)

    async def __call__(self, token: str) -> Principal | None:
        """`None` for what is no JWT; raises `Unauthenticated`, with the cause, for a bad one."""
        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            return None
        if (algorithm := header.get("alg")) not in self._algorithms:
            raise Unauthenticated(f"the token is not signed with {' or '.join(self._algorithms)}")
        if "crit" in header:  # RFC 7515 §4.1.11, which old versions of PyJWT do not apply.
            raise Unauthenticated("the token is not valid: it has a critical extension")
        id, key_set = header.get("kid"), self._key_set
        keys = self._keys if key_set is None else await key_set.current(id, algorithm)
        claims = self._verify(token, candidates(keys, id, algorithm), algorithm)
        # An issuer may replace a key and keep its id, or use no ids at all.
        if claims is None and key_set is not None and await key_set.changed_from(keys):
            keys = key_set.keys
            claims = self._verify(token, candidates(keys, id, algorithm), algorithm)
        if claims is not None:
            return self._principal(claims)
        if candidates(keys, id, algorithm):
            raise Unauthenticated("the token is not valid: its signature does not match the key")
        raise Unauthenticated("the token is signed with a key that its issuer does not publish")

    def _verify(self, token: str, keys: list[Key], algorithm: str) -> dict[str, Any] | None:
        """The claims, or `None` if none of `keys` signed the token."""
        try:
            for key in keys:
                with suppress(jwt.InvalidSignatureError):
                    return jwt.decode(
                        token,
                        key.material,
                        [algorithm],
                        {"require": self._required},
                        audience=self._audience,
                        issuer=self._issuer,
                        leeway=max(self._leeway, _CLOCK_SKEW),
                    )
        except jwt.ExpiredSignatureError:
            raise Unauthenticated(_EXPIRED) from None
        except jwt.ImmatureSignatureError as error:
            problem = f"{error}; check the clocks of its issuer and the runtime, or set leeway"
        except jwt.InvalidAudienceError:
            problem = "its aud claim names nothing that the runtime has as its JWT audience"
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            problem = str(error)
        else:
            return None
        raise Unauthenticated(f"the token is not valid: {problem}")

    def _principal(self, claims: dict[str, Any]) -> Principal:
        name = claims[self._claim]
        if not isinstance(name, str) or not name.strip():
            raise Unauthenticated(
                f"the token is not valid: its {self._claim} claim names the principal, so it must "
                "be printable text and not blank"
            )
        try:
            expiry = float(claims["exp"]) + self._leeway if "exp" in claims else None
            principal = Principal(name, claims, expiry)
        except (InvalidRequest, OverflowError) as error:
            raise Unauthenticated(f"the token is not valid: {error}") from None
        if expiry is not None and expiry <= time():  # The skew never lengthens a token's life.
            raise Unauthenticated(_EXPIRED)
        return principal


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)


def _accepted(names: str | Sequence[str] | None, what: str) -> list[str] | None:
    """An unset variable must neither turn a check off nor match a token's empty claim."""
    if names is None:
        return None
    if not (listed := [name for name in _listed(names) if isinstance(name, str) and name.strip()]):
        raise InvalidRequest(f"the JWT {what} is empty or not text; name one, or leave it out")
    return listed


class _KeySet:
    """An issuer's published keys. Callers share one fetch, and old keys outlast an outage."""

    def __init__(self, url: str, refresh: float, ssl: SSLContext | None) -> None:
        if not is_private_channel(url):
            raise InvalidRequest(
                f"jwks_url must be https, or http on loopback, not {secrecy.masked(url)!r}"
            )
        self.keys: list[Key] = []
        self._url = url
        self._ssl = ssl
        self._refresh = refresh
        self._entries: list[Any] | None = None
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: Future[None] = Future()
        self._fetching.set_result(None)

    async def current(self, id: str | None, algorithm: str) -> list[Key]:
        is_known = candidates(self.keys, id, algorithm)
        if not is_known or monotonic() - self._fetched_at > self._refresh:
            was_down = self._fetched_at < self._tried_at
            self._start_fetch()
            if not (is_known and was_down):  # An issuer that hangs must not slow every login.
                await self._wait()
        is_unsure = self._fetched_at < self._tried_at or not self._fetching.done()
        if is_unsure and not candidates(self.keys, id, algorithm):
            raise InternalError("the runtime could not fetch the keys that verify tokens")
        return self.keys

    async def changed_from(self, keys: list[Key]) -> bool:
        self._start_fetch()
        await self._wait()
        return self.keys is not keys

    def _start_fetch(self) -> None:
        rested = monotonic() - self._tried_at >= min(_COOLDOWN, self._refresh)
        if rested and self._fetching.done():
            fetch: Future[None] = Future()
            fetch.set_running_or_notify_cancel()  # so that no one waiter can cancel it
            # Not the loop's executor, which agents can fill and which a shutdown waits for.
            threading.Thread(
                target=self._fetch, args=[fetch], name="arcp-jwks", daemon=True
            ).start()
            self._fetching = fetch

    async def _wait(self) -> None:
        if not self._fetching.done():
            fetched = asyncio.wrap_future(self._fetching)
            try:
                await asyncio.wait([fetched], timeout=fetching.TIMEOUT)
            finally:
                fetched.cancel()

    def _fetch(self, fetch: Future[None]) -> None:
        host = urlsplit(self._url).hostname
        try:
            if (entries := fetching.entries(self._url, self._ssl)) != self._entries:
                self.keys, problems = read_set(entries)
                self._entries = entries
                if problems or not self.keys:
                    logger.log(
                        logging.INFO if self.keys else logging.ERROR,
                        "the JWKS from %s has %s",
                        host,
                        "; ".join([f"{len(self.keys)} usable keys", *problems[:5]]),
                    )
            self._fetched_at = self._tried_at = monotonic()
        except Exception as error:
            self._tried_at = monotonic()
            cause = error if isinstance(error, fetching.FetchFailed) else type(error).__name__
            logger.error("cannot fetch the JWKS from %s: %s", host, cause)
        finally:
            fetch.set_result(None)
