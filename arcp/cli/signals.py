"""SIGINT and SIGTERM, for as long as a command's loop runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def handled(handler: Callable[[int], None]) -> Iterator[None]:
    """`handler` gets each signal's number, between any two bytecodes of the main thread.

    Unlike the loop's own handlers, it runs even while an agent blocks the loop.
    """
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda number, _: handler(number))
                restore.callback(signal.signal, number, previous)
        yield
