"""Whether an agent's tasks do anything but wait on its context or on each other.

It reads the tasks' suspended frames. Whatever it does not know counts as work, which only keeps a
job in memory.
"""

import asyncio
import gc
import inspect
import os
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Set
from contextlib import suppress
from contextvars import Context
from threading import Thread
from types import (
    AsyncGeneratorType,
    BuiltinMethodType,
    CellType,
    CodeType,
    CoroutineType,
    FrameType,
    GeneratorType,
    MethodType,
)
from typing import Any

from arcp.runtime.calls import drivers, thread_stacks
from arcp.runtime.calls.drivers import Stack
from arcp.runtime.calls.thread_stacks import ThreadStacks

_FRAMED = (CoroutineType, GeneratorType, AsyncGeneratorType)
_COLLECTIONS = (list, set, tuple, dict, deque)
_SEARCHED = 200  # This many objects are looked at for each frame's context managers.
_LARGEST_HOLDER = 32

# What asyncio's own functions wait for, by their qualified names.
_JOINS = {"_wait", "wait_for", "TaskGroup.__aexit__", "TaskGroup._aexit"}
_AS_COMPLETED = "_wait_for_one"
_LOCKS = ("Semaphore.", "Lock.", "Condition.")
_QUEUES = ("Queue.", *_LOCKS)
_CHAINED = "_chain_future.<locals>._call_check_cancel"
_ASYNCIO = os.path.dirname(inspect.getfile(asyncio)) + os.sep
_RUNTIME = os.path.dirname(os.path.dirname(__file__)) + os.sep  # Its tasks are not the agent's.
_CLIENT = os.path.join(os.path.dirname(os.path.dirname(_RUNTIME)), "client", "")


