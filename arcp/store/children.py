"""A parent's children, each with whether its budget is settled. This is a stored format.

The row has only the latest changes. The earlier ones are memos, in numbered pages that are written
once, so a child costs the same however many came before it. A later entry replaces an earlier one,
and `None` takes back a child that was never accepted.
"""

import asyncio
from collections.abc import Mapping

import msgspec

from arcp.store import rows
from arcp.store.database import Sql
from arcp.store.rows import JobRow
from arcp.store.writes import AddMemo

IN_A_ROW = 16

_PAGES_IN_A_READ = 256

_decode = msgspec.json.Decoder(dict[str, bool | None]).decode


def page(job_id: str, number: int, changes: Mapping[str, bool | None]) -> AddMemo:
    return AddMemo(job_id, _name(number), rows.encode(changes))


async def read(sql: Sql, job: JobRow) -> dict[str, bool]:
    """All of them as of this row, oldest first."""
    children: dict[str, bool] = {}
    pages = job.state.child_pages
    for first in range(0, pages, _PAGES_IN_A_READ):
        for (data,) in await sql.rows(
            "SELECT data FROM arcp_memos WHERE job_id = ? AND name >= ? AND name < ? ORDER BY name",
            job.id,
            _name(first),
            _name(min(first + _PAGES_IN_A_READ, pages)),
        ):
            for id, settled in _decode(data).items():
                if settled is None:
                    children.pop(id, None)
                else:
                    children[id] = settled
        await asyncio.sleep(0)  # SQLite's reads do not suspend.
    children.update(job.state.children or ())
    return children


def _name(number: int) -> str:
    return f"children:{number:010}"
