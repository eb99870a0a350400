"""The one event loop behind every blocking session of a process."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module

from arcp.blocking.portal import Portal

Close = Callable[[], Awaitable[object]]

_LAST_CLOSE = 15.0  # so that nothing keeps the process from exiting


class Background:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._portal: Portal | None = None
        self._open: dict[Close, None] = {}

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
        """For a runtime, which needs thread pools: Python stops them before `atexit` runs."""
        self.close_at_exit(close)
        import_module("concurrent.futures.thread")  # these hooks run last first, so ours precedes
        with suppress(AttributeError, RuntimeError):
            threading._register_atexit(self._close, close)  # type: ignore[attr-defined]

    def closed(self, close: Close) -> None:
        self._open.pop(close, None)

    def _close_all(self) -> None:
        while self._open:
            self._close(next(reversed(self._open)))

    def _close(self, close: Close) -> None:
        async def bounded() -> None:
            await asyncio.wait([asyncio.ensure_future(close())], timeout=_LAST_CLOSE)

        if close in self._open:
            self.closed(close)
            self.portal.call(bounded)


def _run(started: Future[Portal]) -> None:
    try:
        loop = asyncio.new_event_loop()
    except OSError as error:
        started.set_exception(error)
        return
    started.set_result(Portal(loop))
    loop.run_forever()


background = Background()
atexit.register(background._close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background._forget)
