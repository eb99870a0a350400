"""What the upkeep needs of the sessions on this node, which are in a higher layer."""

from collections.abc import Hashable
from typing import Protocol


class LocalSession(Protocol):
    @property
    def epoch(self) -> int:
        """How often it has been resumed."""

    def held_jobs(self) -> set[str]:
        """Those whose logs it still needs."""

    def standing(self) -> Hashable:
        """It costs next to nothing, and changes whenever `held_jobs` may have lost one."""

    def resumed_elsewhere(self) -> None: ...

    def send_away(self, reason: str) -> None:
        """Close a client's link with the code that asks it to resume."""


class LocalSessions(Protocol):
    def __len__(self) -> int: ...

    def get(self, session_id: str) -> LocalSession | None: ...

    def send_clients_away(self, reason: str) -> None:
        """Close their links with the code that asks them to resume."""
