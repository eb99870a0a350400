"""Which task made a call, and whether its place among equal calls can depend on timing."""

import asyncio
import math
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple
from weakref import ref

from arcp.runtime.calls import sight

# A new task starts with a copy of its maker's variables, and so learns from these who that was,
# and how many calls there had been at the agent's own latest one.
_last_author: ContextVar[ref[asyncio.Task[Any]] | None] = ContextVar("arcp.author", default=None)
_born_after: ContextVar[int] = ContextVar("arcp.born_after", default=0)
_call_codes: set[CodeType] = set()

_SHUFFLERS = ("as_completed.", "_AsCompletedIterator.")


class NotingAuthor:
    """A method of the context, whose lookup notes the task that is about to call it.

    In `gather(ctx.step(...), ctx.step(...))` each call gets a task of its own. But one task has
    made both, in an order that no timing changes, so they need no keys.
    """

    def __init__(self, method: Any) -> None:
        self._method = method
        _call_codes.add(method.__code__)

    def __get__(self, context: object, kind: type | None = None) -> Any:
        try:
            task = asyncio.current_task()
        except RuntimeError:  # It is looked up in a thread.
            task = None
        _last_author.set(None if task is None else ref(task))
        return self._method.__get__(context, kind)


def author_of(running: object, owner: object) -> object:
    """`running` waits on the call, and `owner` runs the code of its scope."""
    if running is owner or not isinstance(running, asyncio.Task):
        return running
    if sight.is_proxy_of(running, owner):
        return owner
    if getattr(running.get_coro(), "cr_code", None) not in _call_codes or is_shuffled(running):
        return running
    last = _last_author.get()
    author = (last and last()) or running
    return owner if sight.is_proxy_of(author, owner) else author


def is_shuffled(task: asyncio.Task[Any]) -> bool:
    """`as_completed` makes its tasks from a set, so in an order that differs from run to run."""
    callbacks = getattr(task, "_callbacks", None) or ()
    return any(getattr(one, "__qualname__", "").startswith(_SHUFFLERS) for one, _ in callbacks)


class Latest(NamedTuple):
    """The latest of some equal calls."""

    nth: int
    author: object
    number: int  # This counts all of the attempt's calls.
    handed: int  # Its scope had been given the outcomes up to this one.
    newest_task: float  # Each task that existed then has a lower number.


def note_own_call(number: int) -> None:
    _born_after.set(number)


def comes_after(latest: Latest, author: object, handed: int) -> bool:
    """Whether `author` was made only after that call, and an outcome has come in between.

    A replay holds the outcome back until that call is made again, so the two keep their order.
    """
    if not isinstance(author, asyncio.Task):
        return False
    is_newer = _number_of(author, unknown=0) > latest.newest_task and handed > latest.handed
    return is_newer or _born_after.get() >= latest.number


def newest_task() -> float:
    """asyncio numbers the tasks that it names, and shows its count in no other way."""
    return _number_of(asyncio.get_running_loop().create_task(_nothing()), unknown=math.inf)


def _number_of(task: asyncio.Task[Any], *, unknown: float) -> float:
    prefix, _, number = task.get_name().partition("-")
    return int(number) if prefix == "Task" and number.isdecimal() else unknown


async def _nothing() -> None:
    pass