class Sight:
    """`blocked` has the futures on which the context's waiting calls are suspended.

    The work of an `excused` task does not count.
    """

    def __init__(
        self,
        tasks: Iterable[asyncio.Task[Any]],
        blocked: Container[object],
        excused: Callable[[asyncio.Task[Any]], bool] = lambda task: False,
    ) -> None:
        self._excused = excused
        self.working = False
        self.sleeping_until = 0.0  # By the loop's time, the last `asyncio.sleep` ends then.
        self.unsure = False  # Some task waits on a queue or a lock, which others may share.
        self.joining = False  # Some thread waits for others, of which not all may be known.
        self.relaying = False  # Some task reads a child's events or stream.
        self.timers: list[Any] = []
        self._walked: set[int] = set()
        self._lock_users: Counter[int] = Counter()  # They hold a lock or wait for it, by its id.
        self._lock_waiters: Counter[int] = Counter()
        self.tasks: set[asyncio.Task[Any]] = set()
        self._blocked = blocked
        self._unread: list[asyncio.Task[Any] | Thread] = []
        self._reading: object = None
        self._joins: list[tuple[object, object]] = []  # In each, the first waits for the second.
        self._signalled: list[object] = []  # These tasks wait for an event or a stream.
        self._threads: dict[object, Stack] = {}
        self._thread_stacks: ThreadStacks | None = None
        self._parked: Set[Any] = frozenset()
        self._loop_threads: list[Thread] = []
        # These run on event loops of the agent's own, in those threads.
        self._guests: dict[asyncio.AbstractEventLoop, set[asyncio.Task[Any]]] = {}
        for task in tasks:
            self._add(task)
        self._read_all()

    @property
    def only_waits(self) -> bool:
        return not (self.working or self.sleeping_until or self.relaying)

    @property
    def is_self_contained(self) -> bool:
        """Whether only the context can end the wait. Another job may hold a lock that it wants."""
        own_locks = all(self._lock_users[id] > count for id, count in self._lock_waiters.items())
        return own_locks and not (self.timers or self.joining)

    def add_threads(self, threads: Set[Any], parked: Set[Any]) -> None:
        """These are the agent's known threads. The `parked` ones wait on the context."""
        self.unsure = True
        if threads - parked:
            self._thread_stacks, self._parked = ThreadStacks(), parked
            self._unread += threads - parked
            self._read_all()

    def cancel_guests(self) -> None:
        """A framework would take the cancel of one tool alone for that tool's failure."""
        for loop, tasks in self._guests.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_cancel_all, tasks)

    def _read_all(self) -> None:
        try:
            while self._unread and not self.working:
                self._reading = one = self._unread.pop()
                self._read_thread(one) if isinstance(one, Thread) else self._read(one)
            if self._signalled and not self.working:
                self.unsure = True
                self.working = not drivers.account_for(self._signalled, self._stacks(), self._joins)
            if self._guests and not self.working:
                self.working = any(map(self._has_woken, self._loop_threads))
        except Exception:  # A user's object may raise anything when it is looked at.
            self.working = True

    def _stacks(self) -> dict[object, Stack]:
        of_tasks: dict[object, Stack] = {task: list(frames_of(task)) for task in self.tasks}
        return of_tasks | self._threads

    def _read_thread(self, thread: Thread) -> None:
        if thread in self._threads or self._thread_stacks is None:
            return
        stack = self._threads[thread] = self._thread_stacks.of(thread)
        if thread in self._parked or thread_stacks.is_idle(stack):
            return
        if thread_stacks.is_joining(stack):
            futures = thread_stacks.awaited_futures(stack)
            self.joining |= not (futures and all(map(self._follow, futures)))
            self.working |= thread_stacks.is_notified(stack)
        elif (loop := thread_stacks.resting_loop(stack)) is not None:
            self._loop_threads.append(thread)
            self._guests[loop] = asyncio.all_tasks(loop)
            for task in self._guests[loop]:
                self._add(task)
        else:
            self.working = True

    def _has_woken(self, thread: Thread) -> bool:
        stacks = self._thread_stacks
        return (
            not stacks
            or stacks.has_moved(thread)
            or not thread_stacks.resting_loop(self._threads[thread])
        )

    def _add(self, task: asyncio.Task[Any]) -> None:
        if task not in self.tasks and not task.done():
            self.tasks.add(task)
            self._unread.append(task)

    def _read(self, task: asyncio.Task[Any]) -> None:
        waiter = getattr(task, "_fut_waiter", None)
        frames = list(_chain(task.get_coro()))
        is_excused = self._excused(task)
        if not is_excused and (waiter is None or waiter.done() or not frames):
            self.working = True
            return
        for frame in frames:
            if not _code(frame).co_filename.startswith(_RUNTIME):
                self._search(frame)
        if is_excused or self._follow(waiter):
            return
        if drivers.is_signal(list(frames_of(task))):
            self._signalled.append(task)
        else:
            self._classify(frames)

    def _follow(self, future: Any) -> bool:
        """Whether the future is the context's, or stands for tasks. Those are read in turn."""
        if future in self._blocked or future.done():
            return True
        if isinstance(future, asyncio.Task):
            self._add(future)
            self._joins.append((self._reading, future))
            return True
        parts = getattr(future, "_children", None) or list(_shielded_by(future))
        if not parts and self._thread_stacks is not None:
            if (thread := self._thread_stacks.runner_of(future)) is not None:
                self._unread.append(thread)
                self._joins.append((self._reading, thread))
                return True
            parts = list(_source_of(future))
        return bool(parts) and all(self._follow(part) for part in parts)

    def _classify(self, frames: list[Any]) -> None:
        codes = [_code(frame) for frame in frames]
        names = [code.co_qualname for code in codes if code.co_filename.startswith(_ASYNCIO)]
        if codes[-1].co_filename.startswith(_CLIENT):
            self.relaying = True
        elif not codes[-1].co_filename.startswith(_ASYNCIO):
            self.working |= codes[-1].co_qualname != "TaskGroup.__aexit__"
        elif names[-1] == "sleep":
            timer = frames[-1].cr_frame.f_locals["h"]
            self.sleeping_until = max(self.sleeping_until, timer.when())
        elif names[-1] in _JOINS:
            variables = frames[-1].cr_frame.f_locals
            awaited = [variables["fut"]] if "fut" in variables else variables.get("fs", ())
            self.working |= not all(map(self._follow, awaited))
        elif any(name.endswith(_AS_COMPLETED) or name.startswith(_QUEUES) for name in names[-2:]):
            self.unsure = True
            if names[-1].startswith(_LOCKS):
                self._lock_waiters[id(frames[-1].cr_frame.f_locals["self"])] += 1
        else:
            self.working = True

    def _search(self, frame: Any) -> None:
        """Note the tasks and timers among its variables and open context managers."""
        holders = []
        for thing in gc.get_referents(frame):
            if type(thing) in (MethodType, BuiltinMethodType):
                if getattr(thing, "__name__", "") in ("__exit__", "__aexit__"):
                    holders.append(thing.__self__)
                    self._lock_users[id(thing.__self__)] += 1
            elif not self._note(thing) and _is_manager_or_generator(type(thing)):
                holders.append(thing)
        for count, holder in enumerate(holders):
            if count < _SEARCHED and not self._note(holder) and _may_hold_timer(holder):
                holders += gc.get_referents(holder)[:_LARGEST_HOLDER]

    def _note(self, thing: Any) -> bool:
        kind = type(thing)
        if kind is CellType:
            return any(self._note(inner) for inner in gc.get_referents(thing))
        if issubclass(kind, asyncio.Task):
            self._add(thing)
        elif kind.__name__ == "TaskGroup":  # anyio's has the same shape.
            self._note(getattr(thing, "_tasks", None))
            return False
        elif kind.__name__ == "_AsCompletedIterator":
            self._note(thing._todo)
            self._note(thing._timeout_handle)
        elif issubclass(kind, asyncio.Timeout):
            if thing.when() is not None and not thing.expired():
                self._note_timer(thing, thing._timeout_handler)
        elif kind.__name__ == "TimerHandle":  # uvloop has a class of its own.
            self._note_timer(thing, thing)
        elif kind in _COLLECTIONS and thing:
            groups = (thing, thing.values()) if kind is dict else (thing,)
            found = [one for one in groups if issubclass(type(next(iter(one))), asyncio.Task)]
            if found and id(thing) not in self._walked:
                self._walked.add(id(thing))
                for task in (task for group in found for task in group):
                    self._note(task)
            return bool(found)
        else:
            return False
        return True

    def _note_timer(self, timer: Any, handle: Any) -> None:
        if handle is not None and not handle.cancelled() and id(timer) not in self._walked:
            self._walked.add(id(timer))
            self.timers.append(timer)


