"""Which nodes live, and what happens to the work of one that does not."""

from collections.abc import Sequence

from arcp.store.database import Database, Row, Sql, StoreError
from arcp.store.schema import MIGRATIONS

_LOST_COMMITS = "the database has lost commits that it had confirmed"


class Replaced(StoreError):
    """This node was declared dead, and others have its work."""

    def __init__(self, why: str = "this node was away too long and has been replaced") -> None:
        super().__init__(why)


async def require_member(sql: Sql, node: str) -> None:
    """Keep the node from being declared dead until `sql` ends, or raise if it has been."""
    if not await sql.rows("SELECT id FROM arcp_nodes WHERE id = ? {for_key_share}", node):
        raise Replaced


async def count_commit(sql: Sql, node: str, number: int) -> bool:
    """Like `require_member`. False if the node's commit `number` has landed already."""
    if await sql.rows(
        "UPDATE arcp_commits SET number = ? WHERE node = ? AND number = ? RETURNING node",
        number,
        node,
        number - 1,
    ):
        return True
    found = await sql.rows("SELECT number FROM arcp_commits WHERE node = ?", node)
    if not found:
        raise Replaced
    if found[0][0] < number:  # a replica that lagged took over: appending would leave holes
        raise Replaced(_LOST_COMMITS)
    return False


class Nodes:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def join(self, node: str, now: float, report: bytes) -> None:
        async with self._database.transaction() as sql:
            await sql.rows(
                "INSERT INTO arcp_nodes VALUES (?, ?, ?, ?)", node, now, report, len(MIGRATIONS)
            )
            await sql.rows("INSERT INTO arcp_commits VALUES (?, 0)", node)

    async def beat(self, node: str, now: float, report: bytes, commits: int = 0) -> None:
        """It checks the `commits` that were confirmed, since an idle node may make no more."""
        # The loop may block at any await. In a transaction the row would then stay locked against
        # the stand-in, and `now` may be old by the time that it is sent.
        found = await self._database.rows(
            "UPDATE arcp_nodes SET report = ?, "
            "seen_at = greatest(?, extract(epoch FROM clock_timestamp())::float8) WHERE id = ? "
            "RETURNING (SELECT number FROM arcp_commits WHERE node = arcp_nodes.id)",
            report,
            now,
            node,
        )
        if not found:
            raise Replaced
        if found[0][0] < commits:
            raise Replaced(_LOST_COMMITS)

    async def all(self) -> Sequence[Row]:
        """Each node's id, when it was last seen, and its report."""
        return await self._database.rows("SELECT id, seen_at, report FROM arcp_nodes ORDER BY id")

    async def remove(self, node: str, *, seen_by: float, sessions_until: float) -> bool:
        """Free the node's jobs, sessions and hooks' calls, unless it was seen after `seen_by`."""
        async with self._database.transaction() as sql:
            if not await sql.rows(
                "SELECT id FROM arcp_nodes WHERE id = ? AND seen_at <= ? {for_update}",
                node,
                seen_by,
            ):
                return False
            await sql.rows("DELETE FROM arcp_nodes WHERE id = ?", node)
            await sql.rows("DELETE FROM arcp_commits WHERE node = ?", node)
            await sql.rows("DELETE FROM arcp_places WHERE node = ?", node)
            await sql.rows(
                "UPDATE arcp_jobs SET node = NULL, due_at = 0 "
                "WHERE finished_at IS NULL AND node = ?",
                node,
            )
            await sql.rows(
                "UPDATE arcp_sessions SET node = NULL, expires_at = ? WHERE node = ?",
                sessions_until,
                node,
            )
            await sql.rows(
                "UPDATE arcp_hook_calls SET node = NULL, due_at = 0 WHERE node = ?", node
            )
            return True
