"""What users' code raises: telling of it however broken it is, and keeping it off the loop."""

import signal
import threading
import traceback
from collections.abc import Iterator
from functools import partial

# asyncio lets these two out of the event loop, from whichever task or callback raises them.
EXITS = (SystemExit, KeyboardInterrupt)


def text_of(error: BaseException) -> str:
    try:
        return str.__str__(str(error))
    except Exception:
        return ""


def summary(error: BaseException) -> str:
    """Its class and its message, as the last line of a traceback has them, without its notes."""
    kind, text = type(error), text_of(error).strip()
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return f"{module}{kind.__qualname__}: {text}" if text else f"{module}{kind.__qualname__}"


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exception, or those in its groups."""
    unread = [error]
    while unread:
        if isinstance(one := unread.pop(), BaseExceptionGroup):
            unread += reversed(one.exceptions)
        else:
            yield one


def make_ordinary(error: BaseException, where: str) -> None:
    """Raise an `Exception` in place of one that would stop the loop, or pass for a cancel."""
    if not isinstance(error, Exception) and not is_from_a_signal(error):
        raise RuntimeError(f"{summary(error)} in {where}") from error


def is_from_a_signal(error: BaseException) -> bool:
    """A signal's handler raises in whatever code is running, and means the whole process."""
    if not isinstance(error, EXITS) or threading.current_thread() is not threading.main_thread():
        return False
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    if isinstance(error, KeyboardInterrupt) and signal.default_int_handler in handlers:
        return True  # That handler leaves no frame to tell it by.
    functions = (one.func if isinstance(one, partial) else one for one in handlers)
    codes = {getattr(one, "__code__", None) for one in functions}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))
