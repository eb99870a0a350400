"""The logs that this node writes or follows: how long each is, and its newest records."""

from typing import Protocol

from arcp.values import Credential


class Follower(Protocol):
    """A reader of one log."""

    cursor: int  # It has taken the records up to this position.

    def offer(self, size: int) -> None:
        """The commit that is beginning holds `size` bytes of this log, in `Log.committing`."""

    def fall_behind(self) -> None:
        """The store has records after its cursor, or the log is `deleted`."""


class Log:
    """Positions count from 1. Memory holds only the records that the store does not have yet."""

    __slots__ = (
        "committing",
        "deleted",
        "followers",
        "id",
        "length",
        "needs_completing",
        "owned",
        "secrets",
        "seen_in_store",
    )

    def __init__(self, id: str) -> None:
        self.id = id
        self.length = 0  # Only committed records count.
        self.committing: list[bytes] = []
        # The submitter gets more than is stored of some records, such as a new credential's value.
        self.needs_completing = False
        self.owned = False  # This node appends to it.
        # A submitter follows its job before that is stored, when its absence means nothing.
        self.seen_in_store = False
        self.deleted = False
        self.followers: list[Follower] = []
        # The store erases a job's credentials at its finish, which its submitter may not have read.
        self.secrets: dict[str, list[Credential]] | None = None

    def note_stored(self) -> None:
        self.seen_in_store = True

    def begin_commit(self, records: list[bytes], size: int, needs_completing: bool) -> None:
        self.committing, self.needs_completing = records, needs_completing
        for follower in self.followers:
            follower.offer(size)

    def end_commit(self) -> int:
        """Returns how many records the commit has added."""
        count, self.committing = len(self.committing), []
        self.grew(self.length + count)
        return count

    def grew(self, length: int) -> None:
        if length > self.length:
            self.length = length
            for follower in self.followers:
                if follower.cursor < length:
                    follower.fall_behind()

    def keep_secrets(self, job_id: str, credentials: list[Credential]) -> None:
        if self.secrets is None:
            self.secrets = {}
        self.secrets[job_id] = credentials


class Logs:
    """Each log is open for as long as this node owns it or somebody here follows it."""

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

    def own(self, id: str, length: int) -> Log:
        """`length` is exact, since it was read with the claim."""
        log = self.open(id, length)
        if log.length > length and not log.owned:  # Appending after that would leave a hole.
            self.deleted(id)
            log = self.open(id, length)
        log.owned = True
        return log

    def disown(self, log: Log) -> None:
        log.owned = False
        if not log.followers:
            self._open.pop(log.id, None)

    def unfollow(self, log: Log, follower: Follower) -> None:
        log.followers.remove(follower)
        if not (log.owned or log.followers or log.deleted):
            self._open.pop(log.id, None)

    def heard(self, id: str, length: int) -> None:
        """Another node has committed this much."""
        if id in self._open:
            self.open(id, length)

    def deleted(self, id: str) -> None:
        """The store had this job, and has it no more, or not as its followers know it."""
        if (log := self._open.get(id)) is not None and not log.owned:
            del self._open[id]  # A later follower starts from what the store has.
            log.deleted = True
            for follower in log.followers:
                follower.fall_behind()

    def stored_lengths(self, ids: list[str]) -> dict[str, int]:
        """For those of `ids` that the store is known to have had."""
        found = (self._open.get(id) for id in ids)
        return {log.id: log.length for log in found if log and (log.seen_in_store or log.length)}

    def written_elsewhere(self) -> list[str]:
        return [id for id, log in self._open.items() if not log.owned]
