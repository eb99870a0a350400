"""Whether a task that waits for an event or a stream only waits for a guarded tool.

Nothing shows who will set an event, so such a wait counts as work. There is one exception. An
installed library that is calling a guarded tool is a *driver*: it runs the agent's loop in several
tasks, and its own events and streams tell one of them what the others have done.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from types import FrameType
from typing import Any

Stack = list[FrameType]  # The outermost frame is first.

_INSTALLED = ("site-packages", "dist-packages")
_PLUMBING = ("asyncio", "anyio")
# Locks and limiters are not among these, though anyio builds them on events: other jobs share them.
_SIGNALS = {
    "Event.wait",
    "MemoryObjectReceiveStream.receive",
    "MemoryObjectSendStream.send",
    "UnreliableObjectReceiveStream.__anext__",
}
# The modules above this one are known by name.
_GUARD = "arcp.runtime.agents.guard"
_CONTEXTS = tuple(f"arcp.runtime.agents.{kind}context" for kind in ("", "recorded_", "blocking_"))


def is_signal(stack: Stack) -> bool:
    """Whether it waits for an event, a stream, or a queue by a method of a subclass."""
    if plumbing := _plumbing(stack):
        return all(frame.f_code.co_qualname in _SIGNALS for frame in plumbing)
    return _is_installed(stack[-1]) and issubclass(type(_self_of(stack[-1])), asyncio.Queue)


def account_for(
    signalled: list[object], stacks: dict[object, Stack], joins: list[tuple[object, object]]
) -> bool:
    """Whether a driver made each of these waits, for an object that the agent does not hold.

    The keys are the agent's tasks and threads. In each of the `joins`, one waits for the other.
    """
    joiners: defaultdict[object, list[object]] = defaultdict(list)
    for joiner, joined in joins:
        joiners[joined].append(joiner)
    own = {_package(frame) for stack in stacks.values() for frame in _agents_frame(stack)}
    drivers = {_package(frame) for frame in _above_guards(stacks, joiners) if _is_installed(frame)}
    drivers -= own
    held = {
        id(value)
        for stack in stacks.values()
        for frame in stack
        if _package(frame) in own or not (_is_installed(frame) or _package(frame) in _PLUMBING)
        for value in _values(frame)
    }
    for task in signalled:
        stack = stacks[task]
        # A task that is nothing but the wait belongs to whoever waits for it.
        waiters = [stack] if _waiter(stack) else [stacks[one] for one in joiners[task]]
        if not waiters or not drivers.issuperset(map(_waiter, waiters)):
            return False
        if any(id(_self_of(frame)) in held for frame in _plumbing(stack) or stack[-1:]):
            return False
    return True


def _above_guards(
    stacks: dict[object, Stack], joiners: dict[object, list[object]]
) -> Iterator[FrameType]:
    """The frames that wait for a guarded tool, directly or through other tasks and threads."""
    unread = [key for key, stack in stacks.items() if any(map(_is_guard, stack))]
    seen = set(unread)
    while unread:
        key = unread.pop()
        yield from takewhile(lambda frame: not _is_guard(frame), stacks.get(key, ()))
        unread += (more := set(joiners[key]) - seen)
        seen |= more


def _agents_frame(stack: Stack) -> Iterator[FrameType]:
    """That to which the runtime has given the context. An agent may be installed too."""
    is_called = False
    for frame in stack:
        if _module(frame).startswith("arcp."):
            is_called = True
        elif is_called and any(type(one).__module__ in _CONTEXTS for one in _values(frame)):
            yield frame
            return


def _values(frame: FrameType) -> Iterator[Any]:
    yield from list(frame.f_locals.values())
    for name in frame.f_code.co_names:
        with suppress(KeyError):
            yield frame.f_globals[name]


def _plumbing(stack: Stack) -> Stack:
    return list(takewhile(lambda frame: _package(frame) in _PLUMBING, reversed(stack)))


def _waiter(stack: Stack) -> str | None:
    """The package whose code waits."""
    return next((name for name in map(_package, reversed(stack)) if name not in _PLUMBING), None)


def _self_of(frame: FrameType) -> object:
    return frame.f_locals.get("self")


def _is_guard(frame: FrameType) -> bool:
    return _module(frame) == _GUARD


def _is_installed(frame: FrameType) -> bool:
    return _package(frame) != "arcp" and any(one in frame.f_code.co_filename for one in _INSTALLED)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _package(frame: FrameType) -> str:
    return _module(frame).partition(".")[0]