def _is_manager_or_generator(kind: type) -> bool:
    # From Python 3.14 on, a `with` keeps its manager and not a bound method of it.
    return kind is GeneratorType or hasattr(kind, "__exit__") or hasattr(kind, "__aexit__")


def _may_hold_timer(thing: object) -> bool:
    kind = type(thing)
    if kind in _FRAMED:
        return not _code(thing).co_filename.startswith(_RUNTIME)
    if kind in (*_COLLECTIONS, CellType, MethodType):
        return True
    # The loop and the runtime have timers that are not the agent's.
    foreign = ("builtins", "arcp", "asyncio", "_asyncio", "uvloop")
    return not issubclass(kind, type) and str(kind.__module__).partition(".")[0] not in foreign


def _chain(awaited: Any) -> Iterator[Any]:
    """A task's coroutine, then each one that it is suspended in."""
    while awaited is not None:
        if type(awaited) is CoroutineType:
            yield awaited
            awaited = awaited.cr_await
        elif type(awaited) is GeneratorType:
            yield awaited
            awaited = awaited.gi_yieldfrom
        elif type(awaited) is AsyncGeneratorType:
            yield awaited
            awaited = awaited.ag_await
        else:  # `__await__` and `asend` wrap a frame in an object with no attributes.
            awaited = next((one for one in gc.get_referents(awaited) if type(one) in _FRAMED), None)


