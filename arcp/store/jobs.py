"""Reading jobs and their logs, and taking unowned ones."""

from collections.abc import Sequence
from typing import Any

from arcp.store import children, rows, signals
from arcp.store.database import Database, Row, Sql
from arcp.store.histories import Histories
from arcp.store.lanes import ASIDE, QUEUED
from arcp.store.listings import Listings, Place
from arcp.store.nodes import require_member
from arcp.store.rows import JobRow, Tombstone
from arcp.store.signals import OpenSignal

_COLUMNS = (
    "id, principal, agent, idempotency_key, fingerprint, session_id, created_at, spec, status, "
    "node, due_at, state, finished_at, retain_until, "
    "(SELECT coalesce(max(last), 0) FROM arcp_log WHERE job_id = arcp_jobs.id), "
    "wake_at, stranded"
)
_TOMBSTONE_COLUMNS = "job_id, principal, idempotency_key, fingerprint, finished_at, expired_at"
# With `finished_at`, a plan made while the table was small would read the index of all live jobs.
_UNOWNED = "node IS NULL AND retain_until IS NULL"
_UNTOLD = f"{ASIDE} AND stranded IS NULL"


def _agents_of(which: str, order: str) -> str:
    """It hops from one agent to the next along the index, so the jobs of each cost nothing."""
    agents, first = f"SELECT agent FROM arcp_jobs WHERE {which}", f"ORDER BY {order} LIMIT 1"
    return (
        f"WITH RECURSIVE names (name) AS (SELECT ({agents} {first}) UNION ALL "
        f"SELECT ({agents} AND agent > name {first}) FROM names WHERE name IS NOT NULL) "
        "SELECT name FROM names WHERE name IS NOT NULL"
    )


_UNTOLD_AGENTS = _agents_of(_UNTOLD, "agent")
_QUEUE_ORDER = "agent, principal, rank, created_at"
_QUEUED_AGENTS = _agents_of(QUEUED, _QUEUE_ORDER)


def _job(row: Row) -> JobRow:
    fields = list(row)
    fields[7], fields[11] = rows.decode_spec(row[7]), rows.decode_state(row[11])
    return JobRow(*fields)


