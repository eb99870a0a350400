"""SIGINT and SIGTERM, for as long as a command's loop runs."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from arcp import forks
from arcp.cli.exits import INTERRUPTED, SIGNALLED, Failure

T = TypeVar("T")

_TICK = 0.2
_SHOW_CURSOR = b"\x1b[?25h"


@contextmanager
def handled(loop: asyncio.AbstractEventLoop, handler: Callable[[int], object]) -> Iterator[None]:
    """`handler` gets each signal's number, between any two bytecodes of the main thread.

    Unlike the loop's own handlers, it runs even while an agent blocks the loop.
    """
    timer: asyncio.TimerHandle

    def tick() -> None:
        # A signal that lands on another thread, or just before the loop sleeps, does not wake it.
        nonlocal timer
        timer = loop.call_later(_TICK, tick)

    tick()
    with ExitStack() as restore:
        restore.callback(lambda: timer.cancel())
        if threading.current_thread() is threading.main_thread():
            restore.enter_context(forks.in_each_child(forks.default_signals))
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda number, _: handler(number))
                restore.callback(signal.signal, number, previous)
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
