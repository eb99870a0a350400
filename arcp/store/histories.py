"""Reading what grows with a job's life, in pages that are bounded in bytes.

A page holds at least one row, so a large row comes alone or last.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from arcp.store import parts
from arcp.store.database import Database, Row, StoreError
from arcp.store.debris import within_a_piece

PAGE_SIZE = 128 * 1024
_PAGE_ROWS = 256
ALL = 2**62
_NO_PART = f"substr(name, 1, {len(parts.PREFIX)}) <> '{parts.PREFIX}'"


class Series(NamedTuple):
    """A table whose rows of `data` are numbered for each owner."""

    table: str
    owner: str
    number: str


LOG = Series("arcp_log", "job_id", "last")
CALLS = Series("arcp_calls", "job_id", "number")
LEDGER = Series("arcp_ledger", "session_id", "number")


async def page(
    database: Database, series: Series, id: str, after: int, through: int = ALL
) -> Sequence[Row]:
    """The number and data of some rows past `after`. It stops at one that reaches `through`."""
    table, owner, number = series
    later = f"FROM {table} WHERE {owner} = ? AND {number} > ?"
    end, total = after, 0
    for limit in (2, _PAGE_ROWS):  # Where rows are large, two are enough.
        limit = min(limit, through - end)
        sizes = await database.rows(
            f"SELECT {number}, length(data) {later} ORDER BY {number} LIMIT ?", id, end, limit
        )
        for last, size in sizes:
            end, total = int(last), total + size
            if total >= PAGE_SIZE or end >= through:
                break
        if total >= PAGE_SIZE or end >= through or len(sizes) < limit:
            break
    if end == after:
        return ()
    return await database.rows(
        f"SELECT {number}, data {later} AND {number} <= ? ORDER BY {number}", id, after, end
    )


async def fits(database: Database, series: Series, id: str, size: int) -> bool:
    """Whether the owner's rows are few, and hold at most `size` bytes."""
    sizes = await database.rows(
        f"SELECT length(data) FROM {series.table} WHERE {series.owner} = ? LIMIT ?", id, _PAGE_ROWS
    )
    return len(sizes) < _PAGE_ROWS and sum(row[0] for row in sizes) <= size


async def pages(database: Database, series: Series, id: str) -> AsyncIterator[Sequence[Row]]:
    """All of one owner's rows, with a turn of the loop after each page."""
    after = 0
    while rows := await page(database, series, id, after):
        after = rows[-1][0]
        yield rows
        await asyncio.sleep(0)  # SQLite's reads do not suspend.


class Histories:
    """A job's log, calls and memos."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, id: str, after: int, wanted: int = ALL) -> list[bytes]:
        """A page of the records after position `after`; empty at the log's end.

        It goes no further than the segment that holds the last of the `wanted` records.
        """
        segments = await page(self._database, LOG, id, after, min(after + wanted, ALL))
        if not segments:
            return []
        count = segments[-1][0] - after
        records: list[bytes] = b"\n".join([row[1] for row in segments]).split(b"\n")
        if len(records) < count:
            if not await self._database.rows("SELECT 1 FROM arcp_jobs WHERE id = ?", id):
                return []  # The job has gone, and its log is being deleted from the start.
            raise StoreError(f"the log of {id} has a hole after position {after}")
        return records[-count:]

    async def calls(self, ids: list[str]) -> AsyncIterator[tuple[str, list[bytes]]]:
        """Pages of entries, each with its job's id. Those of one job come in order."""
        small, large = await self._by_size(CALLS.table, ids)
        for group in small:
            found: dict[str, list[bytes]] = {}
            for id, data in await self._database.rows(
                "SELECT job_id, data FROM arcp_calls WHERE job_id {in} ORDER BY job_id, number",
                group,
            ):
                found.setdefault(id, []).append(data)
            for entries in found.items():
                yield entries
            if len(small) > 1:
                await asyncio.sleep(0)
        for id in large:
            async for rows in pages(self._database, CALLS, id):
                yield id, [row[1] for row in rows]

    async def memos(self, ids: list[str]) -> dict[str, dict[str, bytes]]:
        """All but the parts of large values."""
        memos: dict[str, dict[str, bytes]] = {id: {} for id in ids}
        small, large = await self._by_size("arcp_memos", ids)
        for group in small:
            for id, name, data in await self._database.rows(
                f"SELECT job_id, name, data FROM arcp_memos WHERE job_id {{in}} AND {_NO_PART}",
                group,
            ):
                memos[id][name] = data
            if len(small) > 1:
                await asyncio.sleep(0)
        for id in large:
            after = ""
            while rows := await self._memo_page(id, after):
                memos[id].update((row[0], row[1]) for row in rows)
                after = rows[-1][0]
                await asyncio.sleep(0)
        return memos

    async def whole(self, id: str, reference: bytes) -> bytes | None:
        return await parts.read(self._database, id, reference)

    async def memos_under(self, id: str, folder: str) -> AsyncIterator[Sequence[Row]]:
        """Pages of the names and data of those whose names begin so. `folder` ends with a slash."""
        later = "FROM arcp_memos WHERE job_id = ? AND name > ?"
        after = folder
        while sizes := await self._database.rows(
            f"SELECT name, length(data) {later} AND name < ? ORDER BY name LIMIT ?",
            id,
            after,
            folder.removesuffix("/") + "0",
            _PAGE_ROWS,
        ):
            end = within_a_piece(sizes, PAGE_SIZE)[-1][0]
            yield await self._database.rows(
                f"SELECT name, data {later} AND name <= ? ORDER BY name", id, after, end
            )
            after = end
            await asyncio.sleep(0)

    async def _memo_page(self, id: str, after: str) -> Sequence[Row]:
        later = f"FROM arcp_memos WHERE job_id = ? AND {_NO_PART} AND name > ?"
        end, total = after, 0
        for name, size in await self._database.rows(
            f"SELECT name, length(data) {later} ORDER BY name LIMIT ?", id, after, _PAGE_ROWS
        ):
            end, total = name, total + size
            if total >= PAGE_SIZE:
                break
        return await self._database.rows(
            f"SELECT name, data {later} AND name <= ? ORDER BY name", id, after, end
        )

    async def _by_size(self, table: str, ids: list[str]) -> tuple[list[list[str]], list[str]]:
        """Groups of jobs whose rows fit one page together, and the jobs that need several."""
        if not ids:
            return [], []
        # Each row counts for a share of a page too. The count stops once a page is surely full.
        sizes = await self._database.rows(
            "SELECT value, (SELECT sum(size) FROM (SELECT length(data) + ? AS size "
            f"FROM {table} WHERE job_id = value LIMIT ?) sizes) FROM {{each}}",
            PAGE_SIZE // _PAGE_ROWS,
            _PAGE_ROWS + 1,
            ids,
        )
        small: list[list[str]] = []
        large, room = [], 0
        for id, size in sizes:
            if size is None:
                continue
            if size > PAGE_SIZE:
                large.append(id)
                continue
            if size > room:
                small.append([])
                room = PAGE_SIZE
            small[-1].append(id)
            room -= size
        return small, large
