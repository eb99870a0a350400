"""The logs that this node writes or follows: how long each is, and its newest records."""

from typing import TYPE_CHECKING

from arcp.values import Credential

if TYPE_CHECKING:
    from arcp.runtime.sessions.delivery import Follow


class Log:
    """Positions count from 1. Memory holds only the records that the store does not have yet."""

    __slots__ = ("followers", "id", "length", "owned", "sealed", "secrets", "verbatim")

    def __init__(self, id: str) -> None:
        self.id = id
        self.length = 0  # committed
        self.sealed: list[bytes] = []  # the records after `length`, in the commit under way
        self.verbatim = True  # none of those needs completing for the job's submitter
        self.owned = False  # this node appends to it
        self.followers: list[Follow] = []
        # By job id, for the submitter's frames: the store erases its copy at that job's finish.
        self.secrets: dict[str, list[Credential]] | None = None

    def grew(self, length: int) -> None:
        if length > self.length:
            self.length = length
            for follow in self.followers:
                if follow.cursor < length:
                    follow.delivery.fall_behind(follow)

    def keep_secrets(self, job_id: str, credentials: list[Credential]) -> None:
        if self.secrets is None:
            self.secrets = {}
        self.secrets[job_id] = credentials


class Logs:
    def __init__(self) -> None:
        self._open: dict[str, Log] = {}

    def open(self, id: str, length: int = 0) -> Log:
        """`length` is what a read of the store has shown."""
        log = self._open.get(id)
        if log is None:
            log = self._open[id] = Log(id)
        if length and not log.owned:
            log.grew(length)
        return log

    def release(self, log: Log) -> None:
        if not log.owned and not log.followers:
            self._open.pop(log.id, None)

    def heard(self, id: str, length: int) -> None:
        """Another node has committed this much."""
        if id in self._open:
            self.open(id, length)

    def written_elsewhere(self) -> list[str]:
        return [id for id, log in self._open.items() if not log.owned]
