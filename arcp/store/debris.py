"""Deleting the rows that belonged to jobs, sessions and artifacts, one bounded piece at a time.

An owner goes first, and with it every way to reach its other rows. What the same transaction has
no room for is noted in `arcp_debris`, so the work goes on after a crash and on any node.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from arcp.store import sqlite
from arcp.store.charges import ROW, charge
from arcp.store.database import Database, Row, Sql

# One transaction deletes this much, or else one row. Each of a row's pages is read to free it.
PIECE_BYTES = 4 * 1024 * 1024
PIECE_ROWS = 2048
OWNERS = 256
_FIRST_LOOK = 32

NOBODY = ""  # This is the principal of a session that version 1 stored, and did not charge for.


class _Table(NamedTuple):
    name: str
    owner: str
    key: str  # With the owner, this is the primary key.
    size: str = "0"
    overhead: int | None = None  # A row gives back its size and this. With `None`, nothing.


class Kind(NamedTuple):
    name: str  # This is a stored format.
    tables: tuple[_Table, ...]
    watchers_by: str | None = None


JOB = Kind(
    "job",
    (
        _Table("arcp_log", "job_id", "last", "length(data)", 0),
        _Table("arcp_memos", "job_id", "name", "length(data)", 0),
        _Table("arcp_calls", "job_id", "number", "length(data)", 0),
        _Table("arcp_signals", "job_id", "id", "length(body) + coalesce(length(reply), 0)"),
        _Table("arcp_marks", "job_id", "pos"),
        _Table("arcp_pins", "job_id", "artifact_id"),
        _Table("arcp_heirs", "job_id", "artifact_id"),
        _Table("arcp_labels", "job_id", "label"),
        _Table("arcp_approvers", "job_id", "principal"),
    ),
    watchers_by="job_id",
)
SESSION = Kind(
    "session",
    (_Table("arcp_ledger", "session_id", "number", "length(data)", ROW),),
    watchers_by="session_id",
)
ARTIFACT = Kind("artifact", (_Table("arcp_pieces", "artifact_id", "start", "length(data)", 0),))
_KINDS = {kind.name: kind for kind in (JOB, SESSION, ARTIFACT)}


def within_a_piece(found: Sequence[Row], room: int = PIECE_BYTES) -> Sequence[Row]:
    """The first rows whose sizes, in their last column, fit the room. There is at least one."""
    for count, row in enumerate(found):
        room -= row[-1]
        if room < 0:
            return found[: count or 1]
    return found


async def note(sql: Sql, kind: Kind, owners: dict[str, str]) -> None:
    """Leave the rows of these owners, whose principals it has, to be deleted later."""
    await sql.many(
        "INSERT INTO arcp_debris VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [(principal, kind.name, id) for id, principal in owners.items()],
    )


class Piece:
    """What one transaction deletes. It needs little free room, since it inserts only afterwards."""

    def __init__(self, sql: Sql, kind: Kind) -> None:
        self.usage: Counter[str] = Counter()
        self._sql = sql
        self._kind = kind
        self._bytes, self._rows = PIECE_BYTES, PIECE_ROWS

    async def clear(self, owners: dict[str, str]) -> bool:
        """Delete rows of the `owners`, whose principals it has. Returns whether none is left."""
        ids = list(owners)
        for table in self._kind.tables:
            if not await self._clear(table, owners):
                return False
        if self._kind.watchers_by and not await self._clear_watchers(ids):
            return False
        if self._kind is ARTIFACT:
            # A client chooses the id, so the row keeps that taken until the last piece has gone.
            for principal, charged in await self._sql.rows(
                "SELECT principal, charged FROM arcp_artifacts WHERE id {in} {for_update}", ids
            ):
                self.usage[principal] -= charged
            await self._sql.rows("DELETE FROM arcp_artifacts WHERE id {in}", ids)
        return True

    async def clear_or_note(self, owners: dict[str, str]) -> bool:
        """Like `clear`, for owners that go in this transaction. What is left becomes debris."""
        if await self.clear(owners):
            return True
        await note(self._sql, self._kind, owners)
        return False

    async def _clear(self, table: _Table, owners: dict[str, str]) -> bool:
        if self._bytes <= 0:
            return False
        name, owner, key = table.name, table.owner, table.key
        found = await self._first_rows(table, list(owners))
        if not (taken := self._fitting(found)):
            return True
        sizes: Counter[str] = Counter()
        for id, _, size in taken:
            sizes[id] += size + (table.overhead or 0)
        for id, size in sizes.items() if table.overhead is not None else ():
            self.usage[owners[id]] -= size
        self._bytes -= sizes.total()
        self._rows -= len(taken)
        emptied = len(taken) == len(found) and self._rows > 0
        id, last, size = taken[-1]
        if oversized := size > PIECE_BYTES:
            sqlite.expect_large(self._sql)
        if oversized or not emptied:
            await self._sql.many(
                f"DELETE FROM {name} WHERE {owner} = ? AND {key} <= ?", [(id, last)]
            )
            del sizes[id]
        if sizes:
            await self._sql.rows(f"DELETE FROM {name} WHERE {owner} {{in}}", list(sizes))
        return emptied

    async def _first_rows(self, table: _Table, ids: list[str]) -> Sequence[Row]:
        """Enough to fill the piece. A few large rows do, and each takes a page's read to find."""
        columns = f"{table.owner}, {table.key}"
        select = f"SELECT {columns}, {table.size} FROM {table.name} WHERE {table.owner} {{in}}"
        limit = _FIRST_LOOK
        while True:
            limit = min(limit, self._rows)
            found = await self._sql.rows(f"{select} ORDER BY {columns} LIMIT ?", ids, limit)
            if len(found) < limit or limit == self._rows or len(self._fitting(found)) < limit:
                return found
            limit *= 8

    def _fitting(self, found: Sequence[Row]) -> Sequence[Row]:
        return within_a_piece(found, self._bytes)

    async def _clear_watchers(self, ids: list[str]) -> bool:
        """Such a row goes with its job or with its session, and two nodes may be at each."""
        found = await self._sql.rows(
            "SELECT job_id, session_id, principal FROM arcp_watchers "
            f"WHERE {self._kind.watchers_by} {{in}} LIMIT ? {{skip_locked}}",
            ids,
            self._rows,
        )
        if found:
            await self._sql.many(
                "DELETE FROM arcp_watchers WHERE job_id = ? AND session_id = ?",
                [row[:2] for row in found],
            )
        for _, _, principal in found:
            self.usage[principal or NOBODY] -= ROW
        return len(found) < self._rows

    async def settle(self, shard: int) -> None:
        """Give back what was charged. It comes last in the transaction."""
        del self.usage[NOBODY]
        await charge(self._sql, self.usage, shard)


