"""Expired jobs and artifacts that are still needed, filed under the session or job that needs them.

Such a row is out of the sweeper's way. While its holder stays as it is, it costs no read or write.
"""

from collections.abc import Sequence
from typing import NamedTuple

from arcp.store.database import Database, Sql
from arcp.store.debris import OWNERS, within_a_piece

_NOTE = (
    "INSERT INTO arcp_holders VALUES (?, ?) ON CONFLICT (id) "
    "DO UPDATE SET version = arcp_holders.version + 1"
)
_HOLDERS = (
    "SELECT h.id, version, "
    "EXISTS (SELECT 1 FROM arcp_jobs WHERE id = h.id AND retain_until IS NULL), "
    "(SELECT epoch FROM arcp_sessions WHERE id = h.id), "
    "(SELECT node FROM arcp_sessions WHERE id = h.id) FROM arcp_holders h"
)


class Holder(NamedTuple):
    id: str
    version: float  # It changes whenever more is filed under this holder.
    is_live_job: bool
    epoch: int | None  # Only a stored session has one.
    node: str | None


async def note_holders(sql: Sql, holders: set[str], now: float) -> None:
    await sql.many(_NOTE, [(id, now) for id in sorted(holders)])


class Holds:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def holders(self, after: str, limit: int) -> list[Holder]:
        page = f"{_HOLDERS} WHERE h.id > ? ORDER BY h.id LIMIT ?"
        return [Holder(*row) for row in await self._database.rows(page, after, limit)]

    async def holders_among(self, ids: list[str]) -> list[Holder]:
        found = await self._database.rows(_HOLDERS + " WHERE h.id {in}", ids)
        return [Holder(*row) for row in found]

    async def jobs_of(self, holder: str, after: str) -> list[str]:
        """A page of them, which is small enough to release in one transaction."""
        found = await self._database.rows(
            "SELECT id, length(spec) + length(state) FROM arcp_jobs WHERE held_by = ? AND id > ? "
            "ORDER BY id LIMIT ?",
            holder,
            after,
            OWNERS,
        )
        return [row[0] for row in within_a_piece(found)]

    async def release_jobs(self, ids: Sequence[str]) -> None:
        """Give them back to the sweeper, which may find that another holder needs them."""
        async with self._database.transaction() as sql:
            await sql.rows(
                "UPDATE arcp_jobs SET held_by = NULL, sweep_at = retain_until "
                "WHERE id IN (SELECT id FROM arcp_jobs WHERE id {in} {skip_locked})",
                list(ids),
            )

    async def release_artifacts(self, holder: str) -> bool:
        """Returns whether it released any."""
        held = "SELECT id FROM arcp_artifacts WHERE held_by = ? LIMIT ?"
        if not await self._database.rows(held, holder, 1):
            return False
        async with self._database.transaction() as sql:
            ids = [row[0] for row in await sql.rows(held + " {skip_locked}", holder, OWNERS)]
            await sql.rows("UPDATE arcp_artifacts SET held_by = NULL WHERE id {in}", ids)
        return bool(ids)

    async def dismiss(self, holders: list[Holder]) -> None:
        """Forget each, unless something is still filed under it."""
        async with self._database.transaction() as sql:
            await sql.many(
                "DELETE FROM arcp_holders WHERE id = ? AND version = ? "
                "AND NOT EXISTS (SELECT 1 FROM arcp_jobs WHERE held_by = arcp_holders.id) "
                "AND NOT EXISTS (SELECT 1 FROM arcp_artifacts WHERE held_by = arcp_holders.id)",
                sorted((holder.id, holder.version) for holder in holders),
            )
