"""A lifespan for a mounted application, to which its server sends none."""

import asyncio
import contextvars
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from types import FrameType
from typing import Any

from arcp.errors import ARCPError

logger = logging.getLogger("arcp.runtime")

_Handler = Callable[[int, FrameType | None], Any]


class SignalLifespan:
    """Holds `running` open until SIGTERM or SIGINT, or until the event loop ends.

    The server's own handler gets the signal once the runtime has stopped, since a server that has
    had it may end the process at any time. A second signal goes straight to the server.
    """

    def __init__(self, running: AbstractAsyncContextManager[None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._settled = asyncio.Event()
        self._stop = asyncio.Event()
        self._handlers: dict[int, _Handler] = {}
        self._signalled: tuple[_Handler, int] | None = None
        # Every agent would inherit the first request's context, so the task gets an empty one.
        self._task = self._loop.create_task(self._hold(running), context=contextvars.Context())

    def serves(self, loop: asyncio.AbstractEventLoop) -> bool:
        """After a signal, a client that reconnects must not start the runtime again."""
        return loop is self._loop and (not self._task.done() or self._signalled is not None)

    async def started(self) -> None:
        await self._settled.wait()

    async def _hold(self, running: AbstractAsyncContextManager[None]) -> None:
        try:
            async with running:
                self._take_signals()
                self._settled.set()
                await self._stop.wait()
        except ARCPError as error:
            logger.error("the runtime cannot run: %s", error)
        finally:
            self._settled.set()
            self._return_signals()
            if self._signalled is not None:
                handler, number = self._signalled
                self._loop.call_soon(handler, number, None)

    def _take_signals(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if callable(handler := signal.getsignal(number)):
                    self._handlers[number] = handler
                    signal.signal(number, self._on_signal)

    def _return_signals(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signalled is not None or self._task.done():
            self._handlers[number](number, frame)
        else:
            self._signalled = self._handlers[number], number
            self._loop.call_soon_threadsafe(self._stop.set)
