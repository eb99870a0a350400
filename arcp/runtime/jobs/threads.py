"""Users' blocking code, each call in a daemon thread of its own.

A pool would make the next call wait for those that block, and keep the process from exiting.
"""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from arcp.errors import Cancelled

if TYPE_CHECKING:
    from arcp.runtime.jobs.context import Context

P = ParamSpec("P")
T = TypeVar("T")

_Outcome = asyncio.Future[tuple[Any, BaseException | None]]


async def run(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """As `asyncio.to_thread`, for code that may block for any time."""
    value: T = _unpack(*await _start(partial(function, *args, **kwargs), "arcp"))
    return value


def runner(call: Callable[[Any, Any], Any]) -> Callable[[Any, "Context"], Awaitable[Any]]:
    """`call(input, ctx)` as an agent with a blocking context. A generator streams its result."""
    from arcp import sync
    from arcp.sync.portal import Portal

    def work(input: Any, ctx: sync.Context) -> Any:
        value = call(input, ctx)
        if not isinstance(value, Generator):
            return value
        with closing(value):
            for piece in value:
                ctx.write(piece)
        ctx.write("")  # with no pieces, the result is still a stream
        return None

    async def agent(input: Any, ctx: "Context") -> Any:
        portal = Portal(asyncio.get_running_loop())
        outcome = _start(partial(work, input, sync.Context(portal, ctx)), f"arcp {ctx.job_id}")
        try:
            await asyncio.wait([outcome])
        finally:
            portal.close(Cancelled(f"job {ctx.job_id} has ended"))
            if not outcome.done():  # it keeps its slot until it stops, or a second cancel
                await asyncio.wait([outcome])
        return _unpack(*outcome.result())

    return agent


def _start(work: Callable[[], Any], name: str) -> _Outcome:
    loop = asyncio.get_running_loop()
    outcome: _Outcome = loop.create_future()

    def settle(value: Any, error: BaseException | None) -> None:
        if not outcome.done():
            outcome.set_result((value, error))

    def main() -> None:
        value, error = None, None
        try:
            value = work()
        except BaseException as raised:
            error = raised
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle, value, error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[main], name=name, daemon=True).start()
    return outcome


def _unpack(value: Any, error: BaseException | None) -> Any:
    if error is None:
        return value
    if isinstance(error, Exception | SystemExit) and not isinstance(error, StopIteration):
        raise error
    # Raised on the loop, it would stop the loop or pass for a cancellation.
    raise RuntimeError(f"{error!r} in its thread") from error
