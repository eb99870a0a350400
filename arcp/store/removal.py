"""Turning jobs into tombstones, for the sweeper and for a caller's delete."""

import math

import msgspec

from arcp.store.database import Sql
from arcp.store.debris import JOB, Piece
from arcp.store.tombstones import entomb


class _Lineage(msgspec.Struct):
    """The part of a spec that deleting needs."""

    parent_id: str | None = None


decode_lineage = msgspec.json.Decoder(_Lineage).decode


async def remove_jobs(sql: Sql, ids: list[str], shard: int, *, expired_by: float = math.inf) -> int:
    """They must have ended. Returns how many it got to: another node may be at the rest."""
    deleted = await sql.rows(
        "SELECT id, principal, idempotency_key, fingerprint, finished_at, retain_until, "
        "charged FROM arcp_jobs WHERE id {in} {skip_locked}",
        ids,
    )
    if not deleted:
        return 0
    piece, owners = Piece(sql, JOB), {row[0]: row[1] for row in deleted}
    for row in deleted:
        piece.usage[row[1]] -= row[6]
    await sql.rows("DELETE FROM arcp_jobs WHERE id {in}", list(owners))
    # Nobody writes the tab of a job that is locked.
    tabs = "FROM arcp_tabs WHERE job_id {in}"
    if found := await sql.rows(f"SELECT job_id, bytes {tabs}", list(owners)):
        await sql.rows(f"DELETE {tabs}", list(owners))
    for id, size in found:
        piece.usage[owners[id]] -= size
    await piece.clear_or_note(owners)
    await entomb(sql, [(*row[:5], min(row[5], expired_by)) for row in deleted], piece.usage)
    await piece.settle(shard)
    return len(deleted)