def _code(frame: Any) -> CodeType:
    code: CodeType = (
        getattr(frame, "cr_code", None) or getattr(frame, "gi_code", None) or frame.ag_code
    )
    return code


def _shielded_by(future: Any) -> Iterator[asyncio.Future[Any]]:
    for callback, _ in getattr(future, "_callbacks", None) or ():
        if getattr(callback, "__qualname__", "").startswith("shield."):
            cells = gc.get_referents(*callback.__closure__)
            yield from (one for one in cells if asyncio.isfuture(one) and one is not future)


def _source_of(future: Any) -> Iterator[Any]:
    """The future of another thread or loop whose outcome it will be given."""
    callbacks = [one for one, _ in getattr(future, "_callbacks", None) or ()]
    for callback in callbacks or getattr(future, "_done_callbacks", []):
        if getattr(callback, "__qualname__", "") == _CHAINED:
            yield inspect.getclosurevars(callback).nonlocals["source"]


def _cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()


def shielded_for(task: asyncio.Task[Any]) -> Iterator[asyncio.Future[Any]]:
    """What it awaits through `asyncio.shield`, also within a `gather` or another task."""
    unread, seen = [getattr(task, "_fut_waiter", None)], set()
    while unread:
        if (future := unread.pop()) is not None and future not in seen:
            seen.add(future)
            yield from _shielded_by(future)
            unread += [getattr(future, "_fut_waiter", None), *getattr(future, "_children", ())]


def is_shielded(task: asyncio.Task[Any]) -> bool:
    """Whether some task awaits it through `asyncio.shield`."""
    callbacks = getattr(task, "_callbacks", None) or ()
    return any(getattr(one, "__qualname__", "").startswith("shield.") for one, _ in callbacks)


def frames_of(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    for one in _chain(task.get_coro()):
        names = ("cr_frame", "gi_frame", "ag_frame")
        yield from filter(None, (getattr(one, name, None) for name in names))


def context_of(holder: object) -> Context | None:
    """Before Python 3.12, neither a task nor a timer has `get_context`."""
    return next((one for one in gc.get_referents(holder) if type(one) is Context), None)


def is_proxy_of(task: asyncio.Task[Any], owner: object) -> bool:
    """Before Python 3.12, `wait_for` makes a task for what its caller would otherwise run."""
    while isinstance(owner, asyncio.Task) and owner is not task:
        *_, frame = None, *_chain(owner.get_coro())
        if frame is None or not _is_asyncios(_code(frame), "wait_for"):
            return False
        owner = frame.cr_frame.f_locals.get("fut")
    return owner is task


def _is_asyncios(code: CodeType, name: str) -> bool:
    return code.co_qualname == name and code.co_filename.startswith(_ASYNCIO)


def timers_of(loop: asyncio.AbstractEventLoop) -> Iterator[Any]:
    """asyncio keeps them in a list, and uvloop in a set that only the collector can see."""
    sets = (one for one in gc.get_referents(loop) if type(one) is set)
    for group in (getattr(loop, "_scheduled", ()), *sets):
        if type(next(iter(group), None)).__name__ == "TimerHandle":
            yield from (timer for timer in list(group) if not timer.cancelled())


def callback_of(timer: Any) -> tuple[Any, tuple[Any, ...]]:
    parts = [one for one in gc.get_referents(timer) if not isinstance(one, type)]
    arguments = next((one for one in parts if type(one) is tuple), ())
    return next(filter(callable, parts), None), arguments


def fire(timer: Any) -> None:
    """Run one of a sight's timers now, and not at its time."""
    if isinstance(timer, asyncio.Timeout):
        timer.reschedule(0)
        return
    callback, arguments = callback_of(timer)
    if callback is not None:
        timer.cancel()
        asyncio.get_running_loop().call_soon(callback, *arguments)
