"""What the door keeps for each principal: the SDK's sessions, apart from everyone else's."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context

from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors.mcp.calls import Calls

IDLE_TIMEOUT = 1800.0
MOST_SESSIONS = 1000


class Sessions:
    """`on_idle` is called once its principal has had no request for as long as a session lasts."""

    def __init__(self, server: Server, most: int, on_idle: Callable[[], object]) -> None:
        self.calls = Calls()
        self.gathering = asyncio.Lock()
        self.most = most
        self._manager = StreamableHTTPSessionManager(
            server, session_idle_timeout=IDLE_TIMEOUT, max_sessions=most
        )
        self._on_idle = on_idle
        self._requests = 0
        self._timer: asyncio.TimerHandle | None = None
        self._running, self._closed = asyncio.Event(), asyncio.Event()
        self.task = ProtectedTask(self._run(), context=Context())

    async def _run(self) -> None:
        async with self._manager.run():
            self._running.set()
            await self._closed.wait()

    def close(self) -> None:
        self._stop_timer()
        self._closed.set()

    @asynccontextmanager
    async def request(self) -> AsyncIterator[StreamableHTTPSessionManager]:
        self._requests += 1
        self._stop_timer()
        try:
            await self._running.wait()
            yield self._manager
        finally:
            self._requests -= 1
            if not self._requests and not self._closed.is_set():
                loop = asyncio.get_running_loop()
                self._timer = loop.call_later(IDLE_TIMEOUT, self._on_idle, context=Context())

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
