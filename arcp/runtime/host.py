"""Keeps a node running for as long as some way into the runtime is open."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial

from arcp import forks
from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.agents.programs.sandbox import enclosure
from arcp.runtime.agents.programs.sandbox.options import Sandbox
from arcp.runtime.agents.registry import Registry
from arcp.runtime.agents.tools import Toolbox
from arcp.runtime.core.hooks import Hooks, calling
from arcp.runtime.core.settings import Settings
from arcp.runtime.models.routes import Routes
from arcp.runtime.node import Node
from arcp.runtime.registered import Registered
from arcp.runtime.rules import targets
from arcp.runtime.rules.identity import Principal
from arcp.runtime.rules.schedules import Schedules
from arcp.runtime.sessions.peer import Origin
from arcp.store.store import Store, open_store
from arcp.transport.link import GOING_AWAY, RESTART, Link

logger = logging.getLogger("arcp.runtime")

_REJOIN_DELAY = 0.5
_SQLITE = "sqlite:///"


# The agents and hooks that a test's harness runs have its host here.
stand_in: ContextVar["Host | None"] = ContextVar("arcp.stand_in", default=None)


class Host:
    """It outlasts its nodes: one that is lost is replaced by a new one with a new id."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.agents = Registry()
        self.tools = Toolbox()
        self.routes = Routes()
        self.schedules = Schedules()
        self.hooks = Hooks()
        self.sandboxes: dict[Sandbox, str] = {}  # Each maps to the first command that has it.
        self.node: Node | None = None  # There is none while a lost one is being replaced.
        self._stopping: Node | None = None  # Only its hooks can still connect to it.
        self.close_code = GOING_AWAY
        self._users = 0  # This counts those that wait for their turn to enter or leave too.
        self._entered = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = asyncio.Lock()
        self._rejoining: asyncio.Task[None] | None = None
        self._context = Context()  # Each node runs in a copy, and so does each of its jobs.
        self._fork_guard = ExitStack()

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
        """For whoever hosts the runtime: if this starts it, jobs get its context variables."""
        await self.enter(_users_variables())
        try:
            yield
        finally:
            await self.leave()

    def for_this_caller(self) -> "Host":
        """A test's code must reach the runtime that runs it, and never open the real store."""
        other = stand_in.get()
        return other if other is not None and other.agents is self.agents else self

    async def visit(self) -> Callable[[], Awaitable[None]]:
        """Enter as a caller in this process. It returns the way to leave.

        A hook's visit does not keep the runtime running, and does not wait for a stop to end,
        since the stop waits for the hook.
        """
        if self._is_in_a_hook() and asyncio.get_running_loop() is self._loop:
            return _leave_nothing
        await self.enter()
        return self.leave

    def _is_in_a_hook(self) -> bool:
        return self.running and calling.get() is self.hooks

    async def enter(self, context: Context | None = None) -> None:
        """A mere caller gives no `context`, since its variables are not for others' jobs."""
        loop = asyncio.get_running_loop()
        if not self._users:
            self._loop, self._turn = loop, asyncio.Lock()
        elif loop is not self._loop:
            raise InvalidRequest("this runtime is running on another event loop")
        self._users += 1
        try:
            async with self._turn:
                if not self._entered:
                    await self._begin(loop, Context() if context is None else context)
                self._entered += 1
        except BaseException:
            self._users -= 1
            raise

    async def leave(self) -> None:
        try:
            async with self._turn:
                self._entered -= 1
                if not self._entered:
                    with self._fork_guard:
                        await self._stop()
        finally:
            self._users -= 1

    async def _begin(self, loop: asyncio.AbstractEventLoop, context: Context) -> None:
        self.close_code, self._context = GOING_AWAY, context
        with suppress(FileNotFoundError):  # The directory may have been deleted.
            context.run(targets.start_directory.set, os.getcwd())
        for sandbox, name in self.sandboxes.items():
            directory = context.get(targets.start_directory, "/")
            await enclosure.try_out(sandbox, directory, f"the command {name} is sandboxed")
        with ExitStack() as guard:
            guard.enter_context(forks.in_each_child(partial(self._disown, loop)))
            await self._start()
            self._fork_guard = guard.pop_all()

    def _disown(self, loop: asyncio.AbstractEventLoop) -> None:
        """A forked child that leaves `serve` must find no node to stop, and no store to close."""
        forks.disown(loop)
        self.node = None

    async def _open_store(self) -> Store:
        """A node that replaces another must find the same file, whatever agents have done since."""
        url, directory = self.settings.store, targets.start_directory.get()
        if url and url.startswith(_SQLITE) and url != f"{_SQLITE}:memory:":
            url = _SQLITE + os.path.join(directory, os.path.expanduser(url.removeprefix(_SQLITE)))
        return await open_store(url)

    async def _start(self) -> None:
        try:
            await asyncio.create_task(self._start_node(), context=self._context.copy())
        except asyncio.CancelledError:
            node, self.node = self.node, None
            if node is not None:  # The cancel came just after the start.
                await node.stop(self.close_code)
            raise

    async def _start_node(self) -> None:
        store = await self._open_store()
        registered = Registered(self.agents, self.tools, self.routes, self.schedules, self.hooks)
        node = await Node.start(self.settings, store, registered, self._replace)
        if self.close_code == RESTART:  # The last node was lost in the middle of a drain.
            node.take_no_new_work()
        self.node = node

    async def _stop(self) -> None:
        if self._rejoining is not None:
            self._rejoining.cancel()
            await asyncio.wait([self._rejoining])
            self._rejoining = None
        self._stopping, self.node = self.node, None
        try:
            if self._stopping is not None:
                await self._stopping.stop(self.close_code)
        finally:
            self._stopping = None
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

    async def drain(self, grace: float, hurried: Callable[[], bool] = lambda: False) -> None:
        """After this, links close with the code that asks clients to come back."""
        self.close_code = RESTART
        if self.node is not None:
            await self.node.drain(grace, hurried)

    def accept(
        self,
        link: Link,
        *,
        exposed: bool = False,
        no_secrets: bool = False,
        trusted: Principal | None = None,
    ) -> None:
        of_hook = trusted is not None and self._is_in_a_hook()
        node = self._stopping if of_hook and self.node is None else self.node
        if node is None or (node is self._stopping and node.lost):
            link.close(RESTART, "the runtime is restarting")
        else:
            origin = Origin(
                exposed=exposed, no_secrets=no_secrets, trusted=trusted, of_hook=of_hook
            )
            node.parts.sessions.accept(link, origin)


async def _leave_nothing() -> None:
    pass


def _users_variables() -> Context:
    """The current context, less our own variables: an agent may itself serve a runtime."""
    context = Context()
    for variable, value in copy_context().items():
        if not variable.name.startswith(("arcp.", "arcp_job_id")):
            context.run(variable.set, value)
    return context
