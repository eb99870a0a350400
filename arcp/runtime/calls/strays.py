"""The tasks that an agent leaves running when it is stopped or fails.

Not every task that starts during a job is that job's. A pool or a cache may start its keeper at its
first use, and later jobs rely on it. To cancel that would break them for good, while a task that is
missed only runs on. So a task counts only if it was given the context, which ends with the job.
That the agent holds a task, or defines its function, says nothing of who else needs it.
"""

import asyncio
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from itertools import islice
from types import AsyncGeneratorType, FrameType
from typing import Any
from weakref import ref

import arcp.errors
from arcp.runtime.calls import sight

_NOT_THE_AGENTS = tuple(
    os.path.dirname(module.__file__ or "") + os.sep for module in (arcp.errors, asyncio)
)
_MOST_PARTS = 200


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
        self._spared = set(shielded)
        users = (one for one in frames if not one.f_code.co_filename.startswith(_NOT_THE_AGENTS))
        for depth, frame in enumerate(users):
            if depth == 0 or self._was_given_context(frame):
                self._spared.update(_kept_for_later(frame))

    def cancel(self, tasks: Iterable[asyncio.Task[Any]]) -> None:
        """`tasks` are all those of the origin."""
        others = {task for task in tasks if not sight.is_shielded(task)} - self._spared
        self._spared.update(*map(sight.shielded_for, others))
        for task in others - self._spared:
            frame = getattr(task.get_coro(), "cr_frame", None)
            if frame is not None and self._was_given_context(frame):
                task.cancel()

    def _was_given_context(self, frame: FrameType) -> bool:
        """A shared worker may have the context in a variable, but not as an argument."""
        code, context, variables = frame.f_code, self._context(), frame.f_locals
        given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] + code.co_freevars
        return context is not None and any(variables.get(name) is context for name in given)


def _kept_for_later(frame: FrameType) -> Iterator[object]:
    """A task that is a global, or an attribute or an item of one, is there for other jobs too."""
    code, variables = frame.f_code, frame.f_locals
    lasting = [frame.f_globals.get(name) for name in code.co_names]
    lasting += [variables.get(name) for name in (*code.co_freevars, "self")]
    for value in lasting:
        # `isinstance` would run a proxy's code.
        yield from (one for one in (value, *_parts(value)) if issubclass(type(one), asyncio.Task))


def _parts(value: Any) -> list[object]:
    """Where there are many, the newest are the likeliest to be this job's."""
    if type(value) is set:
        return list(islice(value, _MOST_PARTS))
    if type(value) is list:
        return value[-_MOST_PARTS:]
    if type(value) is not dict:
        try:
            value = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return []
    return list(islice(reversed(value.values()), _MOST_PARTS))
