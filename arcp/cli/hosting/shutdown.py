"""The requests that end a server: signals, and under `--reload` its supervisor's word."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from arcp.cli import exits
from arcp.cli.hosting import leftovers

LAST_MOMENT = 2.0  # Once a shutdown is forced, the store gets this long for its last writes.


class Shutdown:
    """The first signal asks for a shutdown, and the second forces it. Any thread may call it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.asked: asyncio.Future[None] = loop.create_future()
        self.forced: asyncio.Future[None] = loop.create_future()
        self._loop = loop
        self._asked_at: float | None = None
        self._received = 0
        self._relayed = 0

    @property
    def signals(self) -> int:
        """Ctrl-C reaches both a server and its supervisor, and must count once."""
        return max(self._received, self._relayed)

    @property
    def age(self) -> float:
        return 0 if self._asked_at is None else time.monotonic() - self._asked_at

    def signalled(self, number: int) -> None:
        self._received += 1
        self._obey(self._received)

    def relayed(self) -> None:
        """The supervisor has got a signal."""
        self._relayed += 1
        self._obey(self._relayed)

    def within(self, grace: float) -> None:
        """Ask for a shutdown, and force it after `grace`."""
        self._ask()
        _after(grace, partial(self._force, partial(leftovers.abandon, exits.SUCCESS)))

    def _obey(self, count: int) -> None:
        if count == 1:
            self._ask()
        elif count == 2:
            self._force(partial(os._exit, exits.INTERRUPTED))

    def _ask(self) -> None:
        self._asked_at = self._asked_at or time.monotonic()
        self._settle(self.asked)

    def _force(self, leave: Callable[[], object]) -> None:
        self._settle(self.forced)
        _after(LAST_MOMENT, leave)  # An agent may block the loop, or ignore its cancellation.

    def _settle(self, request: asyncio.Future[None]) -> None:
        def settle() -> None:
            if not request.done():
                request.set_result(None)

        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(settle)


def _after(delay: float, act: Callable[[], object]) -> None:
    timer = threading.Timer(delay, act)
    timer.daemon = True
    timer.start()
