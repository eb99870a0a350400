"""What the parameters of a PostgreSQL URL ask for, in terms that asyncpg can keep.

asyncpg lacks many of libpq's parameters, and sends any that it does not know to the server as a
setting. So each is translated, left out because it changes nothing here, or refused by name.
"""

import configparser
import os
import random
from dataclasses import dataclass

from arcp.store import postgres_url
from arcp.store.postgres_url import BadUrl, malformed, split_hosts

Server = tuple[str, str]  # It is a host and a port. Either may be empty, for the default.

_CONNECT_TIMEOUT = 5.0
_NO_TIMEOUT = 86400.0

# asyncpg reads the other variables itself.
_VARIABLES = {
    "host": "PGHOST",
    "port": "PGPORT",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
    "sslcert": "PGSSLCERT",
    "sslkey": "PGSSLKEY",
    "sslcrl": "PGSSLCRL",
    "ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION",
    "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "application_name": "PGAPPNAME",
}
# These are set for other programs too. To read them could move or stop a store that works.
_UNREAD_VARIABLES = {
    "options": "PGOPTIONS",
    "service": "PGSERVICE",
    "hostaddr": "PGHOSTADDR",
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "requiressl": "PGREQUIRESSL",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
}
# A node has its own pool, its own timeouts and a heartbeat, and its text is always UTF-8.
_NEEDLESS = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "client_encoding", "sslcompression", "max_protocol_version"),
    *("connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),
    *("max_connection_lifetime", "max_idle_connection_lifetime"),
    *("prepared_statement_cache_size", "supa", "uselibpqcompat"),
}
_VERIFY = "use sslmode=verify-full, so that only the real server is spoken to"
# For each, the values that ask nothing of the driver, and what to do about any other.
_LACKING: dict[str, tuple[tuple[str, ...], str]] = {
    "gssencmode": (("disable", "prefer"), _VERIFY),
    "require_auth": ((), _VERIFY),
    "requirepeer": ((), "keep the socket in a directory that only the server can write"),
    "sslcertmode": (("allow",), "name a certificate with sslcert and sslkey, or none"),
    "sslidentity": ((), "give it as the PEM files sslcert and sslkey"),
    "sslcrldir": ((), "name one file with sslcrl"),
    "sslsni": (("1",), "leave it out"),
    "sslkeylogfile": ((), "leave it out"),
    "gssdelegation": (("0",), "leave it out"),
    "replication": (("0", "false", "off", "no"), "leave it out"),
    "min_protocol_version": (("3.0",), "leave it out"),
    **dict.fromkeys(
        ("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"),
        ((), "use a password or a client certificate"),
    ),
    **dict.fromkeys(("scram_client_key", "scram_server_key"), ((), "use a password")),
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_OTHER_SSL_MODES = {
    **dict.fromkeys(("true", "1", "no-verify"), "require"),
    **dict.fromkeys(("false", "0"), "disable"),
    **{mode.replace("-", "_"): mode for mode in _SSL_MODES},
}
_FOR_THE_DRIVER = {
    *_VARIABLES,
    *("user", "password", "passfile", "dbname", "options", "sslpassword", "sslnegotiation"),
    *("krbsrvname", "gsslib", "search_path"),
}


@dataclass(frozen=True, repr=False)
class Terms:
    servers: list[Server]
    listeners: list[Server]  # These are PostgreSQL itself, where `servers` are a pooler.
    parameters: dict[str, str]  # asyncpg takes these as they are, but for `sslrootcert=system`.
    connect_timeout: float  # It is for each server.
    is_pooled: bool
    verifies_for: str | None  # This parameter is why the server's certificate is checked.
    is_doubtful: bool  # Any part of it may be part of a password.
    warnings: list[str]

    @property
    def name(self) -> str:
        """It holds no secret."""
        if self.is_doubtful:
            return "on PostgreSQL"
        hosts = ",".join(":".join(filter(None, (bracket(h), p))) for h, p in self.servers)
        return "/".join(filter(None, (hosts or "localhost", self.parameters.get("dbname"))))


def bracket(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("/") else host


def read(text: str) -> Terms:
    """Raises `BadUrl`."""
    url = postgres_url.read(text)
    given = dict(url.parameters)
    _rename(given)
    given = _service(given.pop("service", None)) | given
    warnings = [
        f"the store does not read {variable}; put {name} in its URL"
        for name, variable in _UNREAD_VARIABLES.items()
        if os.environ.get(variable, "") not in ("", "disable", "prefer") and name not in given
    ]
    warnings += [
        f"the store ignores the parameter {name}, which contradicts its URL before the ?"
        for name in url.ignored
    ]
    if (address := given.pop("hostaddr", None)) and given.setdefault("host", address) != address:
        raise BadUrl("hostaddr cannot be used together with a host; give one of them")
    given = {name: os.environ[v] for name, v in _VARIABLES.items() if os.environ.get(v)} | given
    if fallback := given.pop("fallback_application_name", None):
        given.setdefault("application_name", fallback)
    _leave_out(given)
    servers = _servers(given.pop("host", ""), given.pop("port", ""))
    listeners = _servers(given.pop("listen"), "") if "listen" in given else []
    if _choice(given, "load_balance_hosts", "disable", "random") == "random":
        random.SystemRandom().shuffle(servers)
    verifies_for = _settle_tls(given, servers)
    if verifies_for == "channel_binding=require":
        warnings.append(
            "asyncpg cannot bind the channel, so for channel_binding=require the store verifies "
            "the server's certificate and name; put sslmode=verify-full&sslrootcert="
            f"{'system' if given['sslrootcert'] == 'system' else 'FILE'} in its place to say so"
        )
    is_pooled = _choice(given, "pgbouncer", "false", "true") == "true"
    # A pooler refuses a `search_path`, and Prisma names the default schema too.
    if (schema := given.pop("schema", None)) and not (is_pooled and schema == "public"):
        given["search_path"] = '"' + schema.replace('"', '""') + '"'
    timeout = _timeout(given.pop("connect_timeout", None))
    is_doubtful = url.is_doubtful or any(
        name in given and name not in _FOR_THE_DRIVER for name in url.after_password
    )
    return Terms(servers, listeners, given, timeout, is_pooled, verifies_for, is_doubtful, warnings)


def _rename(given: dict[str, str]) -> None:
    """Other drivers' spellings become libpq's."""
    if "database" in given:
        given.setdefault("dbname", given.pop("database"))
    if "ssl" in given:
        given.setdefault("sslmode", given.pop("ssl").lower())
    if _choice(given, "requiressl", "0", "1") == "1":
        given.setdefault("sslmode", "require")


def _service(name: str | None) -> dict[str, str]:
    if name is None:
        return {}
    services = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
    try:
        services.read(os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf"))
        return {key: value for key, value in services[name].items() if value}
    except (configparser.ParsingError, KeyError, UnicodeError):  # Its text may quote a password.
        raise BadUrl(
            "its service cannot be read from PGSERVICEFILE or ~/.pg_service.conf"
        ) from None


def _leave_out(given: dict[str, str]) -> None:
    for name in _NEEDLESS:
        given.pop(name, None)
    for name, (harmless, remedy) in _LACKING.items():
        if name in given and given.pop(name) not in harmless:
            raise BadUrl(f"asyncpg cannot do what {name} asks; {remedy}")


def _choice(given: dict[str, str], name: str, *choices: str) -> str:
    """Take the parameter out. The first choice is its default."""
    if (value := given.pop(name, choices[0])) not in choices:
        raise BadUrl(f"{name} must be one of {', '.join(choices)}")
    return value


def _servers(hosts: str, ports: str) -> list[Server]:
    hosts, own_ports = split_hosts(hosts)
    names, numbers = hosts.split(","), (own_ports or ports).split(",")
    if len(numbers) == 1:
        numbers *= len(names)
    if len(numbers) != len(names):
        raise BadUrl("it must have one port, or one for each host")
    if not all(port.isdecimal() and 0 < int(port[:6]) < 65536 for port in numbers if port):
        raise malformed("a port is not a number from 1 to 65535")
    if any(name.startswith("@") for name in names):
        raise BadUrl("host cannot be an abstract socket; name a socket's directory")
    return list(zip(names, numbers, strict=True))


def _timeout(text: str | None) -> float:
    try:
        seconds = _CONNECT_TIMEOUT if text is None else float(text)
    except ValueError:
        raise BadUrl("connect_timeout must be a number of seconds") from None
    return seconds if 0 < seconds < _NO_TIMEOUT else _NO_TIMEOUT


def _settle_tls(given: dict[str, str], servers: list[Server]) -> str | None:
    """Raise `sslmode` to what the other parameters need, and return the one that needs it."""
    mode = given.get("sslmode", "prefer")
    if (mode := _OTHER_SSL_MODES.get(mode, mode)) not in _SSL_MODES:
        raise BadUrl(f"sslmode must be one of {', '.join(_SSL_MODES)}")
    binds = _choice(given, "channel_binding", "prefer", "disable", "require") == "require"
    is_strict = _choice(given, "sslaccept", "accept_invalid_certs", "strict") == "strict"
    if "sslmode" in given:
        given["sslmode"] = mode
    if binds:
        # Like channel binding, a verified certificate keeps out a server in the middle.
        demand = "channel_binding=require"
        if mode == "disable" or any(not host or host.startswith("/") for host, _ in servers):
            raise BadUrl(f"{demand} needs TLS, so neither sslmode=disable nor a Unix socket")
    elif mode == "disable":
        given.pop("sslrootcert", None)
        return None
    elif is_strict:
        demand = "sslaccept=strict"
    elif given.get("sslrootcert") == "system":  # Anybody can get a certificate for some name.
        demand = "sslrootcert=system"
    else:
        return None
    given["sslmode"] = "verify-full"
    own_roots = os.path.expanduser("~/.postgresql/root.crt")
    given.setdefault("sslrootcert", own_roots if os.path.isfile(own_roots) else "system")
    return demand
