"""Keeps a node running for as long as some way into the runtime is open."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.agents.registry import Registry
from arcp.runtime.agents.tools import Toolbox
from arcp.runtime.core.settings import Settings
from arcp.runtime.node import Node
from arcp.runtime.rules.identity import Principal
from arcp.runtime.sessions.peer import Origin
from arcp.store.store import Store, open_store
from arcp.transport.link import GOING_AWAY, RESTART, Link

logger = logging.getLogger("arcp.runtime")

_REJOIN_DELAY = 0.5


class Host:
    """It outlasts its nodes: one that is lost is replaced by a new one with a new id."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.agents = Registry()
        self.tools = Toolbox()
        self.node: Node | None = None  # There is none while a lost one is being replaced.
        self.close_code = GOING_AWAY
        self._users = 0  # This counts those that wait for their turn to enter or leave too.
        self._entered = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = asyncio.Lock()
        self._rejoining: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return self._users > 0

    @property
    def ready(self) -> bool:
        return self.node is not None and self.node.ready

    @property
    def jobs_here(self) -> int:
        return 0 if self.node is None else sum(1 for _ in self.node.jobs_to_wait_for())

    async def committed(self) -> None:
        """Wait until all that was written so far is in the store."""
        if self.node is not None:
            await self.node.parts.basics.journal.confirm()

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        await self.enter()
        try:
            yield
        finally:
            await self.leave()

    async def enter(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._users:
            self._loop, self._turn = loop, asyncio.Lock()
        elif loop is not self._loop:
            raise InvalidRequest("this runtime is running on another event loop")
        self._users += 1
        try:
            async with self._turn:
                if not self._entered:
                    self.close_code = GOING_AWAY
                    await self._start()
                self._entered += 1
        except BaseException:
            self._users -= 1
            raise

    async def leave(self) -> None:
        try:
            async with self._turn:
                self._entered -= 1
                if not self._entered:
                    await self._stop()
        finally:
            self._users -= 1

    async def _open_store(self) -> Store:
        return await open_store(self.settings.store)

    async def _start(self) -> None:
        store = await self._open_store()
        node = await Node.start(self.settings, store, self.agents, self.tools, self._replace)
        if self.close_code == RESTART:  # The last node was lost in the middle of a drain.
            node.take_no_new_work()
        self.node = node

    async def _stop(self) -> None:
        if self._rejoining is not None:
            self._rejoining.cancel()
            await asyncio.wait([self._rejoining])
            self._rejoining = None
        node, self.node = self.node, None
        try:
            if node is not None:
                await node.stop(self.close_code)
        finally:
            await self.tools.close()

    def _replace(self) -> None:
        lost, self.node = self.node, None
        if lost is not None:
            self._rejoining = asyncio.create_task(self._rejoin(lost))

    async def _rejoin(self, lost: Node) -> None:
        halting = asyncio.create_task(lost.halt())
        try:
            await asyncio.shield(halting)
        finally:  # A stop cancels the rejoining, and must still find nothing left running.
            await asyncio.wait([halting])
        while self.node is None:
            try:
                await self._start()
            except ARCPError as error:
                logger.error("cannot start again yet: %s", error)
                await asyncio.sleep(_REJOIN_DELAY)

    async def drain(self, grace: float) -> None:
        """After this, links close with the code that asks clients to come back."""
        self.close_code = RESTART
        if self.node is not None:
            await self.node.drain(grace)

    def accept(
        self, link: Link, *, exposed: bool = False, trusted: Principal | None = None
    ) -> None:
        if self.node is None:
            link.close(RESTART, "the runtime is restarting")
        else:
            self.node.parts.sessions.accept(link, Origin(exposed=exposed, trusted=trusted))
