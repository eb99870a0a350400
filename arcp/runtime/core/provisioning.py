"""What an operator implements to give each job a credential of its own (§9.8)."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Protocol

from arcp.values import Credential


@dataclass(frozen=True, slots=True, kw_only=True)
class CredentialRequest:
    """The bounds to bake into a credential. `id` is what `revoke` will be called with."""

    id: str
    job_id: str
    principal: str
    agent: str
    lease: dict[str, list[str]]
    budget: dict[str, Decimal]
    expires_at: datetime | None


class Provisioner(Protocol):
    """What `Runtime(credentials=...)` takes: it issues each job's key and revokes it."""

    async def issue(self, request: CredentialRequest, /) -> Credential | None:
        """A new credential under `request.id`, or `None` if this job needs none."""

    async def revoke(self, id: str, /) -> None:
        """Raise to be called again. It must succeed for an id that is revoked or never issued."""
