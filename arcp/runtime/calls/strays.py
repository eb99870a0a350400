"""The tasks that an agent leaves running when it is stopped or fails.

Not every task that starts during a job is that job's. A pool or a cache may start its keeper at its
first use, and later jobs rely on it. To cancel that would break them for good, while a task that is
missed only runs on. So a task counts only if it is plainly the agent's own: it was given the
context, or its function is defined within the agent, or one of the agent's variables holds it.
"""

import asyncio
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import AsyncGeneratorType, CodeType, FrameType
from typing import Any
from weakref import ref

import arcp.errors
from arcp.runtime.calls import sight

_NOT_THE_AGENTS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (arcp.errors, asyncio)
)


class Origin(ref[object]):
    """A weak reference to an attempt's context, which each task that is made in it inherits."""

    __slots__ = ("__weakref__",)
    __hash__ = object.__hash__  # It is a key also when the context has gone.


current_origin: ContextVar[Origin | None] = ContextVar("arcp.origin", default=None)


def disown(task: asyncio.Task[Any]) -> Origin | None:
    """What the agent's task starts from now on is its cleanup, and is left alone.

    It returns the task's origin, unless nothing has inherited that.
    """
    variables = sight.context_of(task)
    if variables is None or (origin := variables.get(current_origin)) is None:
        return None
    if task is asyncio.current_task(task.get_loop()):
        current_origin.set(None)
    else:
        with suppress(RuntimeError):  # One of the agent's callbacks is running in them.
            variables.run(current_origin.set, None)
    inherited = ref(origin)
    del origin
    return inherited()


def frames_of(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """Those in which it is suspended, with that of a generator which waits at a `yield`."""
    for frame in sight.frames_of(task):
        yield frame
        if frame.f_code.co_filename.startswith(_NOT_THE_AGENTS):
            for value in list(frame.f_locals.values()):
                if type(value) is AsyncGeneratorType and value.ag_frame is not None:
                    yield value.ag_frame


class Strays:
    """It reads the agent's frames at once, since they are gone when its tasks have been found."""

    def __init__(
        self, origin: Origin, frames: Iterable[FrameType], shielded: Iterable[object] = ()
    ) -> None:
        self._context = origin
        self._held: set[asyncio.Task[Any]] = set()
        self._spared = set(shielded)
        self._inner: set[CodeType] = set()
        users = (one for one in frames if not one.f_code.co_filename.startswith(_NOT_THE_AGENTS))
        for depth, frame in enumerate(users):
            if depth == 0 or self._was_given_context(frame):
                self._read(frame)

    def cancel(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        """`tasks` are all those of the origin."""
        others = {task for task in tasks if not sight.is_shielded(task)} - self._spared
        self._spared.update(*map(sight.shielded_for, others))
        own = {task: frame for task in others if (frame := self._frame_if_own(task)) is not None}
        for frame in own.values():
            self._read(frame)
        for task in (own.keys() | (others & self._held)) - self._spared:
            task.cancel()

    def _frame_if_own(self, task: asyncio.Task[Any]) -> FrameType | None:
        frame: FrameType | None = getattr(task.get_coro(), "cr_frame", None)
        if frame is None or frame.f_code in self._inner or self._was_given_context(frame):
            return frame
        return None

    def _was_given_context(self, frame: FrameType) -> bool:
        """A shared worker may have the context in a variable, but not as an argument."""
        code, context, variables = frame.f_code, self._context(), frame.f_locals
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] + code.co_freevars
        return context is not None and any(variables.get(name) is context for name in given)

    def _read(self, frame: FrameType) -> None:
        code, variables = frame.f_code, frame.f_locals
        self._note_functions_in(code)
        for name in (*code.co_varnames, *code.co_cellvars):
            self._held.update(_tasks_in(variables.get(name)))
        lasting = [frame.f_globals.get(name) for name in code.co_names]
        if code not in self._inner:  # An inner function's outer variables are the agent's own.
            lasting += [variables.get(name) for name in (*code.co_freevars, "self")]
        for value in lasting:
            self._spared.update(_kept_by(value))

    def _note_functions_in(self, code: CodeType) -> None:
        for inner in code.co_consts:
            if type(inner) is CodeType and inner not in self._inner:
                self._inner.add(inner)
                self._note_functions_in(inner)


def _is_task(value: object) -> bool:
    return issubclass(type(value), asyncio.Task)  # `isinstance` would run a proxy's code.


def _tasks_in(value: Any) -> Iterator[asyncio.Task[Any]]:
    if _is_task(value):
        yield value
    elif type(value) in (list, set, tuple, dict) and value:
        for group in (value, value.values()) if type(value) is dict else (value,):
            if _is_task(next(iter(group))):
                yield from filter(_is_task, list(group))


def _kept_by(value: Any) -> list[object]:
    """A task that is a global, or an attribute of one, is there for other jobs too."""
    if _is_task(value):
        return [value]
    try:
        return [
            one
            for one in list(object.__getattribute__(value, "__dict__").values())
            if _is_task(one)
        ]
    except AttributeError:
        return []
