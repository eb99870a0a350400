"""What is known of a server's tools, and when it is asked again."""

import asyncio
import contextvars
import copy
import logging
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from mcp_types import Tool

from arcp.errors import ARCPError, InternalError

logger = logging.getLogger("arcp.runtime")

_LIFETIME = 60.0  # Many servers announce no change.
_PAUSE_AFTER_FAILURE = 5.0
_BRIEF_WAIT = 1.0

Tools = dict[str, Tool]


class Listing:
    """All jobs share one request at a time, which therefore is no job's.

    A list outlives its server's outage, so that no call goes to another server's tool of its name.
    """

    def __init__(self, server: str, fetch: Callable[[], Awaitable[Tools]]) -> None:
        self.tools: Tools = {}
        self.failure: ARCPError | None = None  # This is of the latest request.
        self._server = server
        self._fetch = fetch
        self._task: asyncio.Task[None] | None = None
        self._asked_at = self._true_at = self._due_at = -math.inf

    async def known(self) -> Tools:
        """Only the first request is waited for in full, so a hung server holds up no other."""
        if self._true_at == -math.inf:
            await asyncio.wait([self._ask()])
        elif monotonic() >= self._due_at or self._task is not None:
            task = self._ask()
            if (left := self._asked_at + _BRIEF_WAIT - monotonic()) > 0:
                await asyncio.wait([task], timeout=left)
        return self.tools

    async def as_of(self, time: float) -> Tools:
        """The tools at `time` or later, or the reason why they cannot be listed."""
        while self._true_at < time:
            await asyncio.wait([task := self._ask()])
            if task.cancelled():
                raise InternalError(f"{self._server} was closed")
            task.result()
        if self.failure is not None:
            raise copy.copy(self.failure)
        return self.tools

    def outdate(self) -> None:
        self._due_at = -math.inf

    async def forget(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        self.tools, self.failure, self._task, self._true_at = {}, None, None, -math.inf

    def _ask(self) -> asyncio.Task[None]:
        if self._task is None:
            self._asked_at = monotonic()
            self._due_at = self._asked_at + _LIFETIME
            self._task = asyncio.create_task(self._renew(), context=contextvars.Context())
        return self._task

    async def _renew(self) -> None:
        try:
            self.tools, self.failure, self._true_at = await self._fetch(), None, self._asked_at
        except ARCPError as error:
            if self._true_at == -math.inf:
                logger.warning("%s; until it lists its tools, later servers get its calls", error)
            self.failure, self._true_at = error, monotonic()
            self._due_at = self._true_at + _PAUSE_AFTER_FAILURE
        finally:
            self._task = None
