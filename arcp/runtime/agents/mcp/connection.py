"""One session with an MCP server."""

import asyncio
import contextvars
import copy
import logging
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from mcp import Client
from mcp_types import Implementation, ToolListChangedNotification

from arcp.errors import InternalError
from arcp.runtime.agents.mcp.failures import Failures
from arcp.version import __version__

logger = logging.getLogger("arcp.runtime")

PATIENCE = 60.0  # A start, which may download the server, and a listing may take this long.

# Opens a transport. It calls its argument once it knows that the server is gone.
Dial = Callable[[Callable[[], None]], AbstractAsyncContextManager[Any]]


class Connection:
    """The mcp client must be opened and closed by one task, which therefore is no job's.

    One that `probes` first asks for the protocol of 2026, and else begins with `initialize`.
    """

    def __init__(
        self, failures: Failures, dial: Dial, tools_changed: Callable[[], None], *, probes: bool
    ) -> None:
        self.ending = False
        self._failures = failures
        self._tools_changed = tools_changed
        self._probes = probes
        self._exited = False
        self._client: Client | None = None
        self._problem = InternalError(f"cannot reach {failures.server}: it did not answer")
        self._settled = asyncio.Event()
        # A native cancel would cut short the shutdown that reaps the process.
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + PATIENCE)
        self.task = asyncio.create_task(self._run(dial), context=contextvars.Context())

    @property
    def died_of_probe(self) -> bool:
        """Servers on Python's mcp 1.8 and earlier exit at a method that they do not know."""
        return self._probes and self._exited and self._client is None

    @property
    def needs_old_greeting(self) -> bool:
        return self.died_of_probe or (not self._probes and self._client is not None)

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            raise copy.copy(self._problem)
        return self._client

    def end(self) -> None:
        self.ending = True
        self._scope.cancel()
        if self._client is not None:  # The next may be of another version.
            self._tools_changed()

    def _lost(self) -> None:
        if not self.ending:
            self._exited = True
            self._problem = InternalError(f"cannot reach {self._failures.server}: it exited")
            logger.warning("%s has exited; the next call starts it again", self._failures.server)
            self.end()

    async def _notice(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._tools_changed()

    async def _run(self, dial: Dial) -> None:
        try:
            with self._scope:
                async with Client(
                    dial(self._lost),
                    client_info=Implementation(name="arcp", version=__version__),
                    mode="auto" if self._probes else "legacy",
                    message_handler=self._notice,
                    cache=None,
                ) as client:
                    self._client, self._scope.deadline = client, math.inf
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._problem = self._failures.of_opening(error)
            logger.error("%s", self._problem)
        finally:
            self.ending = True
            self._settled.set()
