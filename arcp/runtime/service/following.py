"""Reading a job's log as it grows, for a caller that has no session."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

from arcp.errors import JobNotFound
from arcp.futures import resolve
from arcp.runtime.core.logs import Log, Logs
from arcp.runtime.rules import access, visibility
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory
from arcp.runtime.upkeep.remote_logs import RemoteLogs
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.wire import failures, records


class Tail:
    """A follower that always reads from the store. The job may run on any node."""

    def __init__(self, job: JobRow, log: Log, stored: Jobs, caller: Caller, after: int) -> None:
        self.job = job
        self.cursor = starting_cursor(job, after)
        self._log = log
        self._stored = stored
        self._sight = access.require_sight(caller, job)
        self._name = caller.principal.name
        self._waiter: asyncio.Future[None] | None = None

    def offer(self, *, first: bool) -> bool:
        return True  # It waits for the records to be committed.

    def fall_behind(self) -> None:
        if self._waiter is not None:
            resolve(self._waiter)

    @property
    def is_behind(self) -> bool:
        return self.cursor < self._log.length or self._log.deleted

    def change(self) -> asyncio.Future[None]:
        """Done at the next `fall_behind`."""
        self._waiter = asyncio.get_running_loop().create_future()
        self._log.wait(self)
        return self._waiter

    async def read(self) -> Sequence[bytes]:
        """Once it `is_behind`: the next records, as far as the caller may see them."""
        page = await self._stored.read(self.job.id, self.cursor)
        if self._log.deleted or not page:
            raise deleted_unread(self.job.id)
        self.cursor += len(page)
        return visibility.shown(page, self._sight, self._name)


class Following:
    """Unlike a session, such a reader does not keep a job past its ttl."""

    def __init__(
        self, *, directory: Directory, logs: Logs, remote: RemoteLogs, stored: Jobs
    ) -> None:
        self._directory = directory
        self._logs = logs
        self._remote = remote
        self._stored = stored

    @asynccontextmanager
    async def tail(self, caller: Caller, job_id: str, *, after: int = 0) -> AsyncIterator[Tail]:
        """The log after position `after`."""
        job = await self._directory.find_to_follow(caller, job_id)
        log = self._logs.open(job.id, job.log_length)
        tail = Tail(job, log, self._stored, caller, after)
        log.add(tail)
        log.note_stored()
        self._remote.refresh(log)
        try:
            yield tail
        finally:
            self._logs.unfollow(log, tail)


def starting_cursor(job: JobRow, after: int) -> int:
    """Every follower gets the job's end, wherever it asks to start."""
    return min(after, job.log_length - 1 if job.ended else job.log_length)


async def require_same_log(stored: Jobs, job: JobRow, after: int, ts: datetime | None) -> None:
    """The caller has had an event at `after`. A store that was rolled back may lack it."""
    same = starting_cursor(job, after) == after
    if same and ts is not None:
        found = await stored.read(job.id, after - 1)
        if not found:
            raise deleted_unread(job.id)
        same = records.read_event(found[0]).ts == ts
    if not same:
        raise failures.events_lost(job.id)


def deleted_unread(job_id: str) -> JobNotFound:
    return JobNotFound(
        f"job {job_id} was deleted before its events were delivered, "
        "or the store has lost them in a restore or a failover"
    )
