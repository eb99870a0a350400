"""Everything that one group commit writes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from msgspec.structs import astuple

from arcp.store import charges, rows, spending
from arcp.store.database import Sql
from arcp.store.rows import JobRow
from arcp.store.spending import DAY, Cost
from arcp.store.writes import (
    ORDER,
    AddWatcher,
    AppendLog,
    ExtendLedger,
    OpenSession,
    PostToLiveJobs,
    TrimLedger,
    UpdateJob,
    Write,
)

_SEGMENT_SIZE = 128 * 1024

_RANK = {kind: index for index, kind in enumerate(ORDER)}
_INSERT_JOB = (
    "INSERT INTO arcp_jobs (id, principal, agent, idempotency_key, fingerprint, session_id, "
    "created_at, spec, status, node, due_at, state, finished_at, retain_until, sweep_at, rank, "
    "max_running, charged, wake_at, child) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
_INSERTED = (
    "SELECT id, (SELECT 1 FROM arcp_tombstones swept WHERE swept.principal = arcp_jobs.principal "
    "AND swept.idempotency_key = arcp_jobs.idempotency_key LIMIT 1) FROM arcp_jobs WHERE id {in}"
)


class NewJob:
    """A job's first row, with the writes that stand or fall with it and the bytes they store."""

    __slots__ = ("counted_as", "extra", "key", "principal", "size", "values")

    def __init__(self, job: JobRow, extra: list[Write], size: int) -> None:
        self.principal = job.principal
        self.key = job.idempotency_key
        self.extra = extra
        self.counted_as = job.principal, job.created_at // DAY, job.agent.partition("@")[0]
        spec, state = rows.encode(job.spec), rows.encode(job.state)
        charged = charges.size_of_job(job, len(spec) + len(state))
        if extra:
            charged += sum(map(charges.size_beside_job, extra))
        self.size = size + charged
        self.values = (
            job.id,
            job.principal,
            job.agent,
            job.idempotency_key,
            job.fingerprint,
            job.session_id,
            job.created_at,
            spec,
            job.status,
            job.node,
            job.due_at,
            state,
            job.finished_at,
            job.retain_until,
            job.retain_until,  # The sweeper first looks at the job then.
            job.spec.rank,
            job.spec.max_running,
            charged,
            job.wake_at,
            int(job.spec.parent_id is not None),
        )


class Batch:
    def __init__(self) -> None:
        self.new_jobs: dict[str, NewJob] = {}
        self.writes: defaultdict[type[Write], list[Write]] = defaultdict(list)
        # These are keyed by session id and epoch, and dropped if the session was resumed elsewhere.
        self.session_writes: dict[tuple[str, int], list[Write]] = {}
        self._session_principals: dict[str, str] = {}
        self.usage: defaultdict[str, int] = defaultdict(int)
        self.costs: list[Cost] = []
        self.log_bytes = 0

    def __bool__(self) -> bool:
        return bool(self.new_jobs or self.writes or self.session_writes or self.costs)

    def absorb(self, later: "Batch") -> None:
        self.new_jobs |= later.new_jobs
        self._session_principals |= later._session_principals
        self.log_bytes += later.log_bytes
        self.costs += later.costs
        for kind, added in later.writes.items():
            self.writes[kind] += added
        for session, own in later.session_writes.items():
            self.session_writes.setdefault(session, []).extend(own)
        for principal, size in later.usage.items():
            self.usage[principal] += size

    def add(self, write: Write) -> None:
        self.writes[type(write)].append(write)

    def add_for_session(self, id: str, epoch: int, principal: str, writes: list[Write]) -> None:
        self.session_writes[id, epoch] = writes
        self._session_principals[id] = principal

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
        usage = self.usage.copy()  # The batch stays as it is, since it may be written again.
        writes = {kind: found.copy() for kind, found in self.writes.items()}
        if charges.adds_to_tabs(writes):
            await charges.add_to_tabs(sql, writes, usage)
        for (id, _), own in self.session_writes.items():
            for write in () if id in fenced else own:
                writes.setdefault(type(write), []).append(write)
                if type(write) is ExtendLedger:
                    usage[self._session_principals[id]] += charges.ROW + len(write.entries)
        accepted: defaultdict[tuple[str, float, str], int] = defaultdict(int)
        for id, job in self.new_jobs.items():
            if id not in duplicates:
                accepted[job.counted_as] += 1
                usage[job.principal] += job.size
                for write in job.extra:
                    writes.setdefault(type(write), []).append(write)
        for kind in sorted(writes, key=_RANK.__getitem__):
            if kind is TrimLedger:
                await charges.trim_ledgers(sql, cast(list[TrimLedger], writes[kind]), usage)
            elif kind is PostToLiveJobs:  # Only `rows` takes a list.
                for write in writes[kind]:
                    await sql.rows(kind.statement, *astuple(write))
            else:
                await sql.many(kind.statement, list(map(astuple, writes[kind])))
        if OpenSession in writes or AddWatcher in writes:
            await charges.charge_sessions(sql, writes, usage)
        if accepted or self.costs:
            await spending.add(sql, accepted, self.costs, usage, shard, shared=shared)
        else:
            await charges.charge(sql, usage, shard)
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
