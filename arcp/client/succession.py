"""One `Session` over several of the runtime's, so that none of them reaches a cap on its link.

New calls go to a new line, while the old one stays open for those under way. A runtime without
such a cap has one line for good. See `compat.caps`.
"""

import asyncio
import logging
from dataclasses import replace

from arcp.client.channel import Options
from arcp.client.compat.caps import Wear
from arcp.client.exchange import Exchange
from arcp.client.line import Line, open_line
from arcp.errors import ARCPError

logger = logging.getLogger("arcp.client")


class Succession:
    """Owns a session's lines. The `current` one takes the new calls."""

    def __init__(self, first: Line, options: Options) -> None:
        self.current = first
        self._options = options
        self._opening: asyncio.Task[None] | None = None
        # The line before this one is kept even if idle, for children that outlive their parents.
        self._previous: Line | None = None
        self._retiring: dict[asyncio.Task[None], Line] = {}
        self._renews = bool(options.reconnect)
        if first.reader.wear is not None:
            first.exchange.defer_to(self)

    async def with_room(self) -> Line:
        """The current line, once it has room for a call or no other can be had."""
        while self._renews and (wear := self.current.reader.wear) and wear.is_spent:
            if self._opening is None:
                self._opening = asyncio.create_task(self._open_next(wear))
            await asyncio.wait([self._opening])
        return self.current

    async def exchange_with_room(self) -> Exchange:
        return (await self.with_room()).exchange

    def exchange_of(self, job_id: str) -> Exchange:
        """Only the line that started a job may cancel it, and that was the first to follow it."""
        following = (line for line in self._older() if line.exchange.table.find_watch(job_id))
        return next(following, self.current).exchange

    def _older(self) -> list[Line]:
        return [line for line in (*self._retiring.values(), self._previous) if line is not None]

    async def _open_next(self, wear: Wear) -> None:
        old = self.current
        try:
            new = await open_line(replace(self._options, dialect=old.exchange.dialect.name))
        except ARCPError as error:
            logger.warning("no new session could be opened before the runtime's cap: %s", error)
            wear.allow_more()
            return
        finally:
            self._opening = None
        if new.reader.wear is not None:
            new.reader.wear.scale = wear.scale
        for line in (old, new):
            line.exchange.defer_to(self)
        if self._previous is not None:
            task = asyncio.create_task(_close_when_idle(self._previous))
            self._retiring[task] = self._previous
            task.add_done_callback(self._retiring.pop)
        self.current, self._previous = new, old

    async def close(self) -> None:
        self._renews = False
        older = self._older()
        tasks = [task for task in (self._opening, *self._retiring) if task is not None]
        for task in tasks:
            task.cancel()
        if older or tasks:
            closing = [line.channel.close() for line in (self.current, *older)]
            await asyncio.gather(*closing, *tasks, return_exceptions=True)
        else:
            await self.current.channel.close()


async def _close_when_idle(line: Line) -> None:
    table = line.exchange.table
    while entries := table.open_entries():
        for entry in entries:
            while entry.outcome is None:
                await entry.change()
    await line.channel.close()
