"""Everything that one group commit writes."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import astuple

from arcp.store import rows
from arcp.store.database import Sql
from arcp.store.rows import JobRow
from arcp.store.writes import ORDER, AppendLog, UpdateJob, Write

_SEGMENT_SIZE = 128 * 1024

_RANK = {kind: index for index, kind in enumerate(ORDER)}
_INSERT_JOB = (
    "INSERT INTO arcp_jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?) "
    "ON CONFLICT DO NOTHING"
)
_INSERTED = (
    "SELECT id, (SELECT 1 FROM arcp_tombstones swept WHERE swept.principal = arcp_jobs.principal "
    "AND swept.idempotency_key = arcp_jobs.idempotency_key LIMIT 1) FROM arcp_jobs WHERE id {in}"
)
_CHARGE = (
    "INSERT INTO arcp_usage VALUES (?, ?, ?) ON CONFLICT (principal, shard) "
    "DO UPDATE SET bytes = arcp_usage.bytes + excluded.bytes"
)


class NewJob:
    """A job's first row, with the writes that stand or fall with it and the bytes they store."""

    __slots__ = ("extra", "key", "principal", "size", "values")

    def __init__(self, job: JobRow, extra: list[Write], size: int) -> None:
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
            job.status,
            job.node,
            job.due_at,
            rows.encode(job.state),
            job.finished_at,
            job.retain_until,
            job.retain_until,  # The sweeper first looks at the job then.
            job.spec.rank,
            job.spec.max_running,
        )


class Batch:
    def __init__(self) -> None:
        self.new_jobs: dict[str, NewJob] = {}
        self.writes: defaultdict[type[Write], list[Write]] = defaultdict(list)
        # These are keyed by session id and epoch, and dropped if the session was resumed elsewhere.
        self.session_writes: dict[tuple[str, int], list[Write]] = {}
        self.usage: defaultdict[str, int] = defaultdict(int)
        self.log_bytes = 0

    def __bool__(self) -> bool:
        return bool(self.new_jobs or self.writes or self.session_writes)

    def absorb(self, later: "Batch") -> None:
        self.new_jobs |= later.new_jobs
        self.log_bytes += later.log_bytes
        for kind, added in later.writes.items():
            self.writes[kind] += added
        for session, own in later.session_writes.items():
            self.session_writes.setdefault(session, []).extend(own)
        for principal, size in later.usage.items():
            self.usage[principal] += size

    def add(self, write: Write) -> None:
        self.writes[type(write)].append(write)

    def update_job(self, job: JobRow) -> None:
        update = UpdateJob(
            status=job.status,
            node=job.node,
            due_at=job.due_at,
            state=rows.encode(job.state),
            finished_at=job.finished_at,
            retain_until=job.retain_until,
            sweep_at=job.retain_until,
            wake_at=job.wake_at,
            stranded=job.stranded,
            job_id=job.id,
        )
        self.writes[UpdateJob].append(update)

    def append(self, job: JobRow, records: Sequence[bytes], last: int, size: int) -> None:
        """Add `records`, of `size` bytes with a separator each, that end at position `last`."""
        segments = self.writes[AppendLog]
        self.log_bytes += size
        if size <= _SEGMENT_SIZE:
            segments.append(AppendLog(job.id, last, b"\n".join(records)))
            self.usage[job.principal] += size - 1
            return
        start = filled = 0
        for end, record in enumerate(records, 1):
            filled += len(record) + 1
            if filled > _SEGMENT_SIZE or end == len(records):
                position = last - len(records) + end
                segments.append(AppendLog(job.id, position, b"\n".join(records[start:end])))
                self.usage[job.principal] += filled - 1
                start, filled = end, 0

    async def write(self, sql: Sql, fenced: set[str], shard: int, *, shared: bool) -> set[str]:
        """Run the statements, but for those of `fenced` sessions. Returns `duplicate_jobs`."""
        if self.new_jobs:
            new_jobs = list(self.new_jobs.values())
            if shared:  # Two nodes that insert the same keys in the same order cannot deadlock.
                new_jobs.sort(key=lambda job: (job.principal, job.key or ""))
            await sql.many(_INSERT_JOB, [job.values for job in new_jobs])
        duplicates = await self._take_out_duplicates(sql) if shared else set()
        usage = self.usage.copy()
        writes = dict(self.writes)
        more = [own for (id, _), own in self.session_writes.items() if id not in fenced]
        for id, job in self.new_jobs.items():
            if job.extra and id not in duplicates:
                more.append(job.extra)
                usage[job.principal] += job.size
        added: defaultdict[type[Write], list[Write]] = defaultdict(list)
        for own in more:
            for write in own:
                added[type(write)].append(write)
        for kind, found in added.items():
            writes[kind] = [*writes.get(kind, ()), *found]
        for kind in sorted(writes, key=_RANK.__getitem__):
            await sql.many(kind.statement, list(map(astuple, writes[kind])))
        await charge(sql, usage, shard)
        return duplicates

    async def _take_out_duplicates(self, sql: Sql) -> set[str]:
        """The unique index has kept out a job whose key a stored job has, but not a swept one's."""
        # This comes after the insert, which may have waited for the sweep of the first job.
        ids = list(self.new_jobs)
        found = await sql.rows(_INSERTED, ids) if ids else ()
        if spent := [id for id, key_is_spent in found if key_is_spent]:
            await sql.rows("DELETE FROM arcp_jobs WHERE id {in}", spent)
        return set(ids).difference(id for id, key_is_spent in found if not key_is_spent)

    async def duplicate_jobs(self, sql: Sql) -> set[str]:
        """The new jobs that are not in the store, since another node took their key first."""
        ids = list(self.new_jobs)
        found = await sql.rows("SELECT id FROM arcp_jobs WHERE id {in}", ids) if ids else ()
        return set(ids).difference(row[0] for row in found)


async def charge(sql: Sql, usage: dict[str, int], shard: int) -> None:
    # This comes last in its transaction and is sorted, so that two nodes cannot deadlock here.
    if usage:
        await sql.many(_CHARGE, [(name, shard, size) for name, size in sorted(usage.items())])
