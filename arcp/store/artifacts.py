"""Stored artifacts, in pieces."""

from arcp.errors import InvalidRequest
from arcp.store.charges import ARTIFACT_ROW, ROW, charge
from arcp.store.database import Database, Sql
from arcp.store.rows import ArtifactRow

PINNED = "EXISTS (SELECT 1 FROM arcp_pins WHERE artifact_id = arcp_artifacts.id)"

# It takes the time twice.
_UNEXPIRED = (
    f"(expires_at IS NULL OR expires_at > ? OR {PINNED} OR EXISTS (SELECT 1 FROM arcp_heirs h "
    "JOIN arcp_jobs j ON j.id = h.job_id WHERE artifact_id = arcp_artifacts.id "
    "AND j.retain_until > ?))"
)
_COLUMNS = "id, principal, job_id, content_type, size, sha256, expires_at, name"


async def _lock_upload(sql: Sql, id: str, principal: str) -> int | None:
    """The size so far of the principal's upload, if that is open."""
    found = await sql.rows(
        "SELECT size FROM arcp_artifacts "
        "WHERE id = ? AND principal = ? AND sha256 IS NULL AND size >= 0 {for_update}",
        id,
        principal,
    )
    return found[0][0] if found else None


class Artifacts:
    def __init__(self, database: Database, shard: int) -> None:
        self._database = database
        self._shard = shard

    async def get(self, id: str, now: float) -> ArtifactRow | None:
        """The artifact, if it is complete and unexpired."""
        found = await self._database.rows(
            f"SELECT {_COLUMNS} FROM arcp_artifacts WHERE id = ? AND sha256 IS NOT NULL "
            f"AND {_UNEXPIRED}",
            id,
            now,
            now,
        )
        return ArtifactRow(*found[0]) if found else None

    async def owned(self, ids: list[str], principal: str, now: float) -> list[str]:
        """Those of `ids` that `get` would find, and that are the principal's."""
        found = await self._database.rows(
            "SELECT id, principal FROM arcp_artifacts WHERE id {in} AND sha256 IS NOT NULL "
            f"AND {_UNEXPIRED}",
            ids,
            now,
            now,
        )
        return [id for id, owner in found if owner == principal]

    async def add_piece(
        self, id: str, principal: str, start: int, data: bytes, abandon_at: float
    ) -> None:
        """Extend an upload, which is dropped at `abandon_at`. A repeated piece changes nothing."""
        async with self._database.transaction() as sql:
            if start == 0:
                await sql.rows(
                    "INSERT INTO arcp_artifacts (id, principal, size, expires_at) "
                    "VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING",
                    id,
                    principal,
                    abandon_at,
                )
            if await _lock_upload(sql, id, principal) != start:
                await self._require_stored(sql, id, principal, start + len(data))
                return
            overhead = (ARTIFACT_ROW if start == 0 else 0) + (ROW if data else 0)
            await sql.rows(
                "UPDATE arcp_artifacts SET size = ?, expires_at = ?, charged = charged + ? "
                "WHERE id = ?",
                start + len(data),
                abandon_at,
                overhead,
                id,
            )
            if data:
                await sql.rows("INSERT INTO arcp_pieces VALUES (?, ?, ?)", id, start, data)
            await charge(sql, {principal: len(data) + overhead}, self._shard)

    async def _require_stored(self, sql: Sql, id: str, principal: str, size: int) -> None:
        if not await sql.rows(
            "SELECT id FROM arcp_artifacts WHERE id = ? AND principal = ? AND size >= ?",
            id,
            principal,
            size,
        ):
            raise InvalidRequest(f"artifact {id} has no open upload that this piece continues")

    async def complete(self, row: ArtifactRow) -> None:
        """Close an upload. With a `job_id` the artifact takes that job's deadline."""
        async with self._database.transaction() as sql:
            expires_at = row.expires_at
            if row.job_id is not None:
                # If the job has ended meanwhile, its finish has not dated this artifact.
                job = await sql.rows(
                    "SELECT retain_until FROM arcp_jobs WHERE id = ? {for_share}", row.job_id
                )
                expires_at = job[0][0] if job else 0.0
            if await _lock_upload(sql, row.id, row.principal) is None:
                return
            size = len(row.content_type or "") + len((row.name or "").encode())
            await sql.rows(
                "UPDATE arcp_artifacts SET job_id = ?, content_type = ?, sha256 = ?, name = ?, "
                "expires_at = ?, charged = charged + ? WHERE id = ?",
                row.job_id,
                row.content_type,
                row.sha256,
                row.name,
                expires_at,
                size,
                row.id,
            )
            await charge(sql, {row.principal: size}, self._shard)

    async def read(self, id: str, offset: int) -> bytes:
        """From `offset` to the end of the piece that holds it."""
        found = await self._database.rows(
            "SELECT start, data FROM arcp_pieces WHERE artifact_id = ? AND start <= ? "
            "ORDER BY start DESC LIMIT 1",
            id,
            offset,
        )
        return bytes(found[0][1][offset - found[0][0] :]) if found else b""

    async def abandon(self, id: str, principal: str) -> None:
        """Let an unfinished upload expire now."""
        async with self._database.transaction() as sql:
            await sql.rows(
                "UPDATE arcp_artifacts SET expires_at = 0 "
                "WHERE id = ? AND principal = ? AND sha256 IS NULL AND expires_at > 0",
                id,
                principal,
            )

    async def release(self, id: str, principal: str) -> None:
        async with self._database.transaction() as sql:
            await sql.rows(
                "UPDATE arcp_artifacts SET expires_at = 0 WHERE id = ? AND principal = ?",
                id,
                principal,
            )
            await sql.rows("DELETE FROM arcp_heirs WHERE artifact_id = ?", id)
