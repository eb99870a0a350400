"""Reading a job's log as it grows, for a caller that has no session."""

import asyncio
from collections.abc import AsyncGenerator
from datetime import datetime

from arcp.errors import JobNotFound
from arcp.runtime.core.logs import Logs
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules import access, visibility
from arcp.runtime.rules.caller import Caller
from arcp.runtime.service.directory import Directory
from arcp.runtime.upkeep.remote_logs import RemoteLogs
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.wire import failures, records


class _Reader:
    """A follower that always reads from the store."""

    def __init__(self, cursor: int) -> None:
        self.cursor = cursor
        self.behind = asyncio.Event()

    def offer(self, *, first: bool) -> bool:
        return True  # It waits for the records to be committed.

    def fall_behind(self) -> None:
        self.behind.set()


class Following:
    """Unlike a session, such a reader does not keep a job past its ttl."""

    def __init__(
        self, *, directory: Directory, logs: Logs, remote: RemoteLogs, stored: Jobs, tasks: Tasks
    ) -> None:
        self._directory = directory
        self._logs = logs
        self._remote = remote
        self._stored = stored
        self._tasks = tasks

    async def follow(
        self, caller: Caller, job_id: str, *, after: int = 0
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        """Each record after position `after` with its position, through the job's end.

        The job may run on any node. Close the generator to stop early.
        """
        job = await self._directory.find_to_follow(caller, job_id)
        sight = access.require_sight(caller, job)
        reader = _Reader(starting_cursor(job, after))
        log = self._logs.open(job.id, job.log_length)
        log.add(reader)
        log.note_stored()
        self._remote.refresh(log)
        try:
            while True:
                while reader.cursor >= log.length and not log.deleted:
                    reader.behind.clear()
                    log.wait(reader)
                    await self._tasks.for_caller(reader.behind.wait())
                page = await self._stored.read(job.id, reader.cursor)
                if log.deleted or not page:
                    raise deleted_unread(job.id)
                for record in visibility.shown(page, sight, caller.principal.name):
                    reader.cursor += 1
                    yield reader.cursor, record
                if page[-1][0] in records.TERMINAL:
                    return
                await asyncio.sleep(0)  # SQLite's reads do not suspend.
        finally:
            self._logs.unfollow(log, reader)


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
