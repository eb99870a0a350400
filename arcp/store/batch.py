"""Everything that one group commit writes."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from arcp.store import rows
from arcp.store.database import Row, Sql
from arcp.store.rows import JobRow

_SEGMENT_SIZE = 128 * 1024


class Write(StrEnum):
    """A batch runs these in this order, each once, over all its rows."""

    UPDATE_JOB = (
        "UPDATE arcp_jobs SET status = ?, node = ?, due_at = ?, state = ?, finished_at = ?, "
        "retain_until = ?, sweep_at = ? WHERE id = ?"
    )
    APPEND = "INSERT INTO arcp_log VALUES (?, ?, ?)"
    MARK = "INSERT INTO arcp_marks VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    MEMO = "INSERT INTO arcp_memos VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    WATCH = "INSERT INTO arcp_watchers VALUES (?, ?) ON CONFLICT DO NOTHING"
    SIGNAL = "INSERT INTO arcp_signals VALUES (?, ?, ?, NULL)"
    REPLY = "UPDATE arcp_signals SET reply = ? WHERE job_id = ? AND id = ? AND reply IS NULL"
    PIN = "INSERT INTO arcp_pins VALUES (?, ?) ON CONFLICT DO NOTHING"
    UNPIN = "DELETE FROM arcp_pins WHERE job_id = ?"
    DATE_ARTIFACT = "UPDATE arcp_artifacts SET expires_at = ? WHERE id = ? AND expires_at IS NULL"
    DATE_ARTIFACTS = (
        "UPDATE arcp_artifacts SET expires_at = ? WHERE job_id = ? AND expires_at IS NULL"
    )
    RESERVE_CREDENTIAL = "INSERT INTO arcp_credentials VALUES (?, ?, NULL, ?, 0, NULL)"
    KEEP_CREDENTIAL = "UPDATE arcp_credentials SET sealed = ?, revoke_at = NULL WHERE id = ?"
    FORGET_CREDENTIAL = "DELETE FROM arcp_credentials WHERE id = ?"
    RETIRE_CREDENTIAL = "UPDATE arcp_credentials SET sealed = NULL, revoke_at = 0 WHERE id = ?"
    RETIRE_CREDENTIALS = (
        "UPDATE arcp_credentials SET sealed = NULL, revoke_at = 0 "
        "WHERE job_id = ? AND revoke_at IS NULL"
    )
    OPEN_SESSION = "INSERT INTO arcp_sessions VALUES (?, ?, 0, ?, NULL, ?)"
    EXTEND_LEDGER = "INSERT INTO arcp_ledger VALUES (?, ?, ?)"
    TRIM_LEDGER = "DELETE FROM arcp_ledger WHERE session_id = ? AND number < ?"
    DETACH_SESSION = "UPDATE arcp_sessions SET node = NULL, expires_at = ? WHERE id = ?"


_ORDER = {write: index for index, write in enumerate(Write)}
_INSERT_JOB = (
    "INSERT INTO arcp_jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
_CHARGE = (
    "INSERT INTO arcp_usage VALUES (?, ?, ?) ON CONFLICT (principal, shard) "
    "DO UPDATE SET bytes = arcp_usage.bytes + excluded.bytes"
)

Writes = list[tuple[Write, Row]]


class NewJob:
    """A job's first row, with the writes that stand or fall with it."""

    __slots__ = ("extra", "id", "key", "principal", "size", "values")

    def __init__(self, job: JobRow, extra: Writes, size: int) -> None:
        self.id = job.id
        self.principal = job.principal
        self.key = job.idempotency_key
        self.extra = extra
        self.size = size
        self.values = (
            job.id,
            job.principal,
            job.agent,
            job.idempotency_key,
            job.fingerprint,
            job.session_id,
            job.created_at,
            rows.encode(job.spec),
            *_changing(job),
        )


def _changing(job: JobRow) -> tuple[Any, ...]:
    state, until = rows.encode(job.state), job.retain_until
    return job.status, job.node, job.due_at, state, job.finished_at, until, until


class Batch:
    def __init__(self) -> None:
        self.new_jobs: list[NewJob] = []
        self.writes: defaultdict[Write, list[Row]] = defaultdict(list)
        # By session id and epoch: dropped if the session has been resumed elsewhere.
        self.session_writes: dict[tuple[str, int], Writes] = {}
        self.usage: defaultdict[str, int] = defaultdict(int)
        self.size = 0  # of the log records

    def __bool__(self) -> bool:
        return bool(self.new_jobs or self.writes or self.session_writes)

    def absorb(self, later: "Batch") -> None:
        self.new_jobs += later.new_jobs
        self.size += later.size
        for write, added in later.writes.items():
            self.writes[write] += added
        for session, own in later.session_writes.items():
            self.session_writes.setdefault(session, []).extend(own)
        for principal, size in later.usage.items():
            self.usage[principal] += size

    def update_job(self, job: JobRow) -> None:
        self.writes[Write.UPDATE_JOB].append((*_changing(job), job.id))

    def append(self, job: JobRow, records: Sequence[bytes], last: int, size: int) -> None:
        """Add `records`, of `size` bytes with a separator each, that end at position `last`."""
        segments = self.writes[Write.APPEND]
        self.size += size
        if size <= _SEGMENT_SIZE:
            segments.append((job.id, last, b"\n".join(records)))
            self.usage[job.principal] += size - 1
            return
        start = filled = 0
        for end, record in enumerate(records, 1):
            filled += len(record) + 1
            if filled > _SEGMENT_SIZE or end == len(records):
                segments.append((job.id, last - len(records) + end, b"\n".join(records[start:end])))
                self.usage[job.principal] += filled - 1
                start, filled = end, 0

    async def write(self, sql: Sql, fenced: set[str], shard: int, *, shared: bool) -> set[str]:
        """Run the statements, and return the jobs that were `beaten`."""
        if self.new_jobs:
            values = [job.values for job in self.new_jobs]
            if shared:  # by key, so that two nodes cannot deadlock on the same keys
                values.sort(key=lambda job: (job[1], job[3] or ""))
            await sql.many(_INSERT_JOB, values)
        beaten = await self.beaten(sql) if shared else set()
        usage = self.usage.copy()
        writes = dict(self.writes)
        more = [own for (id, _), own in self.session_writes.items() if id not in fenced]
        for job in self.new_jobs:
            if job.extra and job.id not in beaten:
                more.append(job.extra)
                usage[job.principal] += job.size
        added: defaultdict[Write, list[Row]] = defaultdict(list)
        for own in more:
            for write, row in own:
                added[write].append(row)
        for write, found in added.items():
            writes[write] = [*writes.get(write, ()), *found]
        for write in sorted(writes, key=_ORDER.__getitem__):
            await sql.many(write, writes[write])
        await charge(sql, usage, shard)
        return beaten

    async def beaten(self, sql: Sql) -> set[str]:
        """The new jobs that are not in the store, since another node took their key first."""
        ids = [job.id for job in self.new_jobs]
        found = await sql.rows("SELECT id FROM arcp_jobs WHERE id {in}", ids) if ids else ()
        return set(ids).difference(row[0] for row in found)


async def charge(sql: Sql, usage: dict[str, int], shard: int) -> None:
    # Last in its transaction and sorted, so that two nodes cannot deadlock on these rows.
    if usage:
        await sql.many(_CHARGE, [(name, shard, size) for name, size in sorted(usage.items())])
