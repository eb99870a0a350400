"""The hooks that the store knows, and the calls of them that are owed."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from arcp.store import charges, sqlite
from arcp.store.database import Database, Sql
from arcp.store.nodes import require_member

_FIRST = 192  # A look reads this many of a hook's calls, which is more than a node makes at once.
_LANES = 64
_DROPPED_AT_ONCE = 64
_SHARD = 0  # Only the sum of a principal's shards has a meaning.

_HEAD = "id, principal, due_at, charged"
_NEXT_LANE = (
    "SELECT id FROM arcp_hook_calls WHERE hook = ? AND principal > {after} "
    "ORDER BY hook, principal, due_at, id LIMIT 1"
)
# It hops from the first call of one principal to that of the next.
_LANE_HEADS = (
    "WITH RECURSIVE lanes (call, name, due, size, number) AS ("
    f"SELECT {_HEAD}, 1 FROM arcp_hook_calls WHERE id = ({_NEXT_LANE.format(after='?')}) "
    f"UNION ALL SELECT {_HEAD}, lanes.number + 1 FROM lanes CROSS JOIN arcp_hook_calls "
    f"WHERE id = ({_NEXT_LANE.format(after='lanes.name')}) AND lanes.number < ?"
    ") SELECT call, name, due, size FROM lanes ORDER BY number"
)
# No index has the test of the time, so the ids select the rows.
_CALLS = (
    "SELECT id, principal, job_id, failures, failing_since, charged, data FROM arcp_hook_calls "
    "WHERE id {in} AND due_at + 0 <= ? ORDER BY due_at, id"
)


class Head(NamedTuple):
    """As much of a call as the choice among them needs."""

    id: str
    principal: str
    due_at: float
    size: int


class OwedCall(NamedTuple):
    id: str
    principal: str
    job_id: str
    failures: int
    failing_since: float | None
    size: int
    data: bytes


class Retry(NamedTuple):
    due_at: float
    failing_since: float
    id: str


class HookCalls:
    def __init__(self, database: Database) -> None:
        self._database = database

    # Hooks

    async def keep(self, hooks: Collection[str], now: float) -> None:
        """Note that some node has these."""
        async with self._database.transaction() as sql:
            sqlite.use_reserve(sql)
            await sql.many(
                "INSERT INTO arcp_hooks VALUES (?, ?) "
                "ON CONFLICT (hook) DO UPDATE SET seen_at = excluded.seen_at",
                [(hook, now) for hook in sorted(hooks)],
            )

    async def last_seen(self) -> dict[str, float]:
        found = await self._database.rows("SELECT hook, seen_at FROM arcp_hooks")
        return {row[0]: row[1] for row in found}

    async def drop_some(self, hook: str, *, seen_by: float) -> int:
        """Delete a few of the hook's calls, unless a node has had it after `seen_by`."""
        async with self._database.transaction() as sql:
            sqlite.use_reserve(sql)
            found = await sql.rows(
                "SELECT id FROM arcp_hook_calls WHERE hook = "
                "(SELECT hook FROM arcp_hooks WHERE hook = ? AND seen_at <= ?) LIMIT ?",
                hook,
                seen_by,
                _DROPPED_AT_ONCE,
            )
            return await _delete(sql, [row[0] for row in found])

    async def forget(self, hook: str, *, seen_by: float) -> None:
        async with self._database.transaction() as sql:
            sqlite.use_reserve(sql)
            await sql.rows("DELETE FROM arcp_hooks WHERE hook = ? AND seen_at <= ?", hook, seen_by)

    # Calls

    async def count(self) -> dict[str, int]:
        found = await self._database.rows(
            "SELECT hook, count(*) FROM arcp_hook_calls GROUP BY hook"
        )
        return {row[0]: int(row[1]) for row in found}

    async def first(self, hook: str) -> tuple[list[Head], bool]:
        """The calls that fall due first, and whether there may be more."""
        found = await self._database.rows(
            f"SELECT {_HEAD} FROM arcp_hook_calls WHERE hook = ? ORDER BY hook, due_at, id LIMIT ?",
            hook,
            _FIRST,
        )
        return [Head(*row) for row in found], len(found) == _FIRST

    async def first_of_each(self, hook: str, after: str) -> tuple[list[Head], bool]:
        """Like `first`, with one call for each of the principals that follow `after`."""
        found = await self._database.rows(_LANE_HEADS, hook, after, hook, _LANES)
        return [Head(*row) for row in found], len(found) == _LANES

    async def take(
        self, ids: list[str], node: str, *, due_by: float, until: float
    ) -> list[OwedCall]:
        """Those that no other node has taken. They fall due again at `until`, or as `node` goes."""
        if not self._database.shared:
            return [OwedCall(*row) for row in await self._database.rows(_CALLS, ids, due_by)]
        async with self._database.transaction() as sql:
            await require_member(sql, node)
            found = await sql.rows(_CALLS + " {skip_locked}", ids, due_by)
            await sql.rows(
                "UPDATE arcp_hook_calls SET node = ?, due_at = ? WHERE id {in}",
                node,
                until,
                [row[0] for row in found],
            )
        return [OwedCall(*row) for row in found]

    async def give_back(self, ids: list[str], node: str) -> None:
        """Make those due again that `node` has taken."""
        async with self._database.transaction() as sql:
            await sql.rows(
                "UPDATE arcp_hook_calls SET node = NULL, due_at = 0 WHERE id {in} AND node = ?",
                ids,
                node,
            )

    async def settle(self, done: list[str], retries: Sequence[Retry]) -> None:
        async with self._database.transaction() as sql:
            sqlite.use_reserve(sql)
            if retries:
                await sql.many(
                    "UPDATE arcp_hook_calls SET node = NULL, failures = failures + 1, due_at = ?, "
                    "failing_since = ? WHERE id = ?",
                    [tuple(retry) for retry in retries],
                )
            await _delete(sql, done)

    async def make_all_due(self) -> None:
        async with self._database.transaction() as sql:
            await sql.rows("UPDATE arcp_hook_calls SET due_at = 0 WHERE failures > 0")


async def _delete(sql: Sql, ids: list[str]) -> int:
    """It gives back the charges of those that are still there, and returns their number."""
    if not ids:
        return 0
    found = await sql.rows(
        "SELECT principal, charged FROM arcp_hook_calls WHERE id {in} ORDER BY id {for_update}", ids
    )
    usage: Counter[str] = Counter()
    for principal, charged in found:
        usage[principal] -= charged
    await sql.rows("DELETE FROM arcp_hook_calls WHERE id {in}", ids)
    await charges.charge(sql, usage, _SHARD)
    return len(found)
