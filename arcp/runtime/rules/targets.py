"""Paths and URLs in the one form that leases are matched in (v1.0 §14)."""

import os
import re
from contextvars import ContextVar
from urllib.parse import quote, unquote, urlsplit

from arcp.errors import InvalidRequest, PermissionDenied
from arcp.hosts import ascii_host, is_loopback
from arcp.lease import Lease, Steps, finish

FILES = ("fs.read", "fs.write")
NETWORK = "net.fetch"

# The host sets it for a node, so that an agent's `os.chdir` moves no lease and no policy.
start_directory: ContextVar[str] = ContextVar("arcp.start_directory", default="")

# No file system, server or name service takes more than these.
_LONGEST_PATH = 4096
_DEEPEST_PATH = 256
_LONGEST_URL = 16 * 1024  # This is without its query.

_PORT = re.compile(r"[0-9*]*")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})?")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_SEPARATOR = re.compile(r"/|\\|%2F|%5C|;")


def canonical(namespace: str, target: str) -> str:
    if namespace in FILES:
        _check_path(target)
        return real_path(target)
    return _url(_before_query(target)) if namespace == NETWORK else target


def _check_path(path: str) -> None:
    """Resolving it takes a call to the file system for each segment."""
    if len(path) > _LONGEST_PATH or path.replace(os.sep, "/").count("/") > _DEEPEST_PATH:
        raise InvalidRequest(
            f"the path {path[:80]!r}... is over the fixed limit of {_LONGEST_PATH} characters "
            f"or {_DEEPEST_PATH} segments"
        )


def shown(namespace: str, target: str) -> str:
    """For the log: even a URL that has no canonical form loses the parts that hold secrets."""
    if namespace != NETWORK:
        return target
    start, slashes, rest = _before_query(target).partition("//")
    host, slash, path = (rest if slashes else start).partition("/")
    return (start + slashes if slashes else "") + host.rpartition("@")[2] + slash + path


def canonical_lease(lease: Lease) -> Lease:
    """`lease` with its patterns in the form that targets take."""
    return finish(canonical_steps(lease))


def canonical_steps(lease: Lease) -> Steps[Lease]:
    result = dict(lease)
    for namespace in lease.keys() & (*FILES, NETWORK):
        convert = _url_pattern if namespace == NETWORK else _leased_path
        result[namespace] = []
        for pattern in lease[namespace]:
            result[namespace].append(convert(pattern))
            yield cost_of(pattern)
    return result


def _leased_path(pattern: str) -> str:
    return path_pattern(pattern, start_directory.get())


def absolute(path: str) -> str:
    """As a lease's path is read, but with its links and its `..` left in place."""
    return path if os.path.isabs(path) else os.path.join(start_directory.get() or os.getcwd(), path)


def cost_of(pattern: str) -> int:
    """About how many of a glob's steps its canonical form takes."""
    return 16 + 16 * pattern.count("/") + len(pattern) * (1 if pattern.isascii() else 32)


def real_path(path: str) -> str:
    try:
        return os.path.realpath(path).replace(os.sep, "/")
    except ValueError as error:
        raise InvalidRequest(f"{path!r} is not a path: {error}") from None


def path_pattern(pattern: str, directory: str = "") -> str:
    """The pattern with the part before its first wildcard resolved like any path."""
    _check_path(pattern)
    parts = pattern.replace(os.sep, "/").split("/")
    wild = next((i for i, part in enumerate(parts) if "*" in part), len(parts))
    rest = [part for part in parts[wild:] if part not in ("", ".")]
    if parts[0] == "~":
        raise InvalidRequest(f"the pattern {pattern!r} starts with ~; give the directory's path")
    if ".." in rest:
        raise InvalidRequest(f"the pattern {pattern!r} has .. after a wildcard")
    if parts[0] == "**":
        return "/".join(rest)
    root = real_path(os.path.join(directory, "/".join([*parts[:wild], ""]) or "."))
    if "*" in root:  # A link's target would otherwise be read as a wildcard.
        raise InvalidRequest(f"the pattern {pattern!r} leads to a path with * in its name")
    return "/".join([root.rstrip("/"), *rest]) if rest else root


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


def _before_query(url: str) -> str:
    return url.partition("?")[0].partition("#")[0]


def _url(url: str) -> str:
    """Without user info, which a lease does not constrain any more than a query or a fragment."""
    try:
        if len(url) > _LONGEST_URL:
            raise ValueError(f"it is over the fixed limit of {_LONGEST_URL} characters")
        parts = urlsplit(url)
        host, port = (parts.hostname or "").rstrip("."), parts.port
        if not parts.scheme or not host or "\\" in parts.netloc:
            raise ValueError("it needs a scheme and a host")
        host = f"[{host}]" if ":" in host else ascii_host(host).rstrip(".")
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
        raise InvalidRequest(
            f"a net.fetch pattern is like https://host/**, not {shown(NETWORK, pattern)!r}"
        )
    if "?" in rest or "#" in rest:
        raise InvalidRequest(
            f"a net.fetch pattern cannot constrain a query: end it at {shown(NETWORK, pattern)!r}"
        )
    scheme = scheme.lower()
    authority, slash, path = rest.partition("/")
    host, port = _split_port(authority.rpartition("@")[2].lower())
    if port == f":{_DEFAULT_PORTS.get(scheme)}":
        port = ""
    try:
        host = (host if host.isascii() else ascii_host(host)).rstrip(".") + port
    except ValueError as error:
        raise InvalidRequest(
            f"the host of {shown(NETWORK, pattern)[:200]!r} is not valid: {error}"
        ) from None
    return f"{scheme}://{host}{_url_path(path) if slash or host != '**' else ''}"


def _split_port(authority: str) -> tuple[str, str]:
    """The port keeps its colon, and may have wildcards."""
    host, colon, port = authority.rpartition(":")
    return (host, colon + port) if colon and _PORT.fullmatch(port) else (authority, "")


def _url_path(path: str) -> str:
    """RFC 3986 §6.2.2: escapes in one spelling, and dot segments applied."""
    parts = quote(_ESCAPE.sub(_unescape, path), safe="%/:@!$&'()*+,;=").removeprefix("/").split("/")
    kept: list[str] = []
    for part in parts:
        if part == "..":
            del kept[-1:]
        elif part not in (".", ""):
            kept.append(part)
    return "/" + "/".join([*kept, ""] if parts[-1] in ("", ".", "..") else kept)


def _unescape(escape: re.Match[str]) -> str:
    if escape[1] is None:  # It would otherwise make a new escape with what is decoded after it.
        return "%25"
    character = chr(int(escape[1], 16))
    return character if _UNRESERVED.fullmatch(character) else escape[0].upper()
