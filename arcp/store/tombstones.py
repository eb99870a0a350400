"""What stays of deleted jobs. Each principal's are capped by themselves, in two sets.

One set has the keys that the principal chose. The other has its jobs with no key, or with one
that a client or a parent job made up. So ordinary calls never push a chosen key out.
"""

from collections import Counter
from collections.abc import Sequence

from arcp.store.charges import charge, size_of_tombstone
from arcp.store.database import Database, Row, Sql
from arcp.store.keys import is_chosen
from arcp.store.schema import MIGRATIONS

_BATCH = 512

_INSERT = (
    "INSERT INTO arcp_tombstones (job_id, principal, idempotency_key, fingerprint, finished_at, "
    "expired_at, chosen, charged, store_version) "
    f"VALUES (?, ?, ?, ?, ?, ?, ?, ?, {len(MIGRATIONS)})"
)
_COUNT = (
    "INSERT INTO arcp_tombstone_counts VALUES (?, ?, ?) ON CONFLICT (principal, chosen) "
    "DO UPDATE SET kept = arcp_tombstone_counts.kept + excluded.kept"
)
_LOCK = "SELECT number, principal, chosen, charged FROM arcp_tombstones WHERE {} {{skip_locked}}"


async def entomb(sql: Sql, jobs: Sequence[Row], usage: Counter[str]) -> None:
    """Each of `jobs` has its id, principal, key, fingerprint, finish and expiry."""
    counts: Counter[tuple[str, int]] = Counter()
    tombstones = []
    for job in sorted(jobs, key=lambda job: job[5]):
        principal, key = job[1], job[2]
        chosen, size = int(is_chosen(key)), size_of_tombstone(principal, key)
        tombstones.append((*job, chosen, size))
        counts[principal, chosen] += 1
        usage[principal] += size
    await sql.many(_INSERT, tombstones)
    await _count(sql, counts)


async def _count(sql: Sql, changes: Counter[tuple[str, int]]) -> None:
    await sql.many(_COUNT, [(*which, change) for which, change in sorted(changes.items())])


class Tombstones:
    """Each method returns whether there may be more to do."""

    def __init__(self, database: Database, shard: int) -> None:
        self._database = database
        self._shard = shard

    async def forget_old(self, expired_before: float) -> bool:
        oldest = "SELECT number, expired_at FROM arcp_tombstones ORDER BY number LIMIT ?"
        old = f"SELECT number FROM ({oldest}) oldest WHERE expired_at <= ?"
        if not await self._database.rows(f"{old} LIMIT 1", _BATCH, expired_before):
            return False
        async with self._database.transaction() as sql:
            return await self._forget(sql, f"number IN ({old})", _BATCH, expired_before)

    async def keep_at_most(self, cap: int, *, chosen: bool) -> bool:
        over = (
            "SELECT principal, kept FROM arcp_tombstone_counts WHERE chosen = ? AND kept > ? "
            "ORDER BY kept DESC LIMIT 1"
        )
        if not await self._database.rows(over, int(chosen), cap):
            return False
        async with self._database.transaction() as sql:
            for principal, kept in await sql.rows(over + " {skip_locked}", int(chosen), cap):
                oldest = "principal = ? AND chosen = ? ORDER BY number LIMIT ?"
                return await self._forget(
                    sql, oldest, principal, int(chosen), min(kept - cap, _BATCH)
                )
        return False

    async def _forget(self, sql: Sql, which: str, *values: object) -> bool:
        counts: Counter[tuple[str, int]] = Counter()
        usage: Counter[str] = Counter()
        found = await sql.rows(_LOCK.format(which), *values)
        for _, principal, chosen, charged in found:
            counts[principal, chosen] -= 1
            usage[principal] -= charged
        if counts:
            await sql.many("DELETE FROM arcp_tombstones WHERE number = ?", [r[:1] for r in found])
            await _count(sql, counts)
            await charge(sql, usage, self._shard)
        return bool(counts)
