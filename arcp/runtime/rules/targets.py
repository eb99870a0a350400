"""Paths and URLs in the one form that leases are matched in (v1.0 §14)."""

import ipaddress
import os
import re
from urllib.parse import quote, unquote, urlsplit

from arcp.errors import InvalidRequest, PermissionDenied
from arcp.lease import Lease

FILES = ("fs.read", "fs.write")
NETWORK = "net.fetch"

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_SEPARATOR = re.compile(r"/|\\|%2F|%5C|;")


def canonical(namespace: str, target: str) -> str:
    if namespace in FILES:
        return real_path(target)
    return _url(target) if namespace == NETWORK else target


def shown(namespace: str, target: str) -> str:
    """For the log: even a URL that has no canonical form loses the parts that hold secrets."""
    if namespace != NETWORK:
        return target
    start, slashes, rest = re.split("[?#]", target, maxsplit=1)[0].partition("//")
    host, slash, path = (rest if slashes else start).partition("/")
    return (start + slashes if slashes else "") + host.rpartition("@")[2] + slash + path


def canonical_lease(lease: Lease) -> Lease:
    """`lease` with its patterns in the form that targets take."""
    result = dict(lease)
    for namespace in lease.keys() & FILES:
        result[namespace] = [path_pattern(pattern) for pattern in lease[namespace]]
    if NETWORK in lease:
        result[NETWORK] = [_url_pattern(pattern) for pattern in lease[NETWORK]]
    return result


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path).replace(os.sep, "/")
    except ValueError as error:
        raise InvalidRequest(f"{path!r} is not a path: {error}") from None


def path_pattern(pattern: str) -> str:
    """The pattern with the part before its first wildcard resolved like any path."""
    parts = pattern.replace(os.sep, "/").split("/")
    wild = next((i for i, part in enumerate(parts) if "*" in part), len(parts))
    rest = [part for part in parts[wild:] if part not in ("", ".")]
    if parts[0] == "~":
        raise InvalidRequest(f"the pattern {pattern!r} starts with ~; give the directory's path")
    if ".." in rest:
        raise InvalidRequest(f"the pattern {pattern!r} has .. after a wildcard")
    if parts[0] == "**":
        return "/".join(rest)
    root = real_path("/".join([*parts[:wild], ""]) or ".")
    if "*" in root:  # A link's target would otherwise be read as a wildcard.
        raise InvalidRequest(f"the pattern {pattern!r} leads to a path with * in its name")
    return "/".join([root.rstrip("/"), *rest]) if rest else root


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_private_channel(url: str) -> bool:
    """Whether nobody on a network can read or change what is exchanged with `url`."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    if parts.scheme == "http":
        return is_loopback(parts.hostname)
    return parts.scheme == "https" and bool(parts.hostname)


def has_dot_segments(path: str) -> bool:
    return any(unquote(part) in (".", "..") for part in path.split("/"))


def _url(url: str) -> str:
    """Without user info, query and fragment, which a lease does not constrain."""
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").rstrip("."), parts.port
        if not parts.scheme or not host or "\\" in parts.netloc:
            raise ValueError("it needs a scheme and a host")
        host = f"[{host}]" if ":" in host else host.encode("idna").decode()
        path = _url_path(parts.path)
    except ValueError as error:
        raise InvalidRequest(f"{shown(NETWORK, url)[:200]!r} is not a URL: {error}") from None
    # Servers disagree on what these separate, so no reading of them is safe.
    if ".." in _SEPARATOR.split(path):
        raise PermissionDenied(
            f"the URL {shown(NETWORK, url)[:200]!r} hides a .. behind an encoded separator"
        )
    suffix = "" if port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}{path}"


def _url_pattern(pattern: str) -> str:
    scheme, separator, rest = pattern.partition("://")
    if not separator:
        if pattern.startswith("**"):
            return pattern
        raise InvalidRequest(f"a net.fetch pattern is like https://host/**, not {pattern!r}")
    if "?" in rest or "#" in rest:
        raise InvalidRequest(f"a net.fetch pattern cannot constrain a query: {pattern!r}")
    scheme = scheme.lower()
    host, slash, path = rest.partition("/")
    host = host.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS.get(scheme)}")
    try:
        host = host if host.isascii() else host.encode("idna").decode()
    except UnicodeError:
        raise InvalidRequest(f"the host of {pattern!r} is not valid") from None
    return f"{scheme}://{host.rstrip('.')}{_url_path(path) if slash or host != '**' else ''}"


def _url_path(path: str) -> str:
    """RFC 3986 §6.2.2: escapes in one spelling, and dot segments applied."""
    parts = _ESCAPE.sub(_unescape, quote(path, safe="%/:@!$&'()*+,;=")).removeprefix("/").split("/")
    kept: list[str] = []
    for part in parts:
        if part == "..":
            del kept[-1:]
        elif part not in (".", ""):
            kept.append(part)
    return "/" + "/".join([*kept, ""] if parts[-1] in ("", ".", "..") else kept)


def _unescape(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return character if _UNRESERVED.fullmatch(character) else escape[0].upper()
