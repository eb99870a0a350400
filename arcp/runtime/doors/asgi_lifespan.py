"""A lifespan for a mounted application, to which its server sends none."""

import asyncio
import contextvars
import logging
from contextlib import AbstractAsyncContextManager

from arcp.errors import ARCPError
from arcp.runtime.doors.server_signals import Delay

logger = logging.getLogger("arcp.runtime")


class SignalLifespan:
    """Holds `running` open until SIGTERM or SIGINT, or until the event loop ends.

    The server gets the signal once the runtime has stopped, since a server that has had it may end
    the process at any time.
    """

    def __init__(self, running: AbstractAsyncContextManager[None], delay: Delay) -> None:
        self._delay = delay
        self._settled = asyncio.Event()
        # Every agent would inherit the first request's context, so the task gets an empty one.
        self._task = asyncio.create_task(self._hold(running), context=contextvars.Context())

    def serves(self, loop: asyncio.AbstractEventLoop) -> bool:
        """After a signal, a client that reconnects must not start the runtime again."""
        return loop is self._delay.loop and (not self._task.done() or self._delay.asked.is_set())

    async def started(self) -> None:
        await self._settled.wait()

    async def _hold(self, running: AbstractAsyncContextManager[None]) -> None:
        try:
            async with running:
                self._delay.claim()
                self._settled.set()
                await self._delay.asked.wait()
        except ARCPError as error:
            logger.error("the runtime cannot run: %s", error)
        finally:
            self._settled.set()
            self._delay.end()
