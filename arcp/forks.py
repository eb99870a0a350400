"""What a process that is forked from a running runtime must not take along.

Users' code forks through `multiprocessing` and `os.fork`. The child starts as a copy of the
runtime, with its signal handlers, its sockets and its connections to the store.
"""

import asyncio
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

_DEFAULTS: dict[int, Any] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class _File(Protocol):
    def fileno(self) -> int: ...


F = TypeVar("F", bound=_File)

generation = 0  # It is higher in a child, and cheaper to ask than the process's id.
_withheld: WeakSet[_File] = WeakSet()
_undoings: list[Callable[[], object]] = []
_forking = threading.local()


def withhold(file: F) -> F:
    """No child keeps `file` open, so its peer sees it end with this process."""
    _withheld.add(file)
    return file


@contextmanager
def in_each_child(undo: Callable[[], object]) -> Iterator[None]:
    """A child calls `undo` before any code of its own, and before it can get a signal."""
    _undoings.append(undo)
    try:
        yield
    finally:
        with suppress(ValueError):  # A child has none left.
            _undoings.remove(undo)


def default_signals(only: Callable[[object], bool] = callable) -> None:
    """Let SIGINT and SIGTERM end this child. Through the wakeup fd they would reach its parent."""
    signal.set_wakeup_fd(-1)
    for number, default in _DEFAULTS.items():
        if only(signal.getsignal(number)):
            signal.signal(number, default)


def disown(loop: asyncio.AbstractEventLoop) -> None:
    """In a child: the runtime on `loop` is its parent's, and none of it may run here."""
    default_signals(only=_is_an_event_loops)
    gc.freeze()  # Finalizers would roll back and close what the parent is using.
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(os._exit, 1)


def _is_an_event_loops(handler: object) -> bool:
    function = getattr(handler, "func", handler)
    if isinstance(getattr(function, "__self__", None), asyncio.AbstractEventLoop):
        return True
    return str(getattr(function, "__module__", "")).startswith("asyncio.")


def end_if_child(since: int) -> None:
    """For a `finally` around a user's function, with the `generation` from before it.

    A child that leaves the function ends as a program does, and does not go on as a second runtime.
    """
    if generation == since:
        return
    error, status = sys.exception(), 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif isinstance(error.code, int | None):
            status = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _hold_signals() -> None:
    # A `terminate()` right after `start()` often comes before the child has run at all.
    if _undoings:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _DEFAULTS)


def _release_signals() -> None:
    if (mask := vars(_forking).pop("mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _enter_child() -> None:
    global generation
    generation += 1
    try:
        _close_withheld()
        while _undoings:
            _undoings.pop()()
    finally:
        _release_signals()


def _close_withheld() -> None:
    """Each number stays taken, since an object here still takes it for its own."""
    if not _withheld:
        return
    with open(os.devnull, "r+b", buffering=0) as nothing:
        for file in _withheld:
            with suppress(OSError, ValueError):  # It is closed already.
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
    _withheld.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_hold_signals, after_in_parent=_release_signals, after_in_child=_enter_child
    )
