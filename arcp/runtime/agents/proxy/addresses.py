"""Which addresses the proxy may dial. It dials from the host, whose own networks are not public."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import NamedTuple, Self

from arcp import globs
from arcp import lease as leases
from arcp.errors import InvalidRequest
from arcp.hosts import is_loopback
from arcp.lease import Lease
from arcp.runtime.rules.targets import NETWORK

Address = IPv4Address | IPv6Address

_URL = re.compile(r"(\w+)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/.*)")
_PORT = re.compile(r":[0-9*]*\Z")
_ADDRESS_PATTERN = re.compile(r"[0-9][0-9.*]*|\[[0-9a-f:.*]+\]")

_NAT64 = IPv6Network("64:ff9b::/96")
# Versions of Python differ on what lies outside the first, and inside the second.
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")

_STEPS_A_CHECK, _STEPS_A_PATTERN = 50_000, 45


class Destination(NamedTuple):
    """A canonical URL in parts. One of `https` is a tunnel's, and stands for every path."""

    scheme: str
    host: str
    port_suffix: str
    path: str

    @classmethod
    def of(cls, url: str) -> Self:
        if (parts := _URL.fullmatch(url)) is None:
            raise InvalidRequest("a host is an address, or a name of letters, digits and . - _")
        return cls(*parts.groups(""))

    @property
    def authority(self) -> str:
        return self.host + self.port_suffix

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def port(self) -> int:
        return int(self.port_suffix[1:] or (443 if self.scheme == "https" else 80))

    @property
    def address(self) -> Address | None:
        try:
            return ip_address(self.host.strip("[]"))
        except ValueError:
            return None

    def at(self, address: Address) -> Self:
        """A host that is an address already keeps its spelling, by which a lease matches it."""
        if address == self.address:
            return self
        return self._replace(host=f"[{address}]" if address.version == 6 else str(address))

    def is_within(self, patterns: list[str]) -> bool:
        if self.scheme == "https":
            return globs.any_covers(patterns, f"{self.origin}/**", _effort(patterns))
        return leases.allows({NETWORK: patterns}, NETWORK, self.origin + self.path)

    def has_paths_within(self, patterns: list[str]) -> bool:
        effort = _effort(patterns)
        return any(globs.may_match_below(pattern, self.origin, effort) for pattern in patterns)


def _effort(patterns: list[str]) -> globs.Effort:
    return globs.Effort(_STEPS_A_CHECK + _STEPS_A_PATTERN * len(patterns))


def is_global(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not (address.is_multicast or address in _PROTOCOL_ASSIGNMENTS)
    if address in _NAT64:
        return is_global(IPv4Address(address.packed[-4:]))
    if (wrapped := address.ipv4_mapped or address.sixtofour) is not None:
        return is_global(wrapped)
    return address in _GLOBAL_UNICAST and address.is_global


def may_dial(patterns: list[str], destination: Destination, address: Address) -> bool:
    """Whether a `destination` that the lease allows may be reached at `address`."""
    if is_global(address):
        return True
    if destination.host == "localhost" and address.is_loopback:
        by_name = [pattern for pattern in patterns if _host_of(pattern) == "localhost"]
        if destination.is_within(by_name):
            return True
    by_address = [pattern for pattern in patterns if _ADDRESS_PATTERN.fullmatch(_host_of(pattern))]
    return destination.at(address).is_within(by_address)


def names_loopback(lease: Lease) -> bool:
    return any(_is_loopback_pattern(_host_of(pattern)) for pattern in lease.get(NETWORK, ()))


def _is_loopback_pattern(host: str) -> bool:
    if is_loopback(host.strip("[]")):
        return True
    return bool(_ADDRESS_PATTERN.fullmatch(host)) and (
        host.startswith("127.") or globs.matches(host, "127.0.0.1") or globs.matches(host, "[::1]")
    )


def _host_of(pattern: str) -> str:
    return _PORT.sub("", pattern.partition("://")[2].partition("/")[0])
