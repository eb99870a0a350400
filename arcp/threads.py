"""Code that may block for any time, each call in a daemon thread of its own.

A pool would make the next call wait for those that block, and keep the process from exiting.
"""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar

from arcp import forks, raised
from arcp.futures import resolve_from_thread

P = ParamSpec("P")
T = TypeVar("T")

_GIL_KEPT, _GIL_LENT = 0.001, 0.00005

_Outcome = asyncio.Future[tuple[Any, BaseException | None]]


async def run(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """As `asyncio.to_thread`, but the process can exit while the call still waits."""
    value: T = unpack(*await start(partial(function, *args, **kwargs), "arcp"))
    return value


def start(
    work: Callable[[], Any], name: str, on_made: Callable[[threading.Thread], object] | None = None
) -> _Outcome:
    outcome: _Outcome = asyncio.get_running_loop().create_future()

    def work_here() -> Any:
        generation = forks.generation
        try:
            return work()
        finally:
            forks.end_if_child(generation)

    def main() -> None:
        value, error = None, None
        try:
            value = work_here()
        except BaseException as caught:
            error = caught
        resolve_from_thread(outcome, (value, error))

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[main], name=name, daemon=True)
    if on_made is not None:
        on_made(thread)
    thread.start()
    return outcome


def make_way_for(done: asyncio.Future[Any]) -> None:
    """Pause the loop for an instant now and then, until a thread has resolved `done`.

    A busy loop drops the GIL in each turn, and has it back before another thread can wake. That
    also restarts the wait after which the thread would demand it, so the thread starves.
    """
    loop = done.get_loop()

    def lend() -> None:
        if not done.done():
            time.sleep(_GIL_LENT)
            loop.call_later(_GIL_KEPT, lend)

    loop.call_later(2 * _GIL_KEPT, lend)  # Most are done by then.


def unpack(value: Any, error: BaseException | None) -> Any:
    if error is None:
        return value
    if isinstance(error, Exception | SystemExit) and not isinstance(error, StopIteration):
        raise error
    # Raised on the loop, it would stop the loop or pass for a cancellation.
    raise RuntimeError(f"{raised.summary(error)} in its thread") from error
