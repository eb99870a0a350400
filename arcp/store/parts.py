"""A large input, answer or message, stored in parts so that no commit or read takes it whole.

The parts are memos of its job. Where its JSON would be stands a reference, which commits with the
last part or after it. Parts that nothing refers to have no effect, and go with the job.

References and the names of parts are stored formats.
"""

import asyncio
import io
from collections.abc import Iterator

from arcp.ids import new_id
from arcp.store.database import Sql

PART_SIZE = 1024 * 1024
PREFIX = "part_"

_MARK = b"\0"  # No JSON begins with it.


def is_reference(data: bytes) -> bool:
    return data.startswith(_MARK)


def size_of(reference: bytes) -> int:
    return _parse(reference)[1]


def new_reference(value: bytes) -> bytes:
    return b"%b%b %d" % (_MARK, new_id(PREFIX[:-1]).encode(), len(value))


def cut(value: bytes, reference: bytes) -> Iterator[tuple[str, memoryview]]:
    """The name and the data of each part."""
    stem, size = _parse(reference)
    for start in range(0, size, PART_SIZE):
        yield f"{stem}:{start}", memoryview(value)[start : start + PART_SIZE]


async def read(sql: Sql, job_id: str, reference: bytes) -> bytes | None:
    """`None` if the job is being deleted."""
    stem, size = _parse(reference)
    value = io.BytesIO()
    while (start := value.tell()) < size:
        found = await sql.rows(
            "SELECT data FROM arcp_memos WHERE job_id = ? AND name = ?", job_id, f"{stem}:{start}"
        )
        if not found:
            return None
        value.write(found[0][0])
        await asyncio.sleep(0)  # SQLite's reads do not suspend.
    return value.getvalue()


async def read_piece(
    sql: Sql, job_id: str, reference: bytes, offset: int, most: int
) -> bytes | None:
    """From `offset` to no further than the end of its part. `None` if the job is being deleted."""
    stem, size = _parse(reference)
    if offset >= size:
        return b""
    within = offset % PART_SIZE
    found = await sql.rows(
        "SELECT data FROM arcp_memos WHERE job_id = ? AND name = ?",
        job_id,
        f"{stem}:{offset - within}",
    )
    return bytes(found[0][0][within : within + most]) if found else None


def _parse(reference: bytes) -> tuple[str, int]:
    stem, size = reference.removeprefix(_MARK).split()
    return stem.decode(), int(size)
