"""SIGINT and SIGTERM, for as long as a command's loop runs."""

import asyncio
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

from arcp import forks
from arcp.cli.exits import INTERRUPTED, SIGNALLED, Failure

T = TypeVar("T")

_TICK = 0.2
_SHOW_CURSOR = b"\x1b[?25h"


class _Claim:
    """It gets one signal to `handler`, whatever users' code has since made that signal's handler.

    Their handler runs too. It may pass the signal on to the one of ours that it replaced, or put
    that back and raise the signal again. So each of ours counts, and only a new highest count acts.
    """

    def __init__(self, number: int, handler: Callable[[int], object]) -> None:
        self._number, self._handler = number, handler
        self._ours: WeakSet[object] = WeakSet()
        self._received = 0
        self._install(None)

    def renew(self) -> None:
        current = signal.getsignal(self._number)
        if not (inspect.isfunction(current) and current in self._ours):
            self._install(None if current is signal.default_int_handler else current)

    def _install(self, theirs: object) -> None:
        count = self._received

        def on_signal(number: int, frame: object) -> None:
            nonlocal count
            count += 1
            if count > self._received:
                self._received = count
                self._handler(number)
            if callable(theirs):
                theirs(number, frame)

        self._ours.add(on_signal)
        signal.signal(self._number, on_signal)


@contextmanager
def handled(loop: asyncio.AbstractEventLoop, handler: Callable[[int], object]) -> Iterator[None]:
    """`handler` gets each signal's number, between any two bytecodes of the main thread.

    Unlike the loop's own handlers, it runs even while an agent blocks the loop.
    """
    timer: asyncio.TimerHandle
    claims: list[_Claim] = []

    def tick() -> None:
        # A signal that lands on another thread, or just before the loop sleeps, does not wake it.
        nonlocal timer
        timer = loop.call_later(_TICK, tick)
        for claim in claims:
            claim.renew()

    tick()
    with ExitStack() as restore:
        restore.callback(lambda: timer.cancel())
        if threading.current_thread() is threading.main_thread():
            restore.enter_context(forks.in_each_child(forks.default_signals))
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.getsignal(number))
                claims.append(_Claim(number, handler))
        yield


def run_interruptibly(work: Coroutine[Any, Any, T], farewell: Callable[[], str]) -> T:
    """The first signal cancels `work`, which may then tidy up. A second one ends the process."""
    received: list[int] = []

    def interrupt(number: int) -> None:
        if received:
            if sys.stderr.isatty():
                os.write(2, _SHOW_CURSOR + b"\n")
            os._exit(INTERRUPTED)
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        task = loop.create_task(work)
        with handled(loop, interrupt):
            try:
                return loop.run_until_complete(task)
            except asyncio.CancelledError:
                status = SIGNALLED + received[0] if received else INTERRUPTED
                raise Failure(farewell(), status) from None
