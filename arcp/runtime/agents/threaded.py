"""A plain `def` as an agent: it runs in a thread, with a blocking context."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, ParamSpec, TypeVar

from arcp import threads
from arcp.blocking.portal import Portal
from arcp.runtime.agents.blocking_context import Context as BlockingContext
from arcp.runtime.agents.context import Context
from arcp.runtime.core import holdings
from arcp.runtime.jobs.job import LATE_CALLS, LATE_PAUSE

P = ParamSpec("P")
T = TypeVar("T")


class JobPortal(Portal):
    """A thread that catches each refusal in a loop must not keep the GIL from the event loop."""

    _late_calls = 0

    def call(self, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self.closed:
            self._late_calls += 1
            if self._late_calls > LATE_CALLS and threading.get_ident() != self._thread:
                time.sleep(LATE_PAUSE)
        return super().call(function, *args, **kwargs)


def runner(call: Callable[[Any, Any], Any]) -> Callable[[Any, Context], Awaitable[Any]]:
    """`call(input, ctx)` as an agent with a blocking context. A generator streams its result."""

    def work(input: Any, ctx: BlockingContext) -> Any:
        value = call(input, ctx)
        if not isinstance(value, Generator):
            return value
        with closing(value):
            for piece in value:
                ctx.write(piece)
        ctx.write("")  # With no pieces, the result is still a stream.
        return None

    async def agent(input: Any, ctx: Context) -> Any:
        ctx._job.keep(holdings.THREAD)
        await ctx._job.commons.yield_loop(ctx.principal)  # Many threads start a few in a turn.
        portal = JobPortal(asyncio.get_running_loop())
        attempt = partial(work, input, BlockingContext(portal, ctx))
        outcome = threads.start(attempt, f"arcp {ctx.job_id}", ctx._attempt.runs_in)
        try:
            await asyncio.wait([outcome])
        finally:
            portal.close(ctx._job.why_over() if ctx._job.over else ctx._job.too_late())
            if not outcome.done():  # It keeps its slot until it stops, or is cancelled again.
                await asyncio.wait([outcome])
        return threads.unpack(*outcome.result())

    return agent