class Jobs(Histories):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.listings = Listings(database)

    async def get(self, id: str) -> JobRow | Tombstone | None:
        if found := await self._database.rows(f"SELECT {_COLUMNS} FROM arcp_jobs WHERE id = ?", id):
            return _job(found[0])
        found = await self._database.rows(
            f"SELECT {_TOMBSTONE_COLUMNS} FROM arcp_tombstones WHERE job_id = ?", id
        )
        return Tombstone(*found[0]) if found else None

    async def by_keys(self, principal: str, keys: list[str]) -> dict[str, str]:
        """The ids of the jobs, stored or swept, that have these idempotency keys."""
        # One statement, so that a job being swept is seen in one table or the other.
        found = await self._database.rows(
            "SELECT idempotency_key, id FROM arcp_jobs "
            "WHERE principal = ? AND idempotency_key {in} "
            "UNION ALL SELECT idempotency_key, job_id FROM arcp_tombstones "
            "WHERE principal = ? AND idempotency_key {in}",
            principal,
            keys,
            principal,
            keys,
        )
        return {row[0]: row[1] for row in found}

    async def at(self, places: Sequence[Place]) -> list[JobRow]:
        """Those of these jobs that are still stored, in the same order."""
        ids = [place.id for place in places]
        found = await self._database.rows(f"SELECT {_COLUMNS} FROM arcp_jobs WHERE id {{in}}", ids)
        by_id = {row[0]: row for row in found}
        return [_job(by_id[id]) for id in ids if id in by_id]

    async def usage(self, principal: str) -> tuple[int, int]:
        """The principal's stored bytes and queued jobs."""
        ((stored, queued),) = await self._database.rows(
            "SELECT (SELECT coalesce(sum(bytes), 0) FROM arcp_usage WHERE principal = ?), "
            "(SELECT count(*) FROM arcp_jobs WHERE principal = ? AND status = 'pending')",
            principal,
            principal,
        )
        return int(stored), queued

    async def queue(self) -> tuple[int, float | None]:
        """How many jobs wait for a node, and when the oldest of them began to."""
        found = await self._database.rows(
            f"SELECT count(*), min(coalesce(queued_at, created_at)) FROM arcp_jobs WHERE {QUEUED} "
            "GROUP BY agent"  # This selects the queue's index, which has no delayed jobs.
        )
        return sum(row[0] for row in found), min((row[1] for row in found), default=None)

    async def unloaded(self) -> int:
        """How many jobs wait as rows, with no node. Those with a delayed start do not count."""
        ((count,),) = await self._database.rows(
            f"SELECT count(*) FROM arcp_jobs WHERE {ASIDE} AND wake_at <> 2e18"
        )
        return int(count)

    # The log

    async def log_lengths(self, ids: list[str]) -> dict[str, int]:
        """For those of `ids` that are stored."""
        found = await self._database.rows(
            "SELECT id, (SELECT coalesce(max(last), 0) FROM arcp_log WHERE job_id = arcp_jobs.id) "
            "FROM arcp_jobs WHERE id {in}",
            ids,
        )
        return {row[0]: row[1] for row in found}

    async def last_seqs(self, jobs: Sequence[JobRow]) -> list[int]:
        """The `event_seq` that each job's latest record has, or will have, for its submitter."""
        found = await self._database.rows(
            "SELECT id, (SELECT seq - pos FROM arcp_marks WHERE job_id = arcp_jobs.id "
            "ORDER BY pos DESC LIMIT 1) FROM arcp_jobs WHERE id {in}",
            [job.id for job in jobs],
        )
        offsets = {id: offset for id, offset in found if offset}
        return [job.log_length and job.log_length + offsets.get(job.id, 0) for job in jobs]

    async def position_of(self, id: str, seq: int) -> int:
        """How many of the job's records its submitter numbered at or below `seq`."""
        marks = "SELECT pos, seq FROM arcp_marks WHERE job_id = ? AND seq"
        below = await self._database.rows(f"{marks} <= ? ORDER BY pos DESC LIMIT 1", id, seq)
        above = await self._database.rows(f"{marks} > ? ORDER BY pos LIMIT 1", id, seq)
        position: int = below[0][0] + seq - below[0][1] if below else seq
        return min(position, above[0][0] - 1) if above else position

    async def children(self, job: JobRow) -> dict[str, bool]:
        return await children.read(self._database, job)

    async def memo(self, id: str, name: str) -> bytes | None:
        found = await self._database.rows(
            "SELECT data FROM arcp_memos WHERE job_id = ? AND name = ?", id, name
        )
        return found[0][0] if found else None

    # Ownership

    async def next_wakes(self, agents: list[str]) -> dict[str, float]:
        """For each of these agents with jobs set aside, when the first of those is to run."""
        found = await self._database.rows(
            f"SELECT value, (SELECT min(wake_at) FROM arcp_jobs WHERE {ASIDE} AND agent = value) "
            "FROM {each}",
            agents,
        )
        return {agent: wake_at for agent, wake_at in found if wake_at is not None}

    async def claim_stranded(self, node: str, agents: list[str], limit: int) -> list[JobRow]:
        """Take jobs of any agent but these that are set aside, and do not say so yet."""
        others = [
            name for (name,) in await self._database.rows(_UNTOLD_AGENTS) if name not in agents
        ]
        if not others:
            return []
        return await self._claim(node, f"{_UNTOLD} AND agent {{in}} LIMIT ?", others, limit)

    async def claim_due(self, node: str, now: float, limit: int) -> list[JobRow]:
        """Take jobs whose owner died, or whose deadline passed in the queue."""
        due = f"{_UNOWNED} AND due_at <= ? ORDER BY due_at LIMIT ?"
        return await self._claim(node, due, now, limit)

    async def claim_unoffered(self, node: str, agents: list[str], limit: int) -> list[JobRow]:
        """Take queued jobs of any agent but these."""
        for (agent,) in await self._database.rows(_QUEUED_AGENTS):
            first = f"{QUEUED} AND agent = ? ORDER BY {_QUEUE_ORDER} LIMIT ?"
            if agent not in agents and (found := await self._claim(node, first, agent, limit)):
                return found
        return []

    async def claim(self, node: str, ids: list[str]) -> list[JobRow]:
        return await self._claim(node, f"{_UNOWNED} AND id {{in}}", ids)

    async def _claim(self, node: str, which: str, *values: Any) -> list[JobRow]:
        candidates = f"SELECT id FROM arcp_jobs WHERE {which} {{skip_locked}}"
        # There are usually none: spare the write.
        if not await self._database.rows(candidates.replace("{skip_locked}", ""), *values):
            return []
        async with self._database.transaction() as sql:
            await require_member(sql, node)
            ids = [row[0] for row in await sql.rows(candidates, *values)]
            return await self.own(sql, node, ids)

    async def own(self, sql: Sql, node: str, ids: list[str]) -> list[JobRow]:
        """Make the node the owner of rows that the transaction `sql` has locked."""
        await sql.rows("UPDATE arcp_jobs SET node = ?, due_at = NULL WHERE id {in}", node, ids)
        found = await sql.rows(f"SELECT {_COLUMNS} FROM arcp_jobs WHERE id {{in}}", ids)
        return sorted(map(_job, found), key=lambda job: job.created_at)

    async def owned_by(self, node: str) -> list[JobRow]:
        found = await self._database.rows(
            f"SELECT {_COLUMNS} FROM arcp_jobs WHERE finished_at IS NULL AND node = ?", node
        )
        return [_job(row) for row in found]

    # Signals

    async def open_signals(self, node: str, after: str = "") -> list[OpenSignal]:
        """A page of those for the node's jobs and for unowned ones, in the order of their ids."""
        return await signals.read_open(self._database, node, after)

    async def signal_reply(self, job_id: str, id: str) -> bytes | None:
        found = await self._database.rows(
            "SELECT reply FROM arcp_signals WHERE job_id = ? AND id = ?", job_id, id
        )
        return found[0][0] if found else None
