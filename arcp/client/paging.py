"""Walking a listing's pages, whose cursors may lead nowhere."""

from collections.abc import AsyncGenerator
from itertools import count

from arcp.client.exchange import Exchange
from arcp.errors import InternalError
from arcp.wire import messages as m

LONGEST_SEARCH = 10_000  # The client reads this many pages for its own ends.
_EMPTY_IN_A_ROW = 1000


async def pages(
    exchange: Exchange, filter: m.JobFilter | None, size: int, most: float
) -> AsyncGenerator[list[m.JobSummary], None]:
    cursor = landmark = None
    empty = 0
    for number in count(1):
        exchange = await exchange.with_room()
        page: m.Jobs = await exchange.call(m.ListJobs(filter, size, cursor))
        yield page.jobs or []
        if not page.next_cursor:
            return
        empty = 0 if page.jobs else empty + 1
        if page.next_cursor in (cursor, landmark) or empty > _EMPTY_IN_A_ROW:
            raise InternalError("the runtime's listing does not advance", retryable=False)
        if number >= most:
            raise InternalError(f"the runtime's listing has over {most} pages", retryable=False)
        cursor = page.next_cursor
        if number & (number - 1) == 0:  # This finds a loop of any length (Brent's method).
            landmark = cursor
