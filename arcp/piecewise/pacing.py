"""Long work on an event loop, one short step in each turn.

A thread would not do, since msgspec and pydantic hold the GIL for a whole call.
"""

import asyncio
from collections.abc import Generator, Hashable
from contextlib import closing
from time import thread_time
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# It yields `None` after each step. It may also yield other work, and is then sent that work's
# value. Unlike `yield from`, that takes no stack however deeply it nests.
Work = Generator[Any, Any, T]

STEP = 64 * 1024  # One step takes about this many bytes of JSON.

_TRIFLE = 1024
_LONG_STEP = 0.025


class _Turn:
    """What has been done at once in a loop's present turn. The loop holds it until the next."""

    spent = 0

    def end(self) -> None:
        self.spent = 0


_turns: WeakValueDictionary[object, _Turn] = WeakValueDictionary()
_locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


def fits(size: int) -> bool:
    """Whether `size` bytes may be handled at once. If so, they count against this turn."""
    if size <= _TRIFLE:
        return True
    if size > STEP:
        return False
    loop = asyncio.get_running_loop()
    turn = _turns.setdefault(loop, _Turn())
    if turn.spent > 2 * STEP:
        return False
    if not turn.spent:
        loop.call_soon(turn.end)
    turn.spent += size
    return True


async def run(work: Work[T], party: Hashable = None) -> T:
    """All the work of a loop shares one step a turn. That of one `party` goes one at a time."""
    loop = asyncio.get_running_loop()
    floor = _locks.setdefault(loop, asyncio.Lock())
    line = asyncio.Lock() if party is None else _locks.setdefault((loop, party), asyncio.Lock())
    with closing(steps(work)) as remaining:
        async with line:
            while True:
                async with floor:
                    await asyncio.sleep(0)
                    began = thread_time()
                    try:
                        next(remaining)
                    except StopIteration as end:
                        value: T = end.value
                        return value
                    # A request takes several turns, and must not meet a long step in each.
                    if thread_time() - began > _LONG_STEP:
                        await asyncio.sleep(_LONG_STEP)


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
