"""Whoever asks something of the service."""

from dataclasses import dataclass

from arcp.errors import InvalidRequest
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.policy import Permissions
from arcp.store.rows import JobRow
from arcp.wire import features as known


@dataclass(frozen=True, slots=True, kw_only=True)
class Caller:
    """A caller with no session needs only a principal and its permissions."""

    principal: Principal
    permissions: Permissions
    # A job that submits its children gives its row. Each attempt has a row of its own, so a late
    # submit of a lost attempt cannot spend the budget of the next one.
    parent: JobRow | None = None
    session_id: str | None = None
    features: frozenset[str] = frozenset(known.ALL)
    inline_limit: int | None = None  # It cannot take a streamed result, or a larger inline one.

    @property
    def name(self) -> str | None:
        """Whom its answers and cancels come from. A job cannot approve in its owner's name."""
        return self.principal.name if self.parent is None else None

    def require(self, feature: str, what: str) -> None:
        if feature not in self.features:
            raise InvalidRequest(f"{what} needs the feature {feature}, which was not negotiated")
