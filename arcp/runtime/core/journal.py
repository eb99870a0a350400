"""Group commit: all that is ready goes into one transaction, and only then is anyone told."""

import asyncio
import copy
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Protocol

from arcp.futures import resolve
from arcp.store.batch import Batch, NewJob, Write
from arcp.store.database import InDoubt, Row, StoreError
from arcp.store.nodes import Replaced
from arcp.store.store import NOTHING_LEFT_OUT, Committed, Store

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job
    from arcp.runtime.sessions.delivery import Delivery

logger = logging.getLogger("arcp.runtime")

_FIRST_RETRY = 0.02
_LONGEST_RETRY = 1.0

Reply = Callable[[StoreError | None], object]


class Arrival(Protocol):
    """A job that is not in the store yet."""

    started: bool  # it has records already, so it cannot be withdrawn
    in_doubt: bool  # set before the replies: it may be stored, and so stays in the commit
    beaten: bool  # set before the replies: another node took its key first

    def first_row(self) -> NewJob: ...


class Journal:
    def __init__(self, store: Store, node_id: str) -> None:
        self.batch = Batch()
        self.failure: StoreError | None = None  # set while the store refuses commits
        self.commits = 0
        self._store = store
        self._node_id = node_id
        self._loop = asyncio.get_running_loop()
        self._arrivals: list[Arrival] = []
        self._jobs: dict[Job, None] = {}
        self._deliveries: dict[Delivery, None] = {}
        self._replies: list[Reply] = []
        self._effects: list[Callable[[], object]] = []
        self._wanted = False
        self._idle: asyncio.Future[None] | None = None

    def write(self, write: Write, row: Row) -> None:
        self.batch.writes[write].append(row)
        self._wake()

    def admit(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)
        self._wake()

    def include_job(self, job: "Job") -> None:
        self._jobs[job] = None
        self._wake()

    def include_delivery(self, delivery: "Delivery") -> None:
        self._deliveries[delivery] = None
        self._wake()

    def reply(self, reply: Reply) -> None:
        """Call `reply` once what is written so far commits, or at the store's first failure.

        Replies run in order, and before the job frames of the same commit go out.
        """
        self._replies.append(reply)
        self._wake()

    def after(self, effect: Callable[[], object]) -> None:
        """Call `effect` once what is written so far commits, however many tries that takes."""
        self._effects.append(effect)
        self._wake()

    async def committed(self) -> None:
        done = self._loop.create_future()
        self.after(partial(resolve, done))
        await done

    async def confirm(self) -> None:
        """Like `committed`, but raises `StoreError` and does not wait for the store's return."""
        self.require_store()
        done: asyncio.Future[StoreError | None] = self._loop.create_future()
        self.reply(partial(resolve, done))
        if (error := await done) is not None:
            raise error

    def require_store(self) -> None:
        if self.failure is not None:
            raise copy.copy(self.failure)

    def _wake(self) -> None:
        self._wanted = True
        if self._idle is not None:
            idle, self._idle = self._idle, None
            resolve(idle)

    async def run(self) -> None:
        """Raises `Replaced` if the node may no longer write."""
        while True:
            if self._wanted:
                await asyncio.sleep(0)  # a store in memory never suspends
            else:
                self._idle = self._loop.create_future()
                await self._idle
                if len(self._arrivals) > 1 and self._arrivals[-1].started:
                    await asyncio.sleep(0)  # its agent is next to run, and may well finish
            await self._round()

    async def _round(self) -> None:
        batch, self.batch = self.batch, Batch()
        arrivals, self._arrivals = self._arrivals, []
        jobs, self._jobs = self._jobs, {}
        replies, self._replies = self._replies, []
        effects, self._effects = self._effects, []
        batch.new_jobs = [arrival.first_row() for arrival in arrivals]
        for job in jobs:
            job.seal(batch)
        deliveries, self._deliveries = self._deliveries, {}
        self._wanted = False
        for delivery in deliveries:
            delivery.seal(batch)
        left_out = await self._commit(batch, arrivals, replies) if batch else NOTHING_LEFT_OUT
        if left_out.fenced_sessions:
            for delivery in deliveries:
                if delivery.session_id in left_out.fenced_sessions:
                    delivery.fenced()
        if left_out.beaten_jobs:
            for arrival, row in zip(arrivals, batch.new_jobs, strict=True):
                arrival.beaten = row.id in left_out.beaten_jobs
        for reply in replies:
            reply(None)
        for job in jobs:
            job.committed()
        for delivery in deliveries:
            delivery.committed()
        for effect in effects:
            effect()

    async def _commit(
        self, batch: Batch, arrivals: list[Arrival], replies: list[Reply]
    ) -> Committed:
        self.commits += 1
        delay = _FIRST_RETRY
        while True:
            try:
                left_out = await self._store.commit(batch, self._node_id, self.commits)
            except Replaced:
                raise
            except StoreError as error:
                if self.failure is None:
                    logger.error("%s; refusing new work until it recovers", error)
                self.failure = error
                self._refuse(batch, arrivals, replies, error)
                await asyncio.sleep(delay)
                delay = min(delay * 2, _LONGEST_RETRY)
            else:
                if self.failure is not None:
                    logger.warning("the store has recovered")
                    self.failure = None
                return left_out

    def _refuse(
        self, batch: Batch, arrivals: list[Arrival], replies: list[Reply], error: StoreError
    ) -> None:
        """Withdraw the work that is not acknowledged yet. What running jobs wrote stays."""
        for arrival in arrivals:
            arrival.in_doubt |= isinstance(error, InDoubt)
        pairs = zip(arrivals, batch.new_jobs, strict=True)
        kept = [(arrival, row) for arrival, row in pairs if arrival.started or arrival.in_doubt]
        arrivals[:] = [arrival for arrival, _ in kept]
        batch.new_jobs = [row for _, row in kept]
        self._arrivals = [arrival for arrival in self._arrivals if arrival.started]
        waiting, self._replies = [*replies, *self._replies], []
        replies.clear()
        for reply in waiting:
            reply(copy.copy(error))
