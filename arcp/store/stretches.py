"""Passing over a stretch of a job's log in either direction, in a few statements for many rows."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from arcp.store.database import Database

_PAGE_SIZE = 256 * 1024
_FIRST_ROWS = 16
_MOST_ROWS = 2048

_ROWS = "FROM arcp_log WHERE job_id = ? AND last > ? AND last <= ?"


class LogPage(NamedTuple):
    """The `records` follow position `after`. To read them took `size` bytes."""

    after: int
    records: list[bytes]
    size: int


async def log_pages(
    database: Database, id: str, after: int, through: int, *, backward: bool
) -> AsyncGenerator[LogPage, None]:
    """The records with `after < position <= through`. It stops early where some are missing."""
    ((top,),) = await database.rows(
        "SELECT min(last) FROM arcp_log WHERE job_id = ? AND last >= ?", id, through
    )
    order, rows = "DESC" if backward else "ASC", _FIRST_ROWS
    while after < through and top is not None:
        ((count, size, first_row, last_row),) = await database.rows(
            "SELECT count(*), sum(size), min(last), max(last) FROM (SELECT last, "
            f"length(data) AS size {_ROWS} ORDER BY last {order} LIMIT ?) sizes",
            *(id, after, top, rows),
        )
        if not count:
            return
        rows = max(1, min(count * _PAGE_SIZE // size, _MOST_ROWS))
        if size > 2 * _PAGE_SIZE and count > 1:
            continue
        found = await database.rows(
            f"SELECT data {_ROWS} ORDER BY last", id, first_row - 1, last_row
        )
        records = b"\n".join([row[0] for row in found]).split(b"\n")
        start = last_row - len(records)
        if len(found) < count or (last_row < through if backward else start > after):
            return
        page = LogPage(max(start, after), records[max(0, after - start) : through - start], size)
        if backward:
            top = through = page.after
        else:
            after = last_row
        yield page
