"""What a node tells the others after a commit, so that they look at the store sooner.

A hint can be lost, so a poll stands behind each. Nodes of other releases read the same text.
"""

from typing import NamedTuple, cast

from arcp.runtime.core.agenda import Chore
from arcp.store.database import SharedDatabase
from arcp.store.store import Store

_NODES = "node"
_HOOKS = "hooks"


class LogGrew(NamedTuple):
    job_id: str
    length: int


class SessionResumed(NamedTuple):
    session_id: str
    epoch: int


class SignalReplied(NamedTuple):
    signal_id: str


class NodesChanged:
    """A node has joined or left."""


class HooksOwed:
    """A node has recorded calls of hooks that it does not have."""


Hint = Chore | LogGrew | SessionResumed | SignalReplied | NodesChanged | HooksOwed


def parse(text: str) -> Hint | None:
    """`None` for a hint that this release does not know."""
    name, _, number = text.partition(":")
    if name.startswith("job_"):
        return LogGrew(name, int(number))
    if name.startswith("sess_"):
        return SessionResumed(name, int(number))
    if name.startswith("sig_"):
        return SignalReplied(name)
    if name == _NODES:
        return NodesChanged()
    if name == _HOOKS:
        return HooksOwed()
    return next((chore for chore in Chore if chore == name), None)


class Hints:
    """Sends them, while there is another node to hear."""

    def __init__(self, store: Store) -> None:
        self._has_peers = False
        self._database = cast(SharedDatabase, store.database)

    def expect_peers(self, has_peers: bool) -> None:
        self._has_peers = has_peers

    def chore(self, chore: Chore) -> None:
        self._send(chore.value)

    def log_grew(self, job_id: str, length: int) -> None:
        if self._has_peers:
            self._database.hint(f"{job_id}:{length}")

    def session_resumed(self, session_id: str, epoch: int) -> None:
        self._send(f"{session_id}:{epoch}")

    def signal_replied(self, signal_id: str) -> None:
        self._send(signal_id)

    def nodes_changed(self) -> None:
        self._send(_NODES)

    def hooks_owed(self) -> None:
        self._send(_HOOKS)

    async def flush(self) -> None:
        if self._has_peers:
            await self._database.send_hints()

    def _send(self, text: str) -> None:
        if self._has_peers:
            self._database.hint(text)
