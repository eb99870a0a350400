"""What each principal's agents have spent on each day, and how many jobs they were given."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from arcp.lease import EXACT
from arcp.store import charges, postgres_spending
from arcp.store.database import Sql

DAY = 86400
JOBS = ""  # This currency counts accepted jobs. It is a stored format.

Accepted = Mapping[tuple[str, float, str], int]  # It is by principal, day and agent's name.

_ADD = (
    "INSERT INTO arcp_spending VALUES (?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (principal, day, agent, currency, shard) DO UPDATE SET amount = {both_amounts}"
)
_BY_DAY = (
    "SELECT principal, day, currency, {sum_of_amounts} FROM arcp_spending "
    "WHERE principal {in} AND day >= ? AND currency <> '' GROUP BY principal, day, currency"
)
_WITH_COMMIT = f"{_BY_DAY} UNION ALL SELECT '', number, '', '0' FROM arcp_commits WHERE node = ?"
_LINES = "SELECT day, principal, agent, currency, shard, amount FROM arcp_spending WHERE day < ?"
_LINES_OF_ALL = (
    f"{_LINES} AND (day, principal, agent, currency, shard) > (?, ?, ?, ?, ?) "
    "ORDER BY day, principal, agent, currency, shard LIMIT ?"
)
_LINES_OF_ONE = (
    f"{_LINES} AND principal = ? AND (day, agent, currency, shard) > (?, ?, ?, ?) "
    "ORDER BY day, agent, currency, shard LIMIT ?"
)


class Cost(NamedTuple):
    job_id: str
    principal: str
    day: int
    agent: str  # It has its version.
    currency: str
    amount: Decimal


class Place(NamedTuple):
    """The key of a line, in the order in which reports read them."""

    day: int
    principal: str = ""
    agent: str = ""
    currency: str = ""
    shard: int = -1


class DayTotal(NamedTuple):
    principal: str
    day: int
    currency: str
    amount: Decimal


async def add(
    sql: Sql,
    accepted: Accepted,
    costs: Sequence[Cost],
    usage: Mapping[str, int],
    shard: int,
    *,
    shared: bool,
) -> None:
    """For a commit with some jobs or costs. It also charges `usage`, and must come last."""
    lines: list[tuple[str, int, str, str, int, str]] = []
    for (principal, day, agent), count in accepted.items():
        lines.append((principal, int(day), agent, JOBS, shard, str(count)))
    if costs:
        lines += [(*key, shard, f"{amount:f}") for key, amount in _sums(costs).items()]
    if shared:
        await postgres_spending.add(sql, sorted(lines), usage, shard)
    else:
        await charges.charge(sql, usage, shard)
        await sql.many(_ADD, lines)


def _sums(costs: Sequence[Cost]) -> dict[tuple[str, int, str, str], Decimal]:
    sums: dict[tuple[str, int, str, str], Decimal] = {}
    for cost in costs:
        key = cost.principal, cost.day, cost.agent.partition("@")[0], cost.currency
        sums[key] = EXACT.add(sums.get(key, 0), cost.amount)
    return sums


async def by_day(sql: Sql, principals: list[str], since: int) -> list[DayTotal]:
    found = await sql.rows(_BY_DAY, principals, since)
    return [DayTotal(name, day, currency, Decimal(text)) for name, day, currency, text in found]


async def by_day_with_commit(
    sql: Sql, principals: list[str], since: int, node: str
) -> tuple[list[DayTotal], int]:
    """As `by_day` on a shared store, with the number of the node's last commit that it counts."""
    totals, commit = [], 0
    for name, number, currency, text in await sql.rows(_WITH_COMMIT, principals, since, node):
        if name:
            totals.append(DayTotal(name, number, currency, Decimal(text)))
        else:
            commit = number
    return totals, commit


async def lines(
    sql: Sql, principal: str | None, after: Place, until: int, limit: int
) -> list[tuple[Place, Decimal]]:
    """The next ones before the day `until`, of one principal or of all."""
    if principal is None:
        found = await sql.rows(_LINES_OF_ALL, until, *after, limit)
    else:
        found = await sql.rows(_LINES_OF_ONE, until, principal, after.day, *after[2:], limit)
    return [(Place(*row[:-1]), Decimal(row[-1])) for row in found]
