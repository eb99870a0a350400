"""Making one connection to PostgreSQL, and saying why that failed."""

import os
import ssl
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import asyncpg

from arcp import deadlines
from arcp.store.postgres_terms import Server, Terms, bracket
from arcp.store.postgres_url import ESCAPING

_NEVER = 10 * 86400.0
_TRY_THE_NEXT = (OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched)
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")
_REMEDIES: dict[type[BaseException], str] = {
    asyncpg.InvalidPasswordError: ESCAPING,
    asyncpg.InsufficientPrivilegeError: (
        "the role needs USAGE and CREATE on a schema, and must own the store's tables; "
        "add schema=NAME to the URL to use a schema of its own"
    ),
    asyncpg.InvalidSchemaNameError: "create the schema, and grant the role USAGE and CREATE on it",
    asyncpg.UndefinedObjectError: "a parameter that libpq lacks is taken for a server's setting",
    asyncpg.TargetServerAttributeNotMatched: "see target_session_attrs; a store needs the primary",
}


class Dialer:
    """It tries each server in turn, since asyncpg would spend all its time on a silent one."""

    def __init__(self, terms: Terms, servers: Sequence[Server], *, to_write: bool = True) -> None:
        self._timeout = terms.connect_timeout
        self._parameters = dict(terms.parameters)
        self._servers = list(servers)
        self._system_roots: ssl.SSLContext | None = None
        if self._parameters.get("target_session_attrs") == "prefer-standby":
            del self._parameters["target_session_attrs"]  # It allows a primary too.
        if to_write and len(servers) > 1:
            self._parameters.setdefault("target_session_attrs", "read-write")

    async def connect(self, **options: Any) -> Any:
        *others, last = self._servers
        for server in others:
            try:
                return await self._connect_to(server, options)
            except _TRY_THE_NEXT:
                continue
        return await self._connect_to(last, options)

    async def _connect_to(self, server: Server, options: dict[str, Any]) -> Any:
        query = urlencode(self._parameters | {"host": bracket(server[0]), "port": server[1]})
        try:
            async with deadlines.timeout(self._timeout):  # asyncpg's would count a blocked loop.
                return await asyncpg.connect(
                    f"postgresql://?{query}", ssl=self._tls(), timeout=_NEVER, **options
                )
        except BaseException:
            # It goes to the back also for a caller that gives up first, as a heartbeat does.
            self._servers.sort(key=lambda other: other == server)
            raise

    def _tls(self) -> ssl.SSLContext | None:
        """asyncpg makes the context itself, but cannot load the system's roots into it."""
        given = self._parameters
        if given.get("sslrootcert") != "system":
            return None
        if self._system_roots is None:  # They are slow to load.
            self._system_roots = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._system_roots.load_default_certs()
        context = self._system_roots
        context.set_alpn_protocols(["postgresql"])
        context.minimum_version = _tls_version(given.get("ssl_min_protocol_version", "TLSv1.2"))
        if highest := given.get("ssl_max_protocol_version"):
            context.maximum_version = _tls_version(highest)
        if revoked := given.get("sslcrl") or _own_file("root.crl"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
        if certificate := given.get("sslcert") or _own_file("postgresql.crt"):
            key = given.get("sslkey") or _own_file("postgresql.key")
            context.load_cert_chain(certificate, key, lambda: given.get("sslpassword", ""))
        return context


def _tls_version(name: str) -> ssl.TLSVersion:
    try:
        return ssl.TLSVersion[name.replace(".", "_")]
    except KeyError:
        raise asyncpg.ClientConfigurationError(f"No such TLS version: {name}") from None


def _own_file(name: str) -> str | None:
    path = os.path.expanduser(f"~/.postgresql/{name}")
    return path if os.path.isfile(path) else None


def explain(error: BaseException, terms: Terms) -> str:
    """The cause and the remedy, with no secret."""
    if terms.is_doubtful:
        return (
            f"{type(error).__name__}, whose text is left out as it may quote a password; {ESCAPING}"
        )
    problem = str(error).partition("\n")[0] or "no answer"
    remedy = _remedy(error, terms)
    return f"{problem}; {remedy}" if remedy else problem


def _remedy(error: BaseException, terms: Terms) -> str | None:
    given = terms.parameters
    if isinstance(error, ssl.SSLCertVerificationError):
        demand = terms.verifies_for or f"sslmode={given.get('sslmode')}"
        return (
            f"for {demand} the server's certificate is verified, so use a host name that it has, "
            "and name its authority with sslrootcert=FILE"
        )
    if "root certificate file" in str(error):
        return "add sslrootcert=FILE, or sslrootcert=system for a public authority"
    if "unsupported startup parameter" in str(error):
        return "a pooler does not pass it on, so set it with ALTER ROLE … SET"
    if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
        for name in _FILES:
            path = given.get(name, "system")
            if path != "system" and not (os.path.isfile(path) and os.access(path, os.R_OK)):
                return f"the file of {name} cannot be read"
    if isinstance(error, ssl.SSLError) and (named := [name for name in _FILES if name in given]):
        return f"check {', '.join(named)}, which name PEM files, and any sslpassword"
    return _REMEDIES.get(type(error))
