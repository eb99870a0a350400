"""A large value that was stored in chunks, as the inline result that it was to its agent."""

import asyncio
from collections.abc import Awaitable, Callable

from arcp.wire import records

_FIRST_REACH = 16

Read = Callable[[int, int], Awaitable[list[bytes]]]


async def joined(end: bytes, before: int, read: Read) -> bytes | None:
    """`end` follows position `before`, and `read` takes a position and a count.

    It returns `None` if the log has gone.
    """
    fields = records.read_end(end)
    assert fields.result_size is not None
    assert fields.completed_at is not None
    pieces: list[bytes] = []
    missing, reach = fields.result_size, _FIRST_REACH
    while missing > 0 and before > 0:  # It reads backwards, since many events may come first.
        start = max(0, before - reach)
        found = await _pieces(start, before, read)
        if found is None:
            return None
        pieces[:0] = found
        missing -= sum(map(len, found))
        before, reach = start, reach * 2
    return records.inline_result(fields.completed_at.encode(), b"".join(pieces))


async def _pieces(after: int, through: int, read: Read) -> list[bytes] | None:
    pieces = []
    while after < through:
        if not (page := (await read(after, through - after))[: through - after]):
            return None
        after += len(page)
        chunks = (record for record in page if record[0] == records.CHUNK)
        pieces += [records.read_body(chunk)["data"].encode() for chunk in chunks]
        await asyncio.sleep(0)  # SQLite's reads do not suspend.
    return pieces
