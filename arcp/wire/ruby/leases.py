"""Ruby's lease, which lists `capabilities` such as "tool.call" and "tool.call:search".

A bare name stands for the whole namespace. Models and the budget are listed as specified.
"""

from typing import Any

from arcp import lease as leases
from arcp.lease import BUDGET, Lease
from arcp.wire.features import MODEL_USE
from arcp.wire.ruby.payloads import Fields, read

_WHOLE = "**"
_AS_SPECIFIED = (BUDGET, MODEL_USE)
_NOT_NAMESPACES = ("capabilities", "id", "issued_at", "expires_at")


def to_theirs(lease: Lease) -> dict[str, Any]:
    capabilities = [
        namespace if pattern == _WHOLE else f"{namespace}:{pattern}"
        for namespace, patterns in lease.items()
        if namespace not in _AS_SPECIFIED
        for pattern in patterns
    ]
    theirs = {**lease, "capabilities": capabilities}
    if BUDGET in lease:  # Ruby would take only the last amount of each currency.
        theirs[BUDGET] = leases.amounts(leases.parse_budget(lease[BUDGET]))
    return theirs


def to_ours(theirs: Fields, *, known_only: bool) -> Lease:
    """Ruby's programs make names up, such as "cost.spend". `known_only` leaves those out."""
    lease = {
        name: patterns
        for name in theirs
        if name not in _NOT_NAMESPACES and (patterns := read(theirs, name, list[str])) is not None
    }
    for capability in read(theirs, "capabilities", list[str]) or ():
        namespace, has_pattern, pattern = capability.partition(":")
        is_known = namespace in leases.NAMESPACES or namespace.startswith("x-")
        if namespace not in _AS_SPECIFIED and (is_known or not known_only):
            lease.setdefault(namespace, []).append(pattern if has_pattern else _WHOLE)
    return lease
