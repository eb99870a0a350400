"""Reading the queue by lanes. A lane is one principal's unowned jobs of one agent.

No statement here reads further into a lane than it is asked to, however long that is. Each sorts
by all of its index's columns, so that no other index can serve it.
"""

from typing import NamedTuple

from arcp.store.database import Sql

QUEUED = "node IS NULL AND finished_at IS NULL AND wake_at IS NULL AND status = 'pending'"
ASIDE = "wake_at IS NOT NULL AND node IS NULL"
# With `<`, SQLite would take this for the end of a range, and read all that sleep.
_TIMED = f"{ASIDE} AND wake_at <> 1e18"

# So many due jobs are sorted by their rank. Of more, those that have waited longest are.
FEW_DUE = 128

# The bytes that a start reads. Each call counts as a page, so that a long log need not be summed.
_SIZE = (
    "length(spec) + length(state) "
    "+ (SELECT coalesce(sum(size), 0) FROM (SELECT length(data) AS size FROM arcp_memos "
    "WHERE job_id = arcp_jobs.id LIMIT 256) memos) "
    "+ (SELECT coalesce(sum(size + 4096), 0) FROM (SELECT length(data) AS size FROM arcp_calls "
    "WHERE job_id = arcp_jobs.id LIMIT 256) calls)"
)
_GLANCE = (
    f"SELECT value, (SELECT 1 FROM arcp_jobs WHERE {QUEUED} AND agent = value "
    "ORDER BY principal, rank, created_at LIMIT 1), "
    f"(SELECT min(wake_at) FROM arcp_jobs WHERE {ASIDE} AND agent = value), "
    f"(SELECT min(wake_at) FROM arcp_jobs WHERE {ASIDE} AND agent = value AND wake_at > ?) "
    "FROM {each}"
)
_QUEUED_HEADS = (
    f"SELECT id, rank, created_at, max_running, {_SIZE} FROM arcp_jobs WHERE {QUEUED} "
    "AND agent = ? AND principal = ? ORDER BY rank, created_at LIMIT ? {skip_locked}"
)
_WOKEN_HEADS = (
    f"SELECT id, rank, wake_at, max_running, {_SIZE} FROM arcp_jobs WHERE id IN ("
    f"SELECT id FROM arcp_jobs WHERE id IN (SELECT id FROM arcp_jobs WHERE {_TIMED} AND agent = ? "
    "AND principal = ? AND wake_at <= ? ORDER BY principal, wake_at LIMIT ?) "
    # No index has this test, which a row must pass again once it is locked.
    "AND coalesce(node, '') = '' AND wake_at + 0 <= ? "
    "ORDER BY rank, wake_at LIMIT ? {skip_locked}) ORDER BY rank, wake_at"
)


def _hops(which: str, order: str) -> str:
    """It hops from the first job of one lane to that of the next."""
    first = f"SELECT id FROM arcp_jobs WHERE {which} AND agent = ? AND principal >"
    one = f"ORDER BY principal, {order} LIMIT 1"
    return (
        "WITH RECURSIVE lanes (name, cap, wakes, number) AS ("
        f"SELECT principal, max_running, wake_at, 1 FROM arcp_jobs WHERE id = ({first} ? {one}) "
        "UNION ALL SELECT head.principal, head.max_running, head.wake_at, lanes.number + 1 "
        "FROM lanes CROSS JOIN arcp_jobs head "
        f"WHERE head.id = ({first} lanes.name {one}) AND lanes.number < ?"
        ") SELECT name, cap, wakes FROM lanes ORDER BY number"
    )


_QUEUED_LANES = _hops(QUEUED, "rank, created_at")
_TIMED_LANES = _hops(_TIMED, "wake_at")


class Glance(NamedTuple):
    """What the store holds for one agent."""

    agent: str
    has_queued: bool
    has_due: bool
    next_wake: float | None


class Front(NamedTuple):
    """A lane, by its first job."""

    principal: str
    max_running: int | None
    wake_at: float | None


class Head(NamedTuple):
    """One of the first jobs of a lane."""

    id: str
    rank: int
    since: float
    max_running: int | None
    size: int


async def glance(sql: Sql, agents: list[str], now: float) -> list[Glance]:
    return [
        Glance(agent, bool(queued), first_wake is not None and first_wake <= now, next_wake)
        for agent, queued, first_wake, next_wake in await sql.rows(_GLANCE, now, agents)
    ]


async def fronts(sql: Sql, agent: str, after: str, limit: int, *, woken: bool) -> list[Front]:
    """The lanes of the principals that follow `after`. Those to be `woken` need not be due."""
    statement = _TIMED_LANES if woken else _QUEUED_LANES
    return [Front(*row) for row in await sql.rows(statement, agent, after, agent, limit)]


async def few_due(sql: Sql, agent: str, now: float) -> list[Front] | None:
    """All lanes with due jobs, unless those jobs are many. Lanes that sleep on cost it nothing."""
    found = await sql.rows(
        f"SELECT principal, max_running, wake_at FROM arcp_jobs WHERE {ASIDE} "
        "AND agent = ? AND wake_at <= ? ORDER BY wake_at LIMIT ?",
        agent,
        now,
        FEW_DUE + 1,
    )
    if len(found) > FEW_DUE:
        return None
    return list({row[0]: Front(*row) for row in reversed(found)}.values())


async def queued_heads(sql: Sql, agent: str, principal: str, limit: int) -> list[Head]:
    """It locks them, and passes over those that another node has locked."""
    return [Head(*row) for row in await sql.rows(_QUEUED_HEADS, agent, principal, limit)]


async def woken_heads(sql: Sql, agent: str, principal: str, now: float, limit: int) -> list[Head]:
    """Like `queued_heads`."""
    found = await sql.rows(_WOKEN_HEADS, agent, principal, now, limit + FEW_DUE, now, limit)
    return [Head(*row) for row in found]


async def queued_among(sql: Sql, ids: list[str]) -> list[tuple[str, str, Head]]:
    """Those of `ids` that are queued, in order, with their agent and principal. It locks none."""
    found = await sql.rows(
        f"SELECT agent, principal, id, rank, created_at, max_running, {_SIZE} FROM arcp_jobs "
        # No index has this test, so the ids select the rows.
        "WHERE id {in} AND coalesce(node, status) = 'pending' AND coalesce(wake_at, 0) = 0 "
        "ORDER BY rank, created_at",
        ids,
    )
    return [(row[0], row[1], Head(*row[2:])) for row in found]


async def sizes(sql: Sql, ids: list[str]) -> dict[str, int]:
    found = await sql.rows(f"SELECT id, {_SIZE} FROM arcp_jobs WHERE id {{in}}", ids)
    return {row[0]: row[1] for row in found}
