"""Outstanding credentials: their sealed values, and those that wait to be revoked."""

from collections.abc import Sequence

from arcp.store.database import Database, Row


class Credentials:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def sealed(self, job_id: str) -> Sequence[Row]:
        """The id and the sealed form of each credential that the job holds now."""
        return await self._database.rows(
            "SELECT id, sealed FROM arcp_credentials WHERE job_id = ? AND sealed IS NOT NULL",
            job_id,
        )

    async def claim_due(self, now: float, again_at: float, limit: int) -> Sequence[Row]:
        """The id, job and failure count of credentials to revoke; they fall due again by itself."""
        due = (
            "SELECT id, job_id, failures FROM arcp_credentials WHERE revoke_at <= ? "
            "ORDER BY revoke_at LIMIT ?"
        )
        if not await self._database.rows(due, now, limit):
            return []
        async with self._database.transaction() as sql:
            found = await sql.rows(due + " {skip_locked}", now, limit)
            ids = [row[0] for row in found]
            await sql.rows("UPDATE arcp_credentials SET revoke_at = ? WHERE id {in}", again_at, ids)
        return found

    async def revoked(self, id: str) -> None:
        async with self._database.transaction() as sql:
            await sql.rows("DELETE FROM arcp_credentials WHERE id = ?", id)

    async def failed(self, id: str, error: str, again_at: float) -> None:
        # The text is another service's, and a database may refuse a NUL or lack a character.
        error = error.replace("\0", " ").encode("ascii", "backslashreplace").decode()
        async with self._database.transaction() as sql:
            await sql.rows(
                "UPDATE arcp_credentials SET failures = failures + 1, last_error = ?, "
                "revoke_at = ? WHERE id = ?",
                error,
                again_at,
                id,
            )

    async def count_unrevoked(self, due_by: float) -> int:
        """Those whose revocation has failed, and those that were due by then and still wait."""
        ((count,),) = await self._database.rows(
            "SELECT count(*) FROM arcp_credentials WHERE failures > 0 OR revoke_at <= ?", due_by
        )
        return int(count)

    async def unrevoked(self) -> Sequence[Row]:
        """The id, job, failure count and last error of each whose revocation has failed."""
        return await self._database.rows(
            "SELECT id, job_id, failures, last_error FROM arcp_credentials WHERE failures > 0"
        )
