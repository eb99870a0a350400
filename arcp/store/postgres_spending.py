"""Adding to the tables of spending and of stored bytes in one round trip."""

from collections.abc import Mapping, Sequence

from arcp.store.database import Row, Sql

# Every node takes the rows of the two tables in the same order, so no two can deadlock.
_ADD_AND_CHARGE = (
    "WITH spent AS (INSERT INTO arcp_spending SELECT * FROM "
    "unnest(?::text[], ?::bigint[], ?::text[], ?::text[], ?::bigint[], ?::text[]) "
    "ON CONFLICT (principal, day, agent, currency, shard) DO UPDATE SET amount = {both_amounts}) "
    "INSERT INTO arcp_usage SELECT principal, ?, bytes FROM unnest(?::text[], ?::bigint[]) "
    "AS used (principal, bytes) "
    "ON CONFLICT (principal, shard) DO UPDATE SET bytes = arcp_usage.bytes + excluded.bytes"
)


async def add(sql: Sql, lines: Sequence[Row], usage: Mapping[str, int], shard: int) -> None:
    """There must be some `lines`, and they must be sorted."""
    names, columns = sorted(usage), zip(*lines, strict=True)
    await sql.rows(_ADD_AND_CHARGE, *columns, shard, names, [usage[name] for name in names])
