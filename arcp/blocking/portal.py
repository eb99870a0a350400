"""Blocking calls into an event loop that runs in another thread."""

import asyncio
import copy
import inspect
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

from arcp.errors import ARCPError, InvalidRequest, Unavailable
from arcp.futures import resolve_from_thread

P = ParamSpec("P")
T = TypeVar("T")

_UNWIND = 5.0  # An interrupted call may take this long to clean up.
_WAKE = 0.2  # A signal does not end a wait on Windows, or if another thread receives it.
_BYTES_AHEAD = 2 * 1024 * 1024
_END: Any = object()


class _Call:
    def __init__(self) -> None:
        # Work for the calling thread, then `None` once `value` or `error` is set.
        self.inbox: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.thread = threading.current_thread()
        self.task: asyncio.Task[None] | None = None
        self.value: Any = None
        self.error: BaseException | None = None
        self.ended = False

    def end(self, error: BaseException | None = None) -> None:
        if not self.ended:
            self.error, self.ended = error if self.error is None else self.error, True
            self.inbox.put(None)

    def cancel(self) -> None:
        if self.task is None:
            self.end()
        else:
            self.task.cancel()


_current: ContextVar[_Call] = ContextVar("arcp.sync.call")


def calling_thread() -> threading.Thread | None:
    """On the loop: the thread that waits for the current task, if that is a portal's call."""
    call = _current.get(None)
    return call.thread if call is not None and call.task is asyncio.current_task() else None


class Portal:
    """Any number of threads may call through it. Make it on its loop's thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._thread = threading.get_ident()
        self._process = os.getpid()
        self._calls: set[_Call] = set()
        self._closure: BaseException | None = None

    @property
    def closed(self) -> bool:
        return self._closure is not None

    @property
    def inherited(self) -> bool:
        """This is a forked child. What is behind the portal is for its parent to use and close."""
        return os.getpid() != self._process

    def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`await function(...)` on the loop. Ctrl-C cancels it, and waits for it to unwind."""
        if self.inherited:
            raise Unavailable("a session does not survive a fork; connect again in this process")
        if threading.get_ident() == self._thread:
            raise InvalidRequest("a blocking call cannot be made from async code that it runs")
        call = _Call()
        # This comes before the check, so that `close` finds every call that passes it.
        self._calls.add(call)
        try:
            if self._closure is not None:
                raise copy.copy(self._closure)
            self._post(self._begin, call, partial(function, *args, **kwargs))
            self._serve(call)
        finally:
            self._calls.discard(call)
        if call.error is not None:
            raise call.error
        value: T = call.value
        return value

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a plain function on the loop."""

        async def direct() -> T:
            return function(*args, **kwargs)

        return self.call(direct)

    def iterate(
        self, source: AsyncIterator[T], ahead: int, weigh: Callable[[T], int] = lambda _: 0
    ) -> Iterator[T]:
        """Reads up to `ahead` items at a time, or fewer large ones. An interruption loses none."""
        return _Prefetch(self, source, ahead, weigh)

    def close(self, error: BaseException) -> None:
        """On the loop: calls under way and all later ones raise `error`."""
        self._closure = error
        for call in list(self._calls):
            call.end(copy.copy(error))
            call.cancel()

    def _post(self, callback: Callable[..., object], *args: Any) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, *args)
        except RuntimeError:
            raise copy.copy(self._closure or Unavailable("the event loop has closed")) from None

    def _begin(self, call: _Call, work: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            _current.set(call)
            try:
                call.value = await work()
            except Exception as error:
                call.error = call.error or error

        def done(task: asyncio.Task[None]) -> None:
            call.end(
                Unavailable("the call was cancelled") if task.cancelled() else task.exception()
            )

        if not call.ended:
            call.task = self._loop.create_task(run())
            call.task.add_done_callback(done)

    def _serve(self, call: _Call) -> None:
        try:
            while True:
                try:
                    work = call.inbox.get(timeout=_WAKE)
                except Empty:
                    continue
                if work is None:
                    return
                if self._closure is None:
                    work()
        except BaseException:
            with suppress(Empty, ARCPError, asyncio.CancelledError):
                self._post(call.cancel)
                while not call.ended:
                    call.inbox.get(timeout=_UNWIND)
            raise


def in_caller(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """For the arguments of `Portal.call`: `function` runs in the thread that waits for the call.

    There it may block, read the terminal, and make calls of its own.
    """

    @wraps(function)
    async def relay(*args: Any) -> Any:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[tuple[Any, Exception | None]] = loop.create_future()

        def work() -> None:
            if outcome.done():  # The call was given up while it waited for its turn.
                return
            value, error = None, None
            try:
                value = function(*args)
            except Exception as raised:
                error = raised
            resolve_from_thread(outcome, (value, error))

        _current.get().inbox.put(work)
        value, error = await outcome
        if error is not None:
            raise error
        return await value if inspect.isawaitable(value) else value

    return relay


def told_to_caller(function: Callable[..., object]) -> Callable[..., None]:
    """As `in_caller`, for a callback that nothing waits for. If it raises, so does the call."""
    return lambda *args: _current.get().inbox.put(partial(function, *args))


async def from_caller(items: Iterable[T]) -> AsyncIterator[T]:
    """As `in_caller`, for an iterable that may block."""
    iterator = iter(items)
    take = in_caller(lambda: next(iterator, _END))
    while (item := await take()) is not _END:
        yield item


class _Prefetch(Iterator[T]):
    def __init__(
        self, portal: Portal, source: AsyncIterator[T], ahead: int, weigh: Callable[[T], int]
    ) -> None:
        self._weigh = weigh
        self._portal = portal
        self._source = source
        self._ahead = ahead
        self._ready: deque[T] = deque()
        self._end: Exception | None = None
        self._changed = asyncio.Event()
        self._pumping: asyncio.Task[None] | None = None

    def __next__(self) -> T:
        while True:
            end = self._end  # This is read first, since it is set after the last item is added.
            with suppress(IndexError):
                return self._ready.popleft()
            if end is not None:
                raise StopIteration if isinstance(end, StopAsyncIteration) else end
            self._portal.call(self._wait)

    async def _wait(self) -> None:
        while not self._ready and self._end is None:
            if self._pumping is None:
                self._pumping = asyncio.create_task(self._pump())
            self._changed.clear()
            await self._changed.wait()

    async def _pump(self) -> None:
        try:
            size = 0
            for _ in range(self._ahead):
                self._ready.append(item := await anext(self._source))
                self._changed.set()
                if (size := size + self._weigh(item)) > _BYTES_AHEAD:
                    break
        except Exception as error:
            self._end = error
        finally:
            self._pumping = None
            self._changed.set()
