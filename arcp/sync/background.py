"""The one event loop behind every blocking session of a process."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress

from arcp.sync.portal import Portal

Close = Callable[[], Awaitable[object]]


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

    def closed(self, close: Close) -> None:
        self._open.pop(close, None)

    def _close_all(self) -> None:
        while self._open:
            with suppress(Exception):
                self.portal.call(self._open.popitem()[0])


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
