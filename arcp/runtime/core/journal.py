"""Group commit, which is why nothing that was acknowledged is lost.

What a node's jobs and sessions write goes into one transaction, and nobody hears of it before that
has committed. Each round of the journal takes these steps, in this order:

1. The participants write to the batch, stage by stage: new jobs, then the rows and records of
   jobs, then the readers, which give those records their `event_seq`.
2. The batch commits, whole or not at all. After a failure, the replies that wait are told of it,
   and a refused submit takes its job out. The batch is then tried again under the same number,
   so it cannot land twice. If some write can never succeed, the `Mender` takes it out and fails
   its owner, and nobody else is told.
3. On a shared store, another node may have taken a new job's key or resumed a session. The commit
   leaves out those writes, which nobody was told of yet, and their participants hear so now.
4. The replies go out: acceptances, welcomes and acknowledgements.
5. The participants hear of the commit, stage by stage. Only now do readers send job frames.
6. The effects run, such as the start of an agent that was taken from the queue.

A node that the others have taken for dead cannot commit. `run` then raises, and nobody is told.

This relies on one call, `Store.commit`: it is atomic, synced to disk, and fenced by its number.
"""

import asyncio
import copy
import logging
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import ClassVar, Protocol

from arcp.futures import resolve
from arcp.runtime.core.pacing import COMMIT_SIZE, Floods, Pacing
from arcp.store import isolation
from arcp.store.batch import Batch
from arcp.store.database import InDoubt, StoreError, Unstorable
from arcp.store.nodes import Replaced
from arcp.store.store import NOTHING_LEFT_OUT, LeftOut, Store
from arcp.store.writes import Write

logger = logging.getLogger("arcp.runtime")

_FIRST_RETRY = 0.02
_LONGEST_RETRY = 1.0
_LONGEST_REST = 0.5
_NEVER_TOO_MUCH = 2 * 1024 * 1024  # A disk that cannot take this is simply full.

Reply = Callable[[StoreError | None], object]


class Stage(IntEnum):
    """The order of participants. Each may include one of a later stage in the same commit."""

    NEW_JOBS = 0
    JOBS = 1
    READERS = 2


class Participant:
    """Something that gathers changes, and writes them when a commit begins."""

    __slots__ = ()

    stage: ClassVar[Stage]

    def write_to(self, batch: Batch) -> None:
        raise NotImplementedError

    def left_out(self, left_out: LeftOut) -> None:
        """The commit has landed without some participants' writes, which may include these."""

    def committed(self) -> None:
        """What it wrote is in the store."""


@dataclass
class Mending:
    """A batch that the store has refused for good, and what has been done about that."""

    batch: Batch
    next_batch: Batch
    refused: dict[str, Unstorable] = field(default_factory=dict)
    unsendable: set[str] = field(default_factory=set)
    _replaced: set[Hashable] = field(default_factory=set)

    def first_time(self, what: Hashable) -> bool:
        """A write is replaced only once, since the store may refuse its replacement too."""
        first = what not in self._replaced
        self._replaced.add(what)
        return first


class Mender(Protocol):
    def settle(self, mending: Mending, culprits: list[isolation.Culprit]) -> None:
        """Take the culprits out of the batch, and fail their owners."""

    def cannot_write(self, participant: Participant, batch: Batch, error: Exception) -> bool:
        """Its `write_to` has raised. Returns whether it has now written after all."""


