"""Erasing a job with its descendants, whoever still holds them, in bounded transactions.

A row of `arcp_erasures` stands until its job is gone and each of its children has a row, so the
work goes on after a crash and on any node. Children are found by their idempotency keys, which
begin with their parent's id, since those outlast the rows of the parent and of the child.
"""

from collections.abc import Sequence
from typing import NamedTuple

from arcp.store.database import Database, Row, Sql
from arcp.store.debris import OWNERS, within_a_piece
from arcp.store.removal import decode_lineage, remove_jobs

_ADD = "INSERT INTO arcp_erasures VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_READY = (
    "SELECT root, job_id, principal, listed, "
    "coalesce((SELECT length(spec) + length(state) FROM arcp_jobs WHERE id = e.job_id), 0) "
    "FROM arcp_erasures e WHERE root = ? AND "
    "(SELECT 1 FROM arcp_jobs WHERE id = e.job_id AND retain_until IS NULL) IS NULL "
    "ORDER BY job_id DESC LIMIT ? {skip_locked}"
)
_UNLISTED = (
    "principal = e.principal AND idempotency_key > e.listed AND idempotency_key < e.job_id || '0'"
)
_PARENTS = (
    "SELECT job_id FROM arcp_erasures e WHERE root = ? AND job_id {in} AND coalesce("
    f"(SELECT 1 FROM arcp_jobs WHERE {_UNLISTED} ORDER BY idempotency_key LIMIT 1), "
    f"(SELECT 1 FROM arcp_tombstones WHERE {_UNLISTED} ORDER BY idempotency_key LIMIT 1)) = 1"
)
_KEYS = "principal = ? AND idempotency_key > ? AND idempotency_key < ? ORDER BY 1 LIMIT ?"
# One statement, so that a job being swept is seen in one table or the other.
_CHILDREN = (
    "SELECT * FROM (SELECT idempotency_key, id, length(spec) "
    f"FROM arcp_jobs WHERE {_KEYS}) stored UNION ALL "
    f"SELECT * FROM (SELECT idempotency_key, job_id, 0 FROM arcp_tombstones WHERE {_KEYS}) swept "
    "ORDER BY 1 LIMIT ?"
)


class _Erasure(NamedTuple):
    root: str
    job_id: str
    principal: str
    listed: str


def _first(root: str, job_id: str, principal: str) -> _Erasure:
    return _Erasure(root, job_id, principal, f"{job_id}/")


class Erasures:
    def __init__(self, database: Database, shard: int) -> None:
        self._database = database
        self._shard = shard
        self._last_root = ""

    async def begin(self, job_id: str, principal: str, now: float) -> list[str]:
        """Record the deletion and take its first step. Returns the jobs that this got to."""
        async with self._database.transaction() as sql:
            await sql.rows(_ADD, *_first(job_id, job_id, principal))
            return await self._step(sql, job_id, now)

    async def go_on(self, root: str, now: float) -> list[str]:
        """Returns the jobs that it got to. The rest are live, or another node is at them."""
        async with self._database.transaction() as sql:
            return await self._step(sql, root, now)

    async def is_done(self, root: str) -> bool:
        left = "SELECT 1 FROM arcp_erasures WHERE root = ? LIMIT 1"
        return not await self._database.rows(left, root)

    async def next_root(self) -> str | None:
        """Unfinished deletions take turns."""
        ((later, first),) = await self._database.rows(
            "SELECT (SELECT min(root) FROM arcp_erasures WHERE root > ?), "
            "(SELECT min(root) FROM arcp_erasures)",
            self._last_root,
        )
        self._last_root = later or first or ""
        return self._last_root or None

    async def _step(self, sql: Sql, root: str, now: float) -> list[str]:
        """The newest go first, so that a parent's children are erased before more are listed."""
        ready = [_Erasure(*row[:4]) for row in within_a_piece(await sql.rows(_READY, root, OWNERS))]
        if not ready:
            return []
        ids = [one.job_id for one in ready]
        await sql.rows(
            "UPDATE arcp_artifacts SET expires_at = 0 WHERE job_id {in} AND size >= 0", ids
        )
        await remove_jobs(sql, ids, self._shard, expired_by=now)
        locked = {id for (id,) in await sql.rows("SELECT id FROM arcp_jobs WHERE id {in}", ids)}
        gone = [id for id in ids if id not in locked]
        parents = {id for (id,) in await sql.rows(_PARENTS, root, gone)}
        done = [id for id in gone if id not in parents]
        await sql.rows("DELETE FROM arcp_erasures WHERE root = ? AND job_id {in}", root, done)
        room = OWNERS
        for parent in ready:
            if parent.job_id in parents and room > 0:
                room -= await self._list_children(sql, parent, room)
        return gone

    async def _list_children(self, sql: Sql, parent: _Erasure, limit: int) -> int:
        """Returns how many keys it has passed."""
        root, id, principal, listed = parent
        keys = principal, listed, f"{id}0", limit
        if not (found := within_a_piece(await sql.rows(_CHILDREN, *keys, *keys, limit))):
            return 0
        children = await _true_children(sql, id, found)
        await sql.many(_ADD, [_first(root, child, principal) for child in children])
        await sql.rows(
            "UPDATE arcp_erasures SET listed = ? WHERE root = ? AND job_id = ?",
            found[-1][0],
            root,
            id,
        )
        return len(found)


async def _true_children(sql: Sql, parent_id: str, found: Sequence[Row]) -> list[str]:
    """A caller may choose a key that begins with a job's id too."""
    specs = await sql.rows("SELECT id, spec FROM arcp_jobs WHERE id {in}", [r[1] for r in found])
    is_child = {id: decode_lineage(spec).parent_id == parent_id for id, spec in specs}
    return [id for key, id, _ in found if is_child.get(id, key.startswith(f"{parent_id}/child_"))]
