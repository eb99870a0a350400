"""Deleting what has expired. Each transaction is bounded in rows and in bytes."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from arcp.store.charges import SESSION_ROW
from arcp.store.database import Database, Sql
from arcp.store.debris import (
    ARTIFACT,
    JOB,
    NOBODY,
    OWNERS,
    PIECE_ROWS,
    SESSION,
    Debris,
    Piece,
    within_a_piece,
)
from arcp.store.erasures import Erasures
from arcp.store.holds import Holds, note_holders
from arcp.store.removal import decode_lineage, remove_jobs
from arcp.store.tombstones import Tombstones

_NEVER = 1e18
_PINNED_BY = (
    "SELECT id, principal, (SELECT job_id FROM arcp_pins WHERE artifact_id = arcp_artifacts.id "
    "AND EXISTS (SELECT 1 FROM arcp_jobs WHERE arcp_jobs.id = arcp_pins.job_id "
    "AND retain_until IS NULL) LIMIT 1) FROM arcp_artifacts"
)
# An expired artifact passes to a rerun that shares it. The last of these is kept the longest.
_LAST_HEIRS = (
    "SELECT retain_until, job_id, artifact_id FROM arcp_heirs JOIN arcp_jobs ON id = job_id "
    "WHERE artifact_id {in} AND retain_until > ? ORDER BY retain_until"
)


class Expired(NamedTuple):
    id: str
    parent_id: str | None
    session_id: str | None
    due_at: float


class Retention:
    def __init__(self, database: Database, shard: int) -> None:
        self._database = database
        self._shard = shard
        self.debris = Debris(database, shard)
        self.erasures = Erasures(database, shard)
        self.holds = Holds(database)
        self.tombstones = Tombstones(database, shard)

    # Jobs

    async def expired_jobs(self, after: float, now: float) -> list[Expired]:
        """As many as one transaction may delete, the oldest first."""
        sizes = await self._database.rows(
            "SELECT id, sweep_at, length(spec) + length(state) FROM arcp_jobs "
            "WHERE sweep_at > ? AND sweep_at <= ? ORDER BY sweep_at LIMIT ?",
            after,
            now,
            OWNERS,
        )
        if not (due := {id: at for id, at, _ in within_a_piece(sizes)}):
            return []
        found = await self._database.rows(
            "SELECT id, spec, session_id FROM arcp_jobs WHERE id {in}", list(due)
        )
        return [
            Expired(id, decode_lineage(spec).parent_id, session, due[id])
            for id, spec, session in found
        ]

    async def watchers(self, ids: list[str]) -> AsyncIterator[dict[str, list[str]]]:
        """Page by page, the sessions that have watched these jobs, and which each has watched."""
        ordered = "ORDER BY job_id, session_id LIMIT ?"
        select = "SELECT job_id, session_id FROM arcp_watchers WHERE job_id"
        while ids:
            found = await self._database.rows(f"{select} {{in}} {ordered}", ids, PIECE_ROWS)
            yield _by_session(found)
            if len(found) < PIECE_ROWS:
                return
            last = found[-1][0]
            ids = [id for id in ids if id > last]
            while len(found) == PIECE_ROWS:
                rest = f"{select} = ? AND session_id > ? {ordered}"
                found = await self._database.rows(rest, last, found[-1][1], PIECE_ROWS)
                yield _by_session(found)

    async def live_among(self, ids: list[str]) -> set[str]:
        found = await self._database.rows(
            "SELECT id, finished_at FROM arcp_jobs WHERE id {in}", ids
        )
        return {id for id, finished_at in found if finished_at is None}

    async def sweep_jobs(self, ids: list[str], held: Sequence[tuple[str, str]], now: float) -> int:
        """Turn `ids` into tombstones, and file each job of `held` under the holder beside it.

        Returns how many it got to: another node may be at the rest.
        """
        # Filing needs room, and so must not stand in the way of deleting on a full disk.
        deleted = await self._delete_jobs(ids) if ids else 0
        return deleted + (await self._file_jobs(dict(held), now) if held else 0)

    async def _delete_jobs(self, ids: list[str]) -> int:
        async with self._database.transaction() as sql:
            return await remove_jobs(sql, ids, self._shard)

    async def _file_jobs(self, holders: dict[str, str], now: float) -> int:
        async with self._database.transaction() as sql:
            locked = await sql.rows(
                "SELECT id FROM arcp_jobs WHERE id {in} {skip_locked}", list(holders)
            )
            filed = [(holders[id], id) for (id,) in locked]
            await sql.many("UPDATE arcp_jobs SET held_by = ?, sweep_at = NULL WHERE id = ?", filed)
            await note_holders(sql, {holder for holder, _ in filed}, now)
        return len(filed)

    # Sessions and artifacts

    async def sweep_sessions(self, now: float) -> list[str]:
        """Returns those that it deleted."""
        due = "SELECT id, principal, length(terms) FROM arcp_sessions WHERE expires_at <= ? LIMIT ?"
        if not await self._database.rows(due, now, 1):
            return []
        async with self._database.transaction() as sql:
            found = within_a_piece(await sql.rows(due + " {skip_locked}", now, OWNERS))
            piece, owners = Piece(sql, SESSION), {id: name or NOBODY for id, name, _ in found}
            await sql.rows("DELETE FROM arcp_sessions WHERE id {in}", list(owners))
            for id, _, size in found:
                piece.usage[owners[id]] -= SESSION_ROW + size
            await piece.clear_or_note(owners)
            await piece.settle(self._shard)
        return list(owners)

    async def sweep_artifacts(self, now: float) -> bool:
        """Delete expired ones, and file the pinned ones. Returns whether there were any."""
        due = "WHERE expires_at <= ? AND held_by IS NULL ORDER BY expires_at LIMIT ?"
        if not await self._database.rows(f"SELECT id FROM arcp_artifacts {due}", now, 1):
            return False
        return await self._sweep_artifacts(due, now, now)

    async def clear_remains(self, job_ids: list[str], principal: str, now: float) -> bool | None:
        """Delete a piece of what is left of these erased jobs, and of the artifacts they made.

        Returns `None` if nothing is left, and false if another node is at it.
        """
        made = await self._database.rows(
            "SELECT id, size FROM arcp_artifacts WHERE job_id {in} AND held_by IS NULL "
            "AND (size < 0 OR expires_at = 0) LIMIT ?",
            job_ids,
            OWNERS,
        )
        if whole := [id for id, size in made if size >= 0]:
            due = "WHERE id {in} AND expires_at = 0 AND held_by IS NULL LIMIT ?"
            return await self._sweep_artifacts(due, whole, now)
        if made:
            return await self.debris.clear_a_piece_of(principal, ARTIFACT, [id for id, _ in made])
        left = "SELECT 1 FROM arcp_debris WHERE principal = ? AND kind = ? AND id {in} LIMIT 1"
        if await self._database.rows(left, principal, JOB.name, job_ids):
            return await self.debris.clear_a_piece_of(principal, JOB, job_ids)
        return None

    async def _sweep_artifacts(self, due: str, value: object, now: float) -> bool:
        async with self._database.transaction() as sql:
            found = await sql.rows(f"{_PINNED_BY} {due} {{skip_locked}}", value, OWNERS)
            # The pinned ones are filed once they are all that is left, since that needs room.
            if owners := {id: principal for id, principal, holder in found if holder is None}:
                if heirs := await sql.rows(_LAST_HEIRS, list(owners), now):
                    hand_over = "UPDATE arcp_artifacts SET expires_at = ?, job_id = ? WHERE id = ?"
                    await sql.many(hand_over, [tuple(heir) for heir in heirs])
                else:
                    await self._delete_artifacts(sql, owners)
            else:
                filed = [(holder, id) for id, _, holder in found]
                await sql.many("UPDATE arcp_artifacts SET held_by = ? WHERE id = ?", filed)
                await note_holders(sql, {holder for holder, _ in filed}, now)
        return bool(found)

    async def _delete_artifacts(self, sql: Sql, owners: dict[str, str]) -> None:
        piece = Piece(sql, ARTIFACT)
        if not await piece.clear_or_note(owners):
            # They are no longer whole, so no later pin or piece may bring one back.
            await sql.rows(
                "UPDATE arcp_artifacts SET sha256 = NULL, size = -1, expires_at = ? WHERE id {in}",
                _NEVER,
                list(owners),
            )
        await piece.settle(self._shard)


def _by_session(watchers: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    jobs = defaultdict(list)
    for job_id, session_id in watchers:
        jobs[session_id].append(job_id)
    return jobs
