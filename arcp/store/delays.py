"""Jobs with a delayed start. Until then each is a row with no owner, due at its start."""

from collections.abc import Callable

from arcp.store import rows
from arcp.store.database import Database, Sql
from arcp.store.rows import JobSpec

_DUE = (
    "SELECT id, agent, spec FROM arcp_jobs "
    "WHERE id IN (SELECT id FROM arcp_jobs WHERE due_at <= ? ORDER BY due_at LIMIT ?) "
    # No index has this test, which a row must pass again once it is locked.
    "AND coalesce(node, '') = '' AND wake_at + 0 = 2e18"
)
_RELEASE = "UPDATE arcp_jobs SET wake_at = NULL, due_at = ?, queued_at = ? WHERE id = ?"


async def glance(sql: Sql, now: float) -> tuple[bool, float | None]:
    """Whether any job is due, delayed or not, and when the next one is."""
    first = "SELECT due_at FROM arcp_jobs WHERE due_at {} ? ORDER BY due_at LIMIT 1"
    statement = f"SELECT ({first.format('<=')}), ({first.format('>')})"
    ((past, coming),) = await sql.rows(statement, now, now)
    return past is not None, coming


async def release(
    database: Database, now: float, limit: int, deadline_of: Callable[[JobSpec], float | None]
) -> set[str]:
    """Of the first `limit` due jobs, queue those whose start has come. Returns their agents."""
    if not await database.rows(_DUE + " LIMIT 1", now, limit):
        return set()
    agents, changes = set(), []
    async with database.transaction() as sql:
        for id, agent, data in await sql.rows(_DUE + " {skip_locked}", now, limit):
            spec = rows.decode_spec(data)
            # It is also due if a node died with it in hand, or at a deadline of its parent's.
            if spec.start_at is not None and spec.start_at <= now:
                agents.add(agent)
                changes.append((deadline_of(spec), spec.start_at, id))
        if changes:
            await sql.many(_RELEASE, changes)
    return agents
