"""The sessions that are connected to this node."""

from collections import Counter
from typing import TYPE_CHECKING

from arcp.errors import InvalidRequest

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection


class Roster:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._by_id: dict[str, Connection] = {}
        self._counts: Counter[str] = Counter()
        self.get = self._by_id.get

    def __len__(self) -> int:
        return len(self._by_id)

    def require_room(self, principal: str) -> None:
        if self._counts[principal] >= self._limit:
            raise InvalidRequest(
                f"{principal} has reached the sessions limit of {self._limit}", retryable=True
            )

    def add(self, connection: "Connection") -> None:
        self._by_id[connection.delivery.session_id] = connection
        if connection.parent is None:
            self._counts[connection.principal.name] += 1

    def remove(self, connection: "Connection") -> None:
        del self._by_id[connection.delivery.session_id]
        if connection.parent is None:
            name = connection.principal.name
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name]