class Journal:
    """It commits jobs' rows and logs, and sessions' ledgers. It has one commit under way."""

    def __init__(self, store: Store, node_id: str) -> None:
        self.failure: StoreError | None = None  # This is set while the store refuses commits.
        self.commits = 0
        self.floods = Floods()
        self.store = store
        self._node_id = node_id
        self._loop = asyncio.get_running_loop()
        self._batch = Batch()
        self._stages: list[dict[Participant, None]] = [{} for _ in Stage]
        self._replies: list[Reply] = []
        self._effects: list[Callable[[], object]] = []
        self._refused: Mapping[str, Unstorable] = {}  # The commit that has just landed did so.
        self._pacing = Pacing()
        self._live_bytes = 0
        self._large_turn = asyncio.Lock()
        self._wanted = False
        self._stalled = False
        self._idle: asyncio.Future[None] | None = None

    def write(self, write: Write) -> None:
        self._batch.add(write)
        self._wake()

    def charge(self, principal: str, size: int) -> None:
        """Count `size` bytes of what was just written against the principal's storage."""
        self._batch.usage[principal] += size

    def include(self, participant: Participant) -> None:
        """Have `participant` write to the next commit."""
        self._stages[participant.stage][participant] = None
        if not self._wanted:
            self._wake()

    def exclude(self, participant: Participant) -> None:
        self._stages[participant.stage].pop(participant, None)

    def reply(self, reply: Reply) -> None:
        """Call `reply` once what is written so far commits, or at the store's first failure."""
        self._replies.append(reply)
        if not self._wanted:
            self._wake()

    def reply_about(self, id: str | None, reply: Reply) -> None:
        """Like `reply`, and it also hears if a write of that job or session can never succeed."""
        self.reply(lambda error: reply(error or self._refused.get(id or "")))

    def after(self, effect: Callable[[], object]) -> None:
        """Call `effect` once what is written so far commits, however many tries that takes."""
        self._effects.append(effect)
        self._wake()

    async def committed(self) -> None:
        done = self._loop.create_future()
        self.after(partial(resolve, done))
        await done

    async def pace(self, principal: str, size: int, ahead: int) -> None:
        """Hold back a job that has `size` bytes to commit, if that is over `ahead` or its share."""
        sharing = len(self._stages[Stage.JOBS]) + self._pacing.count
        if size > ahead or size * sharing > COMMIT_SIZE:
            self._wake()
            await self._pacing.hold(principal, size)

    async def make_room(self, principal: str, size: int) -> None:
        """Wait for a turn to write `size` bytes, if the next commit is crowded."""
        if self._pacing.count or isolation.size_of(self._batch) + size > COMMIT_SIZE:
            self._wake()
            await self._pacing.hold(principal, size)

    @asynccontextmanager
    async def turn_for(self, size: int) -> AsyncIterator[None]:
        """Write `size` bytes that cannot go in pieces. Large ones get commits that lie apart."""
        if size <= COMMIT_SIZE:
            yield
            return
        async with self._large_turn:
            began = self._loop.time()
            with suppress(StoreError):
                await self.confirm()
            # A small job takes several commits, and should meet only one that is large.
            await asyncio.sleep(min(self._loop.time() - began, _LONGEST_REST))
            yield

    async def confirm(self, about: str | None = None) -> None:
        """Like `committed`, but raises `StoreError` and does not wait for the store's return."""
        self.require_store()
        done: asyncio.Future[StoreError | None] = self._loop.create_future()
        self.reply_about(about, partial(resolve, done))
        if (error := await done) is not None:
            raise error

    def require_store(self) -> None:
        if self.failure is not None:
            raise copy.copy(self.failure)

    def require_storable(self, value: bytes) -> None:
        self.store.require_storable(value)

    def count_live_bytes(self, change: int) -> None:
        """Raises `Unstorable` if the live jobs have outgrown even a store that has no others."""
        self._live_bytes += change
        if change < 0 or self._live_bytes < _NEVER_TOO_MUCH:
            return
        if self._live_bytes > (capacity := self.store.database.capacity):
            raise Unstorable(
                f"the store cannot hold {self._live_bytes} bytes of live jobs, but at most "
                f"{capacity}; give it a larger disk"
            )

    def note_stall(self) -> None:
        """The loop was blocked, for which the database may have ended the commit under way."""
        self._stalled = self.store.shared

    def _wake(self) -> None:
        self._wanted = True
        if self._idle is not None:
            idle, self._idle = self._idle, None
            resolve(idle)

    async def run(self, mender: Mender) -> None:
        """Raises `Replaced` if the node may no longer write."""
        while True:
            if self._wanted:
                await asyncio.sleep(0)  # A store in memory never suspends, so others need a turn.
            else:
                self._idle = self._loop.create_future()
                await self._idle
                if not self.store.durable and len(self._stages[Stage.NEW_JOBS]) > 1:
                    # In memory their agents run next, and quick ones can share this commit.
                    await asyncio.sleep(0)
            await self._round(mender)

    async def _round(self, mender: Mender) -> None:
        batch, self._batch = self._batch, Batch()
        replies, self._replies = self._replies, []
        effects, self._effects = self._effects, []
        self.floods.commit_begins()
        if paced := self._pacing.count:
            self._pacing.commit_begins()
        participants: list[Participant] = []
        for waiting in self._stages:
            stage = [*waiting]
            waiting.clear()
            participants += stage
            for participant in stage:
                try:
                    participant.write_to(batch)
                except Exception as error:
                    if not mender.cannot_write(participant, batch, error):
                        raise
        # A participant may have asked for something that comes too late for this commit.
        self._wanted = any((*self._stages, self._replies, self._effects, self._batch.writes))
        left_out = await self._commit(batch, replies, mender) if batch else NOTHING_LEFT_OUT
        self._refused = left_out.refused
        if left_out is not NOTHING_LEFT_OUT:
            for participant in participants:
                participant.left_out(left_out)
        for reply in replies:
            reply(None)
        for participant in participants:
            participant.committed()
        for effect in effects:
            effect()
        if paced:
            self._pacing.committed()
            self._wanted |= self._pacing.count > 0

    async def _commit(self, batch: Batch, replies: list[Reply], mender: Mender) -> LeftOut:
        self.commits += 1
        delay = _FIRST_RETRY
        doubt: InDoubt | None = None  # Nobody has been told of it.
        mending: Mending | None = None
        while True:
            self._stalled = False
            try:
                try:
                    left_out = await self.store.commit(batch, self._node_id, self.commits)
                except Unstorable as error:
                    mending = mending or Mending(batch, self._batch)
                    await self._mend(mending, mender, error)
                    continue
            except Replaced:
                raise
            except StoreError as error:
                if self._stalled:  # The store is not to blame, so nobody is refused yet.
                    doubt = error if isinstance(error, InDoubt) else doubt
                    continue
                if self.failure is None:
                    logger.error("%s; refusing new work until it recovers", error)
                self.failure = error
                self._refuse(replies, doubt or error)
                doubt = None
                await asyncio.sleep(delay)
                delay = min(delay * 2, _LONGEST_RETRY)
            else:
                if self.failure is not None:
                    logger.warning("the store has recovered")
                    self.failure = None
                if mending is not None:
                    return left_out._replace(refused=mending.refused, unsendable=mending.unsendable)
                return left_out

    async def _mend(self, mending: Mending, mender: Mender, error: Unstorable) -> None:
        if not (culprits := await isolation.find_culprits(self.store.database, mending.batch)):
            raise StoreError(error.message) from error
        mender.settle(mending, culprits)

    def _refuse(self, replies: list[Reply], error: StoreError) -> None:
        """A refused submit takes its job out of the batch. What running jobs wrote stays."""
        waiting, self._replies = [*replies, *self._replies], []
        replies.clear()
        for reply in waiting:
            reply(copy.copy(error))
