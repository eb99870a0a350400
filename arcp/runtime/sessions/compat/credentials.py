"""Credentials for a client that cannot read an acceptance which has any unusual one."""

from contextlib import suppress

from msgspec.structs import replace

from arcp.errors import InvalidRequest
from arcp.units import utc_text
from arcp.values import Credential


def readable(credentials: list[Credential]) -> list[Credential] | None:
    """§9.8.1 has a client ignore the schemes that it does not know, so those are left out."""
    return [_plain(one) for one in credentials if one.scheme == "bearer"] or None


def _plain(credential: Credential) -> Credential:
    constraints = credential.constraints
    if constraints is not None:
        constraints = {name: value for name, value in constraints.items() if value is not None}
        if not str(expiry := constraints.get("expires_at", "Z")).endswith("Z"):
            del constraints["expires_at"]
            with suppress(InvalidRequest):
                constraints["expires_at"] = utc_text(expiry, "expires_at")
    return replace(credential, profile=credential.profile or None, constraints=constraints)
