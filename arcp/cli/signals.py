"""SIGINT and SIGTERM, for as long as a command's loop runs."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_TICK = 0.2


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
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda number, _: handler(number))
                restore.callback(signal.signal, number, previous)
        yield
