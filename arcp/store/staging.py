"""Memos that are stored ahead of their job's row, so that no commit takes much at once.

A row of `arcp_staged` commits with each piece. It goes once its node has closed the stage or is
dead, and so can no longer store the job. If the job is not there by then, the memos are debris.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakValueDictionary

from arcp.errors import InvalidRequest
from arcp.ids import new_id
from arcp.store import sqlite
from arcp.store.charges import charge
from arcp.store.database import Database, Sql
from arcp.store.debris import JOB, OWNERS, note
from arcp.store.parts import PART_SIZE
from arcp.store.writes import AddMemo

_ROWS = 512
_MARK = (
    "INSERT INTO arcp_staged VALUES (?, ?, ?) "
    "ON CONFLICT (job_id) DO UPDATE SET node = excluded.node"
)
_LEFT = (
    "SELECT job_id FROM arcp_staged WHERE NOT job_id {in} "
    "AND (node = ? OR NOT EXISTS (SELECT 1 FROM arcp_nodes WHERE id = arcp_staged.node)) LIMIT ?"
)
_STORED = "SELECT coalesce(sum(bytes), 0) FROM arcp_usage WHERE principal = ?"
_INHERIT = (
    "INSERT INTO arcp_heirs SELECT ?, id FROM arcp_artifacts "
    "WHERE id {in} AND principal = ? AND job_id IS NOT NULL"
)


class Stage:
    """The job that is to have these memos must take `job_id`."""

    def __init__(self, staging: "Staging", principal: str, node: str) -> None:
        self.job_id = new_id("job")
        self.rest_of_input: list[AddMemo] | None = None  # It is set once the parts are stored.
        self._staging = staging
        self._principal = principal
        self._node = node
        # However many stages a principal has, a commit waits for only one piece of them.
        self._turn = staging.turns.setdefault(principal, asyncio.Lock())
        staging.open_ids.add(self.job_id)

    async def add(self, memos: Sequence[AddMemo], limit: float) -> None:
        """Raises if they would take the principal past `limit` stored bytes."""
        principal, left = self._principal, sum(len(memo.data) for memo in memos)
        for piece in _pieces(memos):
            size = sum(len(memo.data) for memo in piece)
            async with self._turn, self._staging.database.transaction() as sql:
                ((stored,),) = await sql.rows(_STORED, principal)
                if stored + left > limit:
                    raise InvalidRequest(
                        f"{principal} has reached the stored_bytes limit of {limit}: it has "
                        f"{stored}, and this takes {left}; delete jobs, or wait for them to expire",
                        retryable=True,
                    )
                await self._mark(sql)
                await sql.many(AddMemo.statement, [(self.job_id, m.name, m.data) for m in piece])
                await charge(sql, {principal: size}, self._staging.shard)
            left -= size
            await asyncio.sleep(0)  # SQLite's writes need not suspend.

    async def inherit(self, artifact_ids: list[str]) -> None:
        """Those that the principal's jobs have made will last as long as this job too."""
        for start in range(0, len(artifact_ids), _ROWS):
            async with self._turn, self._staging.database.transaction() as sql:
                await self._mark(sql)
                some = artifact_ids[start : start + _ROWS]
                await sql.rows(_INHERIT, self.job_id, some, self._principal)
            await asyncio.sleep(0)

    async def _mark(self, sql: Sql) -> None:
        await sql.rows(_MARK, self.job_id, self._principal, self._node)

    def close(self) -> None:
        """Its job has been stored, or never will be."""
        self._staging.open_ids.discard(self.job_id)


def _pieces(memos: Iterable[AddMemo]) -> Iterator[list[AddMemo]]:
    piece: list[AddMemo] = []
    size = 0
    for memo in memos:
        piece.append(memo)
        size += len(memo.data)
        if size >= PART_SIZE or len(piece) == _ROWS:
            yield piece
            piece, size = [], 0
    if piece:
        yield piece


class Staging:
    def __init__(self, database: Database, shard: int) -> None:
        self.database = database
        self.shard = shard
        self.open_ids: set[str] = set()
        self.turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def open(self, principal: str, node: str) -> Stage:
        return Stage(self, principal, node)

    async def clear_closed(self, node: str) -> bool:
        """`node` is this one. Returns whether it found any."""
        found = await self.database.rows(_LEFT, list(self.open_ids), node, OWNERS)
        # A stage may have been opened during the read.
        if not (ids := [id for (id,) in found if id not in self.open_ids]):
            return False
        async with self.database.transaction() as sql:
            sqlite.use_reserve(sql)
            locked = await sql.rows(
                "SELECT job_id, principal, EXISTS (SELECT 1 FROM arcp_jobs WHERE id = job_id) "
                "FROM arcp_staged WHERE job_id {in} {skip_locked}",
                ids,
            )
            await sql.rows("DELETE FROM arcp_staged WHERE job_id {in}", [row[0] for row in locked])
            await note(sql, JOB, {id: owner for id, owner, is_stored in locked if not is_stored})
        return bool(locked)
