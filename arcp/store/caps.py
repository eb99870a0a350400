"""What the nodes share so that caps hold for them all: places, starts and turns.

A node that would add to a count first locks its name, and counts after that. Counts go down
without a lock.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from arcp.store.database import Sql

_FORGOTTEN_AT_ONCE = 1024  # A rate that is lowered may leave millions of starts behind.


class Turn(NamedTuple):
    principal: str = ""  # This one was served last.
    starts: int = 0  # This is the number of the latest start under a rate.


class Place(NamedTuple):
    """A running job, with the names whose caps it counts against."""

    number: int
    agent: str | None
    principal: str | None


class Locks:
    """One transaction's locks on names. It never waits for one, since a node may be paused."""

    def __init__(self, sql: Sql, store_id: str, *, shared: bool) -> None:
        self.held: set[str] = set()
        self._sql = sql
        self._store_id = store_id
        self._shared = shared

    async def take(self, names: set[str]) -> bool:
        """Take as many as it can. Returns whether that is all."""
        if not self._shared:
            self.held |= names
        elif keys := {self._key(name): name for name in names - self.held}:
            found = await self._sql.rows(
                "SELECT value FROM {each} WHERE pg_try_advisory_xact_lock(value::bigint)", [*keys]
            )
            self.held |= {keys[row[0]] for row in found}
        return names <= self.held

    def _key(self, name: str) -> str:
        digest = blake2b(f"{self._store_id} {name}".encode(), digest_size=8).digest()
        return str(int.from_bytes(digest, signed=True))


# Places


async def running_of_agents(sql: Sql, names: list[str]) -> dict[str, int]:
    return await _running(sql, "agent", names)


async def running_of_principals(sql: Sql, names: list[str]) -> dict[str, int]:
    return await _running(sql, "principal", names)


async def _running(sql: Sql, column: str, names: list[str]) -> dict[str, int]:
    count = f"SELECT value, (SELECT count(*) FROM arcp_places WHERE {column} = value) FROM {{each}}"
    return {row[0]: row[1] for row in await sql.rows(count, names)} if names else {}


async def add_places(sql: Sql, node: str, places: Sequence[Place]) -> None:
    if places:
        insert = "INSERT INTO arcp_places VALUES (?, ?, ?, ?)"
        await sql.many(insert, [(node, *place) for place in places])


async def places_of(sql: Sql, node: str) -> set[int]:
    return {row[0] for row in await sql.rows("SELECT number FROM arcp_places WHERE node = ?", node)}


# Starts. Under a rate of `count`, start number n must come a period after number n - count.


async def starts_after(sql: Sql, agent: str, number: int, limit: int) -> dict[int, float]:
    """When the next `limit` starts after `number` were. One that is missing is long past."""
    found = await sql.rows(
        "SELECT number, started_at FROM arcp_starts WHERE agent = ? AND number > ? AND number <= ?",
        agent,
        number,
        number + limit,
    )
    return {row[0]: row[1] for row in found}


async def add_starts(sql: Sql, agent: str, numbers: range, now: float, *, kept: int) -> None:
    await sql.many("INSERT INTO arcp_starts VALUES (?, ?, ?)", [(agent, n, now) for n in numbers])
    await sql.rows(
        "DELETE FROM arcp_starts WHERE agent = ? AND number IN (SELECT number FROM arcp_starts "
        "WHERE agent = ? AND number <= ? ORDER BY number LIMIT ?)",
        agent,
        agent,
        numbers[-1] - kept,
        _FORGOTTEN_AT_ONCE,
    )


# Turns


async def turns(sql: Sql, names: list[str]) -> dict[str, Turn]:
    found = await sql.rows("SELECT name, principal, starts FROM arcp_turns WHERE name {in}", names)
    return dict.fromkeys(names, Turn()) | {row[0]: Turn(row[1], row[2]) for row in found}


async def set_turn(sql: Sql, name: str, turn: Turn) -> None:
    await sql.rows(
        "INSERT INTO arcp_turns VALUES (?, ?, ?) ON CONFLICT (name) "
        "DO UPDATE SET principal = excluded.principal, starts = excluded.starts",
        name,
        *turn,
    )
