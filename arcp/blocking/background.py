"""The one event loop behind every blocking session of a process."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from arcp import loops
from arcp.blocking.portal import Portal

P = ParamSpec("P")
T = TypeVar("T")

Close = Callable[[], Awaitable[object]]

_LAST_CLOSE = 15.0  # No close keeps the process from exiting for longer than this.


class Background:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._portal: Portal | None = None
        self._open: dict[Close, None] = {}
        self._servers: dict[Close, None] = {}
        self._watcher: threading.Thread | None = None

    @property
    def portal(self) -> Portal:
        with self._lock:
            if self._portal is None:
                started: Future[Portal] = Future()
                threading.Thread(target=_run, args=[started], name="arcp.sync", daemon=True).start()
                self._portal = started.result()
            return self._portal

    def close_at_exit(self, close: Close) -> None:
        """So that a last cancel is sent, and a spawned runtime ends."""
        self._open[close] = None

    def close_with_main_thread(self, close: Close) -> None:
        """For a runtime: `atexit` waits for other threads, which may be waiting for its jobs."""
        self.close_at_exit(close)
        self._servers[close] = None
        # Servers are made on the loop's thread, so no two calls can race here.
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="arcp.exit", daemon=True)
            self._watcher.start()

    def closed(self, close: Close) -> None:
        self._open.pop(close, None)
        self._servers.pop(close, None)

    def _watch(self) -> None:
        threading.main_thread().join()
        for close in reversed(list(self._servers)):
            self._close(close)

    def _close_all(self) -> None:
        if self._watcher is not None:
            self._watcher.join(_LAST_CLOSE)
        while self._open:
            self._close(next(reversed(self._open)))

    def _close(self, close: Close) -> None:
        async def bounded() -> None:
            await asyncio.wait([asyncio.ensure_future(close())], timeout=_LAST_CLOSE)

        if close in self._open:
            self.closed(close)
            self.portal.call(bounded)


class _LastingPool(ThreadPoolExecutor):
    """Python stops its pools when the main thread ends, but closing may still need a thread."""

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError:
            outcome: Future[T] = Future()
            work = partial(function, *args, **kwargs)
            threading.Thread(target=_fulfil, args=[outcome, work], daemon=True).start()
            return outcome


def _fulfil(outcome: Future[T], work: Callable[[], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)


def _run(started: Future[Portal]) -> None:
    try:
        loop = asyncio.new_event_loop()
    except OSError as error:
        started.set_exception(error)
        return
    loop.set_default_executor(_LastingPool(thread_name_prefix="arcp.sync"))
    started.set_result(Portal(loop))
    loops.run_until(loop.create_future())


background = Background()
# Exit hooks run last first. One that a program adds later must find its sessions open.
atexit.register(background._close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background._forget)
