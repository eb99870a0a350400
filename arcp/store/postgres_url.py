"""Reading a PostgreSQL URL into libpq's parameters. No error here quotes any of the URL."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, unquote_plus

ESCAPING = "write @ / ? # & % + in a password as %40 %2F %3F %23 %26 %25 %2B"

_SECRETS = ("password", "sslpassword")
_MAY_HOLD_AN_AT = (*_SECRETS, "user", "host", "dbname", "options", "application_name")
_PARAMETER = re.compile(r"\?[\w.]+=")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]*))(?::(\d*))?")


class BadUrl(Exception):
    """Its text names the cause and the remedy, and holds no secret."""


@dataclass(frozen=True, repr=False)
class Url:
    parameters: dict[str, str]  # `host` and `port` are lists with commas, as in libpq.
    after_password: list[str]  # These names may be the rest of a password with a `&` in it.
    is_doubtful: bool  # It has a stray `@`, so any part of it may be part of a password.
    ignored: list[str]  # These parameters contradict the part before the `?`.


def malformed(problem: str) -> BadUrl:
    return BadUrl(f"its URL is malformed: {problem}; {ESCAPING}")


def read(text: str) -> Url:
    scheme, _, rest = text.strip().partition("://")
    login, rest = _split_login(rest)
    place, _, query = rest.partition("?")
    place, fragment, _ = place.partition("#")
    hosts, _, database = place.partition("/")
    user, _, password = login.partition(":")
    names, ports = split_hosts(hosts)
    written = {"user": user, "password": password, "host": names, "port": ports, "dbname": database}
    parameters = {name: unquote(value) for name, value in written.items() if value}
    pairs = [] if fragment else _pairs(query)
    asked = dict(pairs)
    if "+" in scheme and (listed := [value for name, value in pairs if name == "host"]):
        asked["host"] = ",".join(listed)  # SQLAlchemy repeats it for each server.
    ignored = _contradictions(parameters, asked)
    parameters |= {name: value for name, value in asked.items() if name not in ignored}
    given = [name for name, _ in pairs]
    secret = next((index for index, name in enumerate(given) if name in _SECRETS), len(given))
    expected = sum(
        item.count("@") for item in query.split("&") if item.partition("=")[0] in _MAY_HOLD_AN_AT
    )
    return Url(parameters, given[secret + 1 :], rest.count("@") > expected, ignored)


def _contradictions(written: dict[str, str], asked: dict[str, str]) -> list[str]:
    """libpq would obey these, but asyncpg does not, so a store is where the written part says."""
    names = [name for name, value in written.items() if asked.get(name, value) != value]
    if "host" in names and written["host"] == "localhost" and asked["host"].startswith("/"):
        names.remove("host")  # Prisma needs some host before Cloud SQL's socket.
    if "host" in names and "port" in asked and "port" not in written:
        names.append("port")  # It is the other host's.
    return names


def _split_login(rest: str) -> tuple[str, str]:
    """As in libpq, a password may hold `?` and `#`. As in SQLAlchemy, it may hold `@`."""
    authority = _PARAMETER.split(rest.partition("/")[0])[0]
    login, at, _ = authority.rpartition("@")
    return login, rest[len(login + at) :]


def _pairs(query: str) -> list[tuple[str, str]]:
    pairs = []
    for item in filter(None, query.split("&")):
        name, equals, value = item.partition("=")
        if not equals:
            raise malformed("a parameter has no value")
        fragment = ""
        if name not in _SECRETS:
            value, fragment, _ = value.partition("#")
        if value:
            pairs.append((unquote(name), unquote_plus(value)))
        if fragment:
            break
    return pairs


def split_hosts(hosts: str) -> tuple[str, str]:
    """The names and the ports of `a:1,[::1]:2`, as two lists. That of the ports may be empty."""
    names, ports = [], []
    for host in hosts.split(","):
        if host.startswith("/") or re.fullmatch(r"[\da-fA-F]*:[\da-fA-F]*:[\w:.%]*", host):
            name, port = host, ""  # It is a socket's directory, or an IPv6 address.
        elif found := _HOST.fullmatch(host):
            name, port = found[1] or found[2], found[3] or ""
        else:
            raise malformed("a port is not a number")
        names.append(name)
        ports.append(port)
    return ",".join(names), ",".join(ports) if any(ports) else ""
