"""Which proxy a client goes through."""

import ipaddress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from websockets.uri import WebSocketURI

from arcp.errors import InvalidRequest
from arcp.hosts import ascii_host
from arcp.secrecy import masked

_SOCKS_PORTS = dict.fromkeys(("socks5h", "socks5", "socks4a", "socks4"), 1080)
_DEFAULT_PORTS = {"http": 80, "https": 443, **_SOCKS_PORTS}


@dataclass(frozen=True, slots=True)
class Proxy:
    scheme: str
    host: str
    port: int
    username: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @property
    def is_socks(self) -> bool:
        return self.scheme in _SOCKS_PORTS

    def __str__(self) -> str:
        return f"the proxy at {authority(self.host, self.port)}"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def choose(option: str | bool | None, uri: WebSocketURI) -> Proxy | None:
    """The proxy that `connect(proxy=option)` means for `uri`."""
    if option is True:
        found = from_environment(uri)
        return None if found is None else _parse(found[1], found[0])
    if option and not isinstance(option, str):
        raise InvalidRequest(f"proxy is a URL or True, not of the type {type(option).__name__}")
    return _parse(option, "the proxy") if option else None


def from_environment(uri: WebSocketURI) -> tuple[str, str] | None:
    """The name and value of the variable that applies to `uri`."""
    from urllib.request import getproxies  # It is slow to import, and seldom needed.

    proxies = getproxies()
    if any(_exempts(entry, uri) for entry in proxies.get("no", "").replace(",", " ").split()):
        return None
    # RFC 6455 §4.1 prefers the proxy for HTTPS even without TLS, since that one tunnels.
    for scheme in ("wss", "https", "all") if uri.secure else ("ws", "https", "http", "all"):
        if scheme in proxies:
            return f"{scheme.upper()}_PROXY", proxies[scheme]
    return None


def _exempts(entry: str, uri: WebSocketURI) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a host with its subdomains and perhaps a port."""
    name = entry.lower()
    if name.count(":") == 1 or name.startswith("["):  # A bare IPv6 address has no port.
        name = name.removesuffix(f":{uri.port}").strip("[]")
    try:
        return ipaddress.ip_address(uri.host) in ipaddress.ip_network(name, strict=False)
    except ValueError:
        domain = name.removeprefix("*.").strip(".")
        return name == "*" or f".{uri.host.rstrip('.')}".endswith(f".{domain}")


def _parse(url: str, what: str) -> Proxy:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        host, port = parts.hostname, parts.port
        # An at sign beyond the host means that a part of the password was taken for the host.
        whole = "@" not in parts.path + parts.query + parts.fragment
        if parts.scheme in _DEFAULT_PORTS and host and port != 0 and whole:
            return Proxy(
                parts.scheme,
                ascii_host(host),
                port or _DEFAULT_PORTS[parts.scheme],
                parts.username and unquote(parts.username),
                parts.password and unquote(parts.password),
            )
    except ValueError:
        pass  # Its text may quote the password.
    raise InvalidRequest(
        f"{what} is {masked(url)!r}, not a URL like http://proxy:3128. Its scheme is one of "
        f"{', '.join(_DEFAULT_PORTS)}, and a password in it is percent-encoded"
    )