class Debris:
    """Principals take turns, so that a large deletion holds up nobody else's."""

    def __init__(self, database: Database, shard: int) -> None:
        self._database = database
        self._shard = shard
        self._last: Row = ("", "")

    async def clear_a_piece(self) -> bool:
        """Returns whether it found one to delete."""
        first = "SELECT principal, kind FROM arcp_debris {} ORDER BY principal, kind LIMIT 1"
        if not (oldest := await self._database.rows(first.format(""))):
            return False
        later = first.format("WHERE (principal, kind) > (?, ?)")
        self._last = principal, kind = (await self._database.rows(later, *self._last) or oldest)[0]
        return await self._clear(principal, _KINDS[kind], "")

    async def clear_a_piece_of(self, principal: str, kind: Kind, ids: list[str]) -> bool:
        """Like `clear_a_piece`, for these owners alone."""
        return await self._clear(principal, kind, "AND id {in}", ids)

    async def _clear(self, principal: str, kind: Kind, which: str, *values: object) -> bool:
        async with self._database.transaction() as sql:
            theirs = "FROM arcp_debris WHERE principal = ? AND kind = ?"
            select = f"SELECT id {theirs} {which} ORDER BY id LIMIT ? {{skip_locked}}"
            found = await sql.rows(select, principal, kind.name, *values, OWNERS)
            if not (ids := [row[0] for row in found]):
                return False
            piece = Piece(sql, kind)
            if await piece.clear(dict.fromkeys(ids, principal)):
                await sql.rows(f"DELETE {theirs} AND id {{in}}", principal, kind.name, ids)
            await piece.settle(self._shard)
        return True
