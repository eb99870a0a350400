"""What a store holds, read from its rows, to compare with what its principals are charged."""

from arcp.store.charges import ROW, SESSION_ROW

_OF_VERSION_1 = "SELECT id FROM arcp_sessions WHERE principal IS NULL"
_DATA = [f"length(data) FROM arcp_{table}" for table in ("log", "memos", "calls", "pieces")]
_REST = [
    *(f"charged FROM arcp_{table}" for table in ("jobs", "artifacts", "tombstones")),
    "bytes FROM arcp_tabs",
    f"{SESSION_ROW} + length(terms) FROM arcp_sessions WHERE principal IS NOT NULL",
    f"{ROW} + length(data) FROM arcp_ledger WHERE session_id NOT IN ({_OF_VERSION_1})",
    f"{ROW} FROM arcp_watchers WHERE principal IS NOT NULL",
]


async def _total(sql, columns):
    sizes = " UNION ALL ".join(f"SELECT {column}" for column in ["0 AS size", *columns])
    return int((await sql.rows(f"SELECT sum(size) FROM ({sizes}) sizes"))[0][0])


async def data_size(sql):
    return await _total(sql, _DATA)


async def charged(sql):
    return await _total(sql, ["bytes FROM arcp_usage"])


async def uncharged(sql):
    return await _total(sql, [*_DATA, *_REST, "-bytes FROM arcp_usage"])


async def count(sql, table, where="true"):
    return (await sql.rows(f"SELECT count(*) FROM arcp_{table} WHERE {where}"))[0][0]
