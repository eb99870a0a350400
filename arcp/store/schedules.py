"""How far each schedule has come, and how each node defines it."""

from collections.abc import Sequence

from msgspec import Struct

from arcp.store.database import Database, Sql
from arcp.values import Status


class Progress(Struct):
    """A row of `arcp_schedules`."""

    name: str
    version: int
    node: str | None
    done_at: float
    last_at: float | None
    last_job_id: str | None
    last_problem: str | None


class Defined(Struct):
    """A schedule with its last job, unless that has expired."""

    description: bytes
    progress: Progress
    job_owner: str | None
    job_status: Status | None


_COLUMNS = ", ".join(f"progress.{name}" for name in Progress.__struct_fields__)
_DEFINE = (
    "INSERT INTO arcp_schedules (name, fingerprint, since, version, done_at) "
    "VALUES (?, ?, ?, 0, 0) ON CONFLICT (name) DO UPDATE "
    "SET fingerprint = excluded.fingerprint, since = excluded.since"
)


async def define(
    database: Database, node: str, now: float, schedules: Sequence[tuple[str, str, bytes]]
) -> dict[str, float]:
    """Each has its name, fingerprint and description. Returns since when each is unchanged."""
    known = await database.rows(
        "SELECT name, fingerprint, since FROM arcp_schedules WHERE name {in}",
        [name for name, _, _ in schedules],
    )
    since = {(name, fingerprint): time for name, fingerprint, time in known}
    for name, fingerprint, _ in schedules:
        if (name, fingerprint) not in since:
            # A transaction for each, since a commit that records ticks locks rows in any order.
            async with database.transaction() as sql:
                await sql.rows(_DEFINE, name, fingerprint, now)
    async with database.transaction() as sql:
        gone = await sql.rows(
            "SELECT node, name FROM arcp_schedule_definitions "
            "WHERE node NOT IN (SELECT id FROM arcp_nodes) {skip_locked}"
        )
        await sql.many("DELETE FROM arcp_schedule_definitions WHERE node = ? AND name = ?", gone)
        await sql.many(
            "INSERT INTO arcp_schedule_definitions VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
            [(node, name, now, description) for name, _, description in schedules],
        )
    return {name: since.get((name, fingerprint), now) for name, fingerprint, _ in schedules}


async def defined(sql: Sql, now: float) -> list[Defined]:
    """Those that some member defines, by name, each as the newest of them describes it."""
    found = await sql.rows(
        f"SELECT own.data, job.principal, job.status, {_COLUMNS} FROM arcp_schedules progress "
        "JOIN arcp_schedule_definitions own ON own.name = progress.name "
        "LEFT JOIN arcp_jobs job ON job.id = progress.last_job_id "
        "AND (job.retain_until IS NULL OR job.retain_until > ?) "
        "WHERE own.node IN (SELECT id FROM arcp_nodes) "
        "ORDER BY own.name, own.defined_at, own.node",
        now,
    )
    every = (Defined(data, Progress(*row), owner, status) for data, owner, status, *row in found)
    return list({one.progress.name: one for one in every}.values())


async def read(sql: Sql, name: str) -> tuple[Progress, bool]:
    """The row, and whether its `node` is a member."""
    ((is_member, *row),) = await sql.rows(
        f"SELECT (SELECT 1 FROM arcp_nodes WHERE id = progress.node), {_COLUMNS} "
        "FROM arcp_schedules progress WHERE name = ?",
        name,
    )
    return Progress(*row), bool(is_member)


async def replace(database: Database, changed: Progress) -> bool:
    """Store a row that was read and then changed. False if another node has come between."""
    async with database.transaction() as sql:
        unchanged = "SELECT 1 FROM arcp_schedules WHERE name = ? AND version = ? {skip_locked}"
        if not await sql.rows(unchanged, changed.name, changed.version):
            return False
        await sql.rows(
            "UPDATE arcp_schedules SET version = version + 1, node = ?, done_at = ?, last_at = ?, "
            "last_problem = ? WHERE name = ?",
            changed.node,
            changed.done_at,
            changed.last_at,
            changed.last_problem,
            changed.name,
        )
    return True
