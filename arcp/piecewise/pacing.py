"""Long work on an event loop, one short step in each turn.

A thread would not do, since msgspec and pydantic hold the GIL for a whole call.
"""

import asyncio
import gc
from collections import deque
from collections.abc import Callable, Generator, Hashable
from contextlib import suppress
from contextvars import Context, copy_context
from time import thread_time
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from arcp import raised

T = TypeVar("T")

# It yields `None` after each step. It may also yield other work, and is then sent that work's
# value. Unlike `yield from`, that takes no stack however deeply it nests.
Work = Generator[Any, Any, T]

STEP = 64 * 1024  # One step takes about this many bytes of JSON.

TRIFLE = 1024  # So few bytes may always be handled at once.
_LONG_STEP = 0.01
_REST = 0.025


class _Begun(NamedTuple):
    steps: Generator[None, None, Any]
    outcome: asyncio.Future[Any]
    context: Context


class _Pacer:
    """A loop has one while it has work. Only the loop's callbacks keep it alive."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._lines: dict[Hashable, deque[_Begun]] = {}  # The first has the next step.
        self._spent = 0
        self._rest: asyncio.TimerHandle | None = None

    def spend(self, size: int) -> bool:
        if self._spent + size > STEP or self._rest is not None:
            return False
        if not self._spent:
            self._loop.call_soon(self._end_turn)
        self._spent += size
        return True

    def _end_turn(self) -> None:
        self._spent = 0

    def rest(self) -> None:
        if self._rest is not None:
            self._rest.cancel()
        self._rest = self._loop.call_later(2 * _REST, self._end_rest)

    def _end_rest(self) -> None:
        self._rest = None

    def add(self, work: Work[T], party: Hashable) -> asyncio.Future[T]:
        if not self._lines:
            self._loop.call_soon(self._step)
        begun = _Begun(steps(work), self._loop.create_future(), copy_context())
        self._lines.setdefault(party, deque()).append(begun)
        return begun.outcome

    def _step(self) -> None:
        party, line = next(iter(self._lines.items()))
        began = thread_time()
        try:
            if not line[0].context.run(uncollected, _advance, line[0]):
                line.popleft()
        finally:
            del self._lines[party]
            if line:
                self._lines[party] = line
            # A request takes several turns, and must not meet a long step in each.
            if self._lines and thread_time() - began > _LONG_STEP:
                self._loop.call_later(_REST, self._step)
            elif self._lines:
                self._loop.call_soon(self._step)


def uncollected(function: Callable[..., T], *arguments: Any) -> T:
    """The collector visits what the call has made once at most, and not dozens of times."""
    threshold = gc.get_threshold()[0]
    gc.set_threshold(0)
    try:
        return function(*arguments)
    finally:
        if threshold:  # Otherwise the call of another thread may be under way.
            gc.set_threshold(threshold)


def _advance(begun: _Begun) -> bool:
    """Whether there is more to do."""
    if begun.outcome.cancelled():
        begun.steps.close()
        return False
    try:
        _take_step(begun.steps)
    except StopIteration as end:
        begun.outcome.set_result(end.value)
    except Exception as error:
        begun.outcome.set_exception(error)
    return not begun.outcome.done()


def _take_step(steps: Generator[None, None, Any]) -> None:
    try:
        next(steps)
    except BaseException as error:
        raised.make_ordinary(error, "a validator")
        raise


_pacers: WeakValueDictionary[asyncio.AbstractEventLoop, _Pacer] = WeakValueDictionary()


def _pacer() -> _Pacer:
    loop = asyncio.get_running_loop()
    return _pacers.get(loop) or _pacers.setdefault(loop, _Pacer(loop))


def fits(size: int) -> bool:
    """Whether `size` bytes may be handled at once. If so, they count against this turn."""
    return size <= TRIFLE or (size <= STEP and _pacer().spend(size))


def rest() -> None:
    """Something took far longer than its size said. For a moment, only trifles fit."""
    with suppress(RuntimeError):  # With no loop, there is nobody to hold up.
        _pacer().rest()


def run(work: Work[T], party: Hashable = None) -> asyncio.Future[T]:
    """Parties take turns, and each one's work goes in order. Cancel the future to end the work."""
    return _pacer().add(work, object() if party is None else party)


def turn(party: Hashable) -> asyncio.Future[None]:
    """Wait as for one step, in work that has to await between its steps."""
    return run((None for _ in ()), party)


def steps(work: Work[T]) -> Generator[None, None, T]:
    """The steps of `work`, and of all that it yields. An error in any of them ends them all."""
    stack: list[Work[Any]] = [work]
    value: Any = None
    try:
        while stack:
            try:
                inner, value = stack[-1].send(value), None
            except StopIteration as end:
                stack.pop()
                value = end.value
                continue
            if inner is None:
                yield
            else:
                stack.append(inner)
    finally:
        while stack:
            stack.pop().close()
    return value  # type: ignore[no-any-return]
