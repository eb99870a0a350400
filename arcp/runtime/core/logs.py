"""The logs that this node writes or follows: how long each is, and its newest records."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from arcp.piecewise.heap import Crowd
from arcp.values import Credential

_FEW = 8  # This many followers of a log are told at once that they are behind.
_WOKEN_IN_A_TURN = 1024
_CROWD = 10_000  # This many followers make a full collection of garbage long.
_GROWTH_UNSEEN = 1000


class Follower(Protocol):
    """A reader of one log."""

    cursor: int  # It has taken the records up to this position.

    def offer(self, *, first: bool) -> bool:
        """The commit that is beginning holds `Log.committing`. False ends the offers."""

    def fall_behind(self) -> None:
        """The store may have records after its cursor, or the log is `deleted`.

        It hears no more of the log's growth until it calls `Log.wait`. One that has just
        left may still hear this.
        """


class Audience:
    """The followers of all of a node's logs, and their sessions."""

    def __init__(self) -> None:
        self._count = 0
        self._crowd: Crowd | None = None
        self._frozen_at = 0  # This was the count when the crowd was last frozen.
        self._behind: deque[Iterator[Follower]] = deque()

    def join(self, followers: int = 1) -> None:
        """A session counts as the number of `followers` that take as many objects."""
        self._count += followers
        if self._count > _CROWD and self._crowd is None:
            self._crowd, self._frozen_at = Crowd(), self._count
        elif self._crowd is not None and self._count > self._frozen_at + _GROWTH_UNSEEN:
            self._frozen_at = self._count
            self._crowd.grown()

    def leave(self, followers: int = 1) -> None:
        self._count -= followers
        if self._crowd is not None and self._count < _CROWD // 4:
            self._crowd.leave()
            self._crowd = None

    @contextmanager
    def joined(self, followers: int) -> Iterator[None]:
        self.join(followers)
        try:
            yield
        finally:
            self.leave(followers)
            if self._crowd is not None:  # A request's connection outlasts it, with new objects.
                self._crowd.changed()

    def wake(self, followers: Iterable[Follower]) -> None:
        """Tell them that they are behind, some in each turn of the loop."""
        self._behind.append(iter(followers))
        if len(self._behind) == 1:
            asyncio.get_running_loop().call_soon(self._wake_some)

    def _wake_some(self) -> None:
        for _ in range(_WOKEN_IN_A_TURN):
            if (follower := next(self._behind[0], None)) is not None:
                follower.fall_behind()
                continue
            self._behind.popleft()
            if not self._behind:
                return
        asyncio.get_running_loop().call_soon(self._wake_some)


class Log:
    """Positions count from 1. Memory holds only the records that the store does not have yet."""

    __slots__ = (
        "_audience",
        "_waiting",
        "committing",
        "committing_size",
        "deleted",
        "followers",
        "id",
        "length",
        "needs_completing",
        "owned",
        "secrets",
        "seen_in_store",
    )

    def __init__(self, id: str, audience: Audience) -> None:
        self.id = id
        self.length = 0  # Only committed records count.
        self.committing: Sequence[bytes] = ()
        self.committing_size = 0
        # The submitter gets more than is stored of some records, such as a new credential's value.
        self.needs_completing = False
        self.owned = False  # This node appends to it.
        # A submitter follows its job before that is stored, when its absence means nothing.
        self.seen_in_store = False
        self.deleted = False
        self.followers = 0
        # A follower that is behind is not among the waiting, and so costs a commit nothing.
        self._waiting: dict[Follower, None] = {}
        self._audience = audience
        # The store erases a job's credentials at its finish, which its submitter may not have read.
        self.secrets: dict[str, list[Credential]] | None = None

    def note_stored(self) -> None:
        self.seen_in_store = True

    def add(self, follower: Follower) -> None:
        self.followers += 1
        self._waiting[follower] = None
        self._audience.join()

    def remove(self, follower: Follower) -> None:
        self.followers -= 1
        self._waiting.pop(follower, None)
        self._audience.leave()

    def wait(self, follower: Follower) -> None:
        """The follower has caught up."""
        self._waiting[follower] = None

    def begin_commit(self, records: list[bytes], size: int, needs_completing: bool) -> None:
        self.committing, self.committing_size = records, size
        self.needs_completing = needs_completing
        first = True
        for follower in self._waiting:
            if not follower.offer(first=first):
                break
            first = False

    def end_commit(self) -> int:
        """Returns how many records the commit has added."""
        count, self.committing = len(self.committing), ()
        self.grew(self.length + count)
        return count

    def grew(self, length: int) -> None:
        if length > self.length:
            self.length = length
            if self._waiting:
                self.wake()

    def wake(self) -> None:
        """Tell the waiting followers that are behind, or all of them if the log is deleted."""
        if len(self._waiting) > _FEW:
            waiting, self._waiting = self._waiting, {}
            self._audience.wake(waiting)
            return
        for follower in [*self._waiting]:
            if follower.cursor < self.length or self.deleted:
                del self._waiting[follower]
                follower.fall_behind()

    def keep_secrets(self, job_id: str, credentials: list[Credential]) -> None:
        if self.secrets is None:
            self.secrets = {}
        self.secrets[job_id] = credentials


class Logs:
    """Each log is open for as long as this node owns it or somebody here follows it."""

    def __init__(self) -> None:
        self._open: dict[str, Log] = {}
        self.audience = Audience()

    def open(self, id: str, length: int = 0) -> Log:
        """`length` is what a read of the store has shown."""
        log = self._open.get(id)
        if log is None:
            log = self._open[id] = Log(id, self.audience)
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
        log.remove(follower)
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
            log.wake()

    def stored_lengths(self, ids: list[str]) -> dict[str, int]:
        """For those of `ids` that the store is known to have had."""
        found = (self._open.get(id) for id in ids)
        return {log.id: log.length for log in found if log and (log.seen_in_store or log.length)}

    def written_elsewhere(self) -> list[str]:
        return [id for id, log in self._open.items() if not log.owned]
