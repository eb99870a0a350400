"""One principal's requests take turns at the store, or thousands would queue ahead of others'."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from arcp.transport.share import Share

_BEGINNING_AT_ONCE = 8
_LONGEST_BEGINNING = 0.1  # After this a request waits for something else, such as its job.
_READS_AT_ONCE = 2
_REQUEST_WORK = 64  # A request costs as much as this many small frames.
_READ_WORK = 8


class Turns:
    def __init__(self, share: Share) -> None:
        assert share.room is not None
        self.share = share
        self.room = share.room
        self._beginning = asyncio.Semaphore(_BEGINNING_AT_ONCE)
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)

    async def begin(self) -> "Beginning":
        # Or requests that end within one turn of the loop would each get a new share.
        asyncio.get_running_loop().call_soon(id, self)
        await self.share.take(_REQUEST_WORK)
        await self._beginning.acquire()
        return Beginning(self._beginning)

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        """For a later read of the store, once there is room for what it will get."""
        async with self._reading:
            await self.room.until_not_full()
            await self.share.take(_READ_WORK)
            yield


class Beginning:
    """A request's first lookups and writes. It is over once the request answers or waits."""

    def __init__(self, places: asyncio.Semaphore) -> None:
        self._places: asyncio.Semaphore | None = places
        self._timer = asyncio.get_running_loop().call_later(_LONGEST_BEGINNING, self.end)

    def end(self) -> None:
        if self._places is not None:
            self._places.release()
            self._places = None
            self._timer.cancel()
