"""What the threads of a `def` agent wait for, read from their frames.

A framework runs its tools in a pool, while the agent's thread waits for the pool or runs a loop.
"""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property
from threading import Thread
from types import FrameType
from typing import Any

from arcp.runtime.calls.drivers import Stack

_POOLS_WORK = "concurrent.futures.thread._WorkItem.run"
_ANYIOS_WORKER = "anyio._backends._asyncio.WorkerThread.run"
_IDLE_IN_A_POOL = "concurrent.futures.thread._worker"
_LOOPS_TURN = "asyncio.base_events.BaseEventLoop._run_once"
_CONDITION = "threading.Condition.wait"
_AGENTS_THREAD = "arcp.runtime.agents.threaded.runner.<locals>.work"
_JOIN = "threading.Thread.join"
_WAITS_FOR_FUTURES = {
    f"concurrent.futures._base.{name}"
    for name in ("Future.result", "Future.exception", "wait", "as_completed")
}


class ThreadStacks:
    """The threads run on while they are read, so check `has_moved` afterwards."""

    def __init__(self) -> None:
        self._tops = sys._current_frames()

    def of(self, thread: Thread) -> Stack:
        stack, frame = [], self._tops.get(thread.ident or 0)
        while frame is not None:
            stack.append(frame)
            frame = frame.f_back
        return stack[::-1]

    def has_moved(self, thread: Thread) -> bool:
        ident = thread.ident or 0
        return sys._current_frames().get(ident) is not self._tops.get(ident)

    def runner_of(self, future: object) -> Thread | None:
        """The pool's thread that will give the future its result."""
        return self._runners.get(future)

    @cached_property
    def _runners(self) -> dict[object, Thread]:
        found: dict[object, Thread] = {}
        for thread in threading.enumerate():
            for frame in () if thread.name.startswith("arcp") else self.of(thread):
                if (name := _name(frame)) == _POOLS_WORK:
                    found[getattr(frame.f_locals.get("self"), "future", None)] = thread
                elif name == _ANYIOS_WORKER:
                    found[frame.f_locals.get("future")] = thread
        return found


def is_idle(stack: Stack) -> bool:
    """Whether it is a pool's thread that has no work."""
    frame = _waiting_frame(stack)
    if frame is None or _name(frame) == _IDLE_IN_A_POOL:
        return frame is not None
    return (
        len(stack) > 2 and _name(stack[-3]) == _ANYIOS_WORKER and _name(frame) == "queue.Queue.get"
    )


def is_joining(stack: Stack) -> bool:
    frame = _waiting_frame(stack)
    return frame is not None and _name(frame) in (_JOIN, *_WAITS_FOR_FUTURES)


def is_notified(stack: Stack) -> bool:
    """Whether its wait is over, though it has yet to run."""
    if _name(stack[-1]) != _CONDITION:
        return False
    variables = stack[-1].f_locals
    return variables.get("waiter") not in variables["self"]._waiters


def awaited_futures(stack: Stack) -> list[Future[Any]] | None:
    """All that it holds, as it may wait for each in turn. `None` if more can end its wait."""
    frame = _waiting_frame(stack)
    if frame is None or _name(stack[-1]) != _CONDITION or frame.f_locals["timeout"] is not None:
        return None
    return [future for one in stack for future in _futures_in(one)]


def resting_loop(stack: Stack) -> asyncio.AbstractEventLoop | None:
    """The event loop that the agent's own thread runs, if that has nothing to do and no timer.

    Any other thread's loop may serve other jobs too.
    """
    if _AGENTS_THREAD not in map(_name, stack):
        return None
    for turn, called in zip(stack[-3:-1], stack[-2:], strict=False):
        if _name(turn) == _LOOPS_TURN and called.f_code.co_name == "select":
            loop = turn.f_locals["self"]
            return loop if turn.f_locals["timeout"] is None and not loop._ready else None
    return None


def _futures_in(frame: FrameType) -> Iterator[Future[Any]]:
    for value in list(frame.f_locals.values()):
        many = issubclass(type(value), list | set | tuple | dict | deque)
        if issubclass(type(next(iter(value), None) if many else value), Future):
            yield from list(value) if many else [value]


def _waiting_frame(stack: Stack) -> FrameType | None:
    """The innermost, past those of the locks and conditions by which it waits."""
    for frame in reversed(stack):
        if frame.f_globals.get("__name__") != "threading" or _name(frame) == _JOIN:
            return frame
    return None


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
