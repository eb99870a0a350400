"""The tasks of a node, so that none outlives it."""

import asyncio
import contextvars
import decimal
import inspect
import logging
import threading
from collections.abc import Callable, Coroutine, Generator
from types import FrameType
from typing import Any, Self, TypeVar

from arcp.errors import InternalError
from arcp.runtime.core.logfilter import current_job

logger = logging.getLogger("arcp.runtime")

T = TypeVar("T")

_GATHER = asyncio.gather.__code__


class ProtectedTask(asyncio.Task[T]):
    """A task of the runtime's own. An agent that cancels `asyncio.all_tasks()` fails at it.

    So does one that awaits or gathers them, since its own cancel would pass on to this task.
    """

    def cancel(self, msg: Any = None) -> bool:
        if current_job.get(None) and asyncio.current_task(self.get_loop()) is not None:
            _refuse_an_agent("cancel", calling_frame())
        return super().cancel(msg)

    def add_done_callback(self, fn: Callable[[Self], object], /, **options: Any) -> None:
        if current_job.get(None) and (caller := calling_frame()) and caller.f_code is _GATHER:
            _refuse_an_agent("wait for", caller)
        super().add_done_callback(fn, **options)

    def __await__(self) -> Generator[Any, None, T]:
        if current_job.get(None):
            _refuse_an_agent("wait for", calling_frame())
        return super().__await__()


def _refuse_an_agent(act: str, caller: FrameType | None) -> None:
    """`gather` and `wait_for` act for whoever called them."""
    while caller and caller.f_code.co_filename == _GATHER.co_filename:
        caller = caller.f_back
    if caller and not caller.f_globals.get("__name__", "").startswith(("arcp.", "asyncio.")):
        raise InternalError(
            f"the agent tried to {act} a task of the runtime; asyncio.all_tasks() has the "
            "whole server's, so keep the agent's own in a TaskGroup",
            retryable=False,
        )


def calling_frame() -> FrameType | None:
    """The frame that called the function which asks."""
    frame = inspect.currentframe()
    asking = frame and frame.f_back
    del frame  # It would refer to itself.
    return asking and asking.f_back


class Tasks:
    """It keeps agents apart from the runtime's own tasks, since an agent may refuse to stop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        # Tasks start from here, so that no agent inherits another caller's context variables.
        self._context = contextvars.copy_context()
        self._arithmetic = decimal.getcontext().copy()
        self._own: set[asyncio.Task[Any]] = set()
        self._agents: set[asyncio.Task[None]] = set()
        self._stopped = False

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = ProtectedTask(work, loop=self.loop, context=self._context.copy())
        self._own.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._own.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            logger.error("a task of the runtime failed", exc_info=error)

    async def for_caller(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work` for a task that is not the node's, so that the node's stop ends the wait."""
        task = ProtectedTask(work, loop=self.loop, context=self._context.copy())
        self._own.add(task)
        task.add_done_callback(self._own.discard)
        try:
            if self._stopped:
                task.cancel()
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise InternalError("the node stopped before it could answer")
        return task.result()

    def start_agent(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        context = self._context.copy()
        # Users change this variable's value in place, so a copy of the context would share it.
        context.run(decimal.setcontext, self._arithmetic.copy())
        task = self.loop.create_task(work, name=name, context=context)
        self._agents.add(task)
        return task

    def forget_agent(self, task: asyncio.Task[None] | None) -> None:
        self._agents.discard(task)

    def foreign(self) -> set[asyncio.Task[Any]]:
        """The loop's tasks that were not made here."""
        return asyncio.all_tasks(self.loop) - self._agents - self._own

    async def stop_agents(self, grace: float) -> None:
        """Give the cancelled agents `grace` to end, and then cancel the rest once more."""
        if running := {task for task in self._agents if not task.done()}:
            await asyncio.wait(running, timeout=grace)
        for task in self._agents:
            task.cancel()

    async def stop(self, *others: asyncio.Task[Any]) -> None:
        """Cancel the runtime's own tasks and `others`, and wait for them all."""
        self._stopped = True
        while running := [task for task in (*others, *self._own) if not task.done()]:
            for task in running:
                task.cancel()
            await asyncio.wait(running)
