"""The environment variables that a wrapped program sees."""

import base64
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from urllib.parse import unquote

from arcp import secrecy
from arcp.errors import InvalidRequest
from arcp.runtime.agents.programs import gateway_variables
from arcp.runtime.core.settings import Settings
from arcp.runtime.models.routes import Api, Route

logger = logging.getLogger("arcp.runtime")

_BASICS = {"PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "TEMP", "SYSTEMROOT"}
_SHORTEST_SECRET = 6  # A shorter value may equal another variable's by chance.
# A weak password is often the name of the user, the database or its host too.
_HOLDS_A_NAME = re.compile(r"(?i).*(USER|NAME|DB|DATABASE|HOST)")


class Environment:
    def __init__(
        self,
        settings: Callable[[], Settings],
        tool_servers: Iterable[object],
        given: Mapping[str, str | None],
        *,
        inherit: bool,
        routes: Iterable[Route] = (),
        sandboxed: bool = False,
    ) -> None:
        if not isinstance(given, Mapping):
            raise InvalidRequest(f"env maps names to values; it is not a {type(given).__name__}")
        for name, value in given.items():
            if not isinstance(value, str | None):
                raise InvalidRequest(f"env[{name!r}] must be text, not {type(value).__name__}")
        self._settings = settings
        self._tool_servers = tool_servers
        self._routes = routes
        self._given = dict(given)
        self._inherit = inherit and not sandboxed
        self._sandboxed = sandboxed
        self._secrets: frozenset[str] = frozenset()
        self._model_keys: frozenset[str] = frozenset()
        self._overruled: set[str] = set()
        self._verdicts: dict[str, tuple[str, bool]] = {}  # With many tokens, judging is slow.

    def build(
        self, gateway: Mapping[Api, Mapping[str, str]] | None = None, /, **own: str
    ) -> dict[str, str]:
        """`gateway` has the base URL and the job's key for each API that the program may call."""
        self._model_keys = frozenset(filter(None, (route.secret for route in self._routes)))
        if self._inherit:
            secrets = _secrets(self._settings(), self._tool_servers) | self._model_keys
            if secrets != self._secrets:
                self._secrets, self._verdicts = secrets, {}
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in self._given and self._passes(name, value)
        }
        merged = {**inherited, **own, **self._given}
        for name, value in self._given.items():
            if value and _has_key(name, value, self._model_keys):
                self._overrule(name, "it holds the key of a route for models")
                merged[name] = None
        for api, access in (gateway or {}).items():
            for name, value in gateway_variables.for_api(api, **access).items():
                if self._given.get(name) is not None:
                    self._overrule(name, "its model calls go through the runtime")
                elif name in self._given:
                    continue
                merged[name] = value
        env = {name: value for name, value in merged.items() if value is not None}
        # A sandbox's proxy knows the way to the gateway.
        return env | gateway_variables.no_proxy(env) if gateway and not self._sandboxed else env

    def _overrule(self, name: str, reason: str) -> None:
        if name not in self._overruled:
            self._overruled.add(name)
            logger.warning("a program does not get its env[%r], since %s", name, reason)

    def _passes(self, name: str, value: str) -> bool:
        if name in _BASICS:
            return True
        if not self._inherit or name.upper().startswith("ARCP_"):
            return False
        if name not in self._verdicts or self._verdicts[name][0] != value:
            is_key = _has_key(name, value, self._model_keys)
            is_secret = is_key or _reveals(name, value, self._secrets)
            self._verdicts[name] = value, is_secret
            # Without its proxy a program fails in ways that do not point here.
            level = logging.WARNING if name.upper().endswith("_PROXY") else logging.INFO
            if is_key:
                logger.log(level, "%s holds the key of a route, so no program gets it", name)
            elif is_secret:
                logger.log(level, "%s holds a secret, so a program gets it only by env=", name)
        return not self._verdicts[name][1]


def _secrets(settings: Settings, tool_servers: Iterable[object]) -> frozenset[str]:
    """An app may read these from variables of any name."""
    store = "" if settings.store in (None, "memory") else str(settings.store)
    own = {store, *secrecy.in_url(store)}
    if store.startswith("postgres") and not secrecy.password_of(store):
        own.add(os.environ.get("PGPASSWORD", ""))
    if settings.secret_key:
        own.add(secrecy.as_text(settings.secret_key))
    own.update(secrecy.bare_token(token) for token in settings.tokens or ())
    for part in (settings.auth, settings.credentials, *tool_servers):
        own |= secrecy.held_by(part)
    return frozenset(filter(None, map(secrecy.trimmed, own)))


def _has_key(name: str, value: str, keys: frozenset[str]) -> bool:
    """A long key counts wherever it stands, even within a word."""
    if not keys:
        return False
    texts = {unquote(value), *_readings(value)}
    return _reveals(name, value, keys) or any(
        key in text for key in keys if len(key) >= secrecy.UNMISTAKABLE for text in texts
    )


def _reveals(name: str, value: str, secrets: frozenset[str]) -> bool:
    """Whether a variable is a secret, or has one among other text."""
    if not secrets.isdisjoint(secrecy.in_url(value) if "@" in value or "?" in value else ()):
        return True
    is_named_so = secrecy.names_a_secret(name)
    shortest = _SHORTEST_SECRET
    if is_named_so:
        shortest = 1
    elif _HOLDS_A_NAME.fullmatch(name):
        shortest = secrecy.UNMISTAKABLE
    if any(len(secret) >= shortest for secret in secrets & _readings(value)):
        return True
    return any(
        re.search(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", value)
        for secret in secrets
        # A word may be part of any text, and a URL the start of another.
        if secret in value
        and len(secret) >= max(shortest, _SHORTEST_SECRET)
        and "://" not in secret
        and (is_named_so or len(secret) >= secrecy.UNMISTAKABLE or not secret.isalpha())
    )


def _readings(value: str) -> set[str]:
    """What an app may have made of a variable's value."""
    text = secrecy.trimmed(value)
    readings = {text, secrecy.bare_token(text)}
    with suppress(ValueError):
        readings.add(secrecy.as_text(bytes.fromhex(text)))
    with suppress(ValueError):
        readings.add(secrecy.as_text(base64.urlsafe_b64decode(text + "==")))
    return {secrecy.trimmed(reading) for reading in readings}
