"""Deleting what has expired, a small batch at a time."""

from collections import Counter
from typing import NamedTuple

from arcp.store import rows
from arcp.store.artifacts import PINNED
from arcp.store.batch import charge
from arcp.store.database import Database, Sql
from arcp.store.schema import MIGRATIONS

# Deleting frees pages one by one, so a batch is bounded in bytes as well as in jobs.
_LARGE_ROWS = 128


class Expired(NamedTuple):
    id: str
    parent_id: str | None
    sessions: list[str]  # that have followed it
    parent_is_durable: bool


class Retention:
    def __init__(self, database: Database, shard: int) -> None:
        self._database = database
        self._shard = shard

    async def expired_jobs(self, now: float, limit: int) -> list[Expired]:
        found = await self._database.rows(
            "SELECT id, spec, session_id FROM arcp_jobs WHERE sweep_at <= ? "
            "ORDER BY sweep_at LIMIT ?",
            now,
            limit,
        )
        jobs = {}
        for id, stored, session in found:
            spec = rows.decode_spec(stored)
            jobs[id] = Expired(id, spec.parent_id, [session] if session else [], spec.wakes_parent)
        if jobs:
            for id, session in await self._database.rows(
                "SELECT job_id, session_id FROM arcp_watchers WHERE job_id {in}", list(jobs)
            ):
                jobs[id].sessions.append(session)
        return list(jobs.values())

    async def live_among(self, ids: list[str]) -> set[str]:
        found = await self._database.rows(
            "SELECT id, finished_at FROM arcp_jobs WHERE id {in}", ids
        )
        return {id for id, finished_at in found if finished_at is None}

    async def sweep_jobs(self, ids: list[str], held: list[str], again_at: float) -> None:
        """Turn `ids` into tombstones, and look at `held` again at `again_at`."""
        async with self._database.transaction() as sql:
            locked = "SELECT id FROM arcp_jobs WHERE id {in} {skip_locked}"
            if held:
                await sql.rows(
                    f"UPDATE arcp_jobs SET sweep_at = ? WHERE id IN ({locked})", again_at, held
                )
            ids = [row[0] for row in await sql.rows(locked, ids)]
            await sql.rows(
                "INSERT INTO arcp_tombstones (job_id, principal, idempotency_key, fingerprint, "
                "finished_at, expired_at, store_version) "
                "SELECT id, principal, idempotency_key, fingerprint, finished_at, retain_until, "
                f"{len(MIGRATIONS)} FROM arcp_jobs WHERE id {{in}} ORDER BY retain_until",
                ids,
            )
            await self._erase(sql, ids)

    async def _erase(self, sql: Sql, ids: list[str]) -> None:
        freed: Counter[str] = Counter()
        for table in ("arcp_log", "arcp_memos", "arcp_calls"):
            for principal, size in await sql.rows(
                f"SELECT principal, sum(length(data)) FROM arcp_jobs CROSS JOIN {table} "
                "WHERE id {in} AND job_id = id GROUP BY principal",
                ids,
            ):
                freed[principal] -= int(size)
        for table in ("log", "memos", "calls", "marks", "signals", "watchers", "pins"):
            await sql.rows(f"DELETE FROM arcp_{table} WHERE job_id {{in}}", ids)
        await sql.rows("DELETE FROM arcp_jobs WHERE id {in}", ids)
        await charge(sql, freed, self._shard)

    async def sweep_tombstones(self, expired_before: float, cap: int, limit: int) -> bool:
        """Each `sweep_` method that returns a flag says whether there may be more to do."""
        oldest = await self._database.rows(
            "SELECT number, expired_at, (SELECT max(number) FROM arcp_tombstones) "
            "FROM arcp_tombstones ORDER BY number LIMIT ?",
            limit,
        )
        doomed = [n for n, at, newest in oldest if at <= expired_before or n <= newest - cap]
        if doomed:
            async with self._database.transaction() as sql:
                await sql.many(
                    "DELETE FROM arcp_tombstones WHERE number = ?", [(n,) for n in doomed]
                )
        return len(doomed) == limit

    async def sweep_sessions(self, now: float, limit: int) -> bool:
        due = "SELECT id FROM arcp_sessions WHERE expires_at <= ? LIMIT ?"
        if not await self._database.rows(due, now, limit):
            return False
        async with self._database.transaction() as sql:
            ids = [row[0] for row in await sql.rows(due + " {skip_locked}", now, limit)]
            await sql.rows("DELETE FROM arcp_ledger WHERE session_id {in}", ids)
            await sql.rows("DELETE FROM arcp_sessions WHERE id {in}", ids)
        return len(ids) == limit

    async def sweep_artifact(self, now: float) -> bool:
        due = (
            f"SELECT id, principal FROM arcp_artifacts WHERE expires_at <= ? AND NOT {PINNED} "
            "LIMIT 1"
        )
        if not await self._database.rows(due, now):
            return False
        async with self._database.transaction() as sql:
            found = await sql.rows(due + " {skip_locked}", now)
            for id, principal in found:
                pieces = await sql.rows(
                    "SELECT start, length(data) FROM arcp_pieces WHERE artifact_id = ? "
                    "ORDER BY start LIMIT ?",
                    id,
                    _LARGE_ROWS,
                )
                await sql.many(
                    "DELETE FROM arcp_pieces WHERE artifact_id = ? AND start = ?",
                    [(id, start) for start, _ in pieces],
                )
                if len(pieces) < _LARGE_ROWS:
                    await sql.rows("DELETE FROM arcp_artifacts WHERE id = ?", id)
                else:  # no longer whole, so no later pin may bring it back
                    await sql.rows(
                        "UPDATE arcp_artifacts SET sha256 = NULL, size = -1 WHERE id = ?", id
                    )
                await charge(sql, {principal: -sum(size for _, size in pieces)}, self._shard)
        return bool(found)
