"""A runtime as an ASGI application."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote, unquote

from arcp import forks
from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.doors import scopes
from arcp.runtime.doors.asgi_lifespan import SignalLifespan
from arcp.runtime.doors.choice import Doors
from arcp.runtime.doors.gate import Gate
from arcp.runtime.doors.server_signals import Delay
from arcp.runtime.doors.site import RuntimeSite
from arcp.runtime.host import Host
from arcp.transport.asgi import AsgiLink, Receive, Scope, Send
from arcp.transport.http import HttpRequest, HttpResponse
from arcp.transport.link import RESTART
from arcp.transport.lobby import Lobby

logger = logging.getLogger("arcp.runtime")


class Application:
    """Serves the console, the probes, the WebSocket and its doors below wherever it is mounted.

    It runs the runtime for the server's lifespan if it is told of that, and otherwise from the
    first request until the server is signalled to stop.
    """

    def __init__(self, host: Host, grace: float, doors: Doors) -> None:
        self._host = host
        self._doors = doors
        self._grace = grace
        self._site = RuntimeSite(host)
        self._links: set[AsgiLink] = set()
        self._lobby: Lobby  # Each run has its own, since it may be on another event loop.
        self._gate: Gate
        self._lifespans = 0
        self._delays: list[Delay] = []  # Each lifespan with a grace has one.
        self._own_lifespan: SignalLifespan | None = None

    def mount(self, app: Any, path: str) -> None:
        """Serve at `path` of a FastAPI or Starlette `app`, as `arcp.Runtime.mount` does.

        Starlette's own `mount` passes on no lifespan, and routes only what is below `path/`.
        """
        router = getattr(app, "router", None)
        if router is None or not hasattr(router, "lifespan_context"):
            raise InvalidRequest(f"expected a FastAPI or Starlette app, not {type(app).__name__}")
        path = "/" + path.strip("/")
        if path != "/":
            router.add_websocket_route(path, _Bare(self))
            router.add_route(path, _Bare(self), include_in_schema=False)
        router.mount(path, self)
        theirs = router.lifespan_context

        @asynccontextmanager
        async def both(app: Any) -> AsyncIterator[Any]:
            async with theirs(app) as state, self.lifespan():  # Agents may use what the app opens.
                yield state

        router.lifespan_context = both

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Runs the runtime; for a framework that takes such a context manager."""
        self._lifespans += 1
        try:
            async with self._running(), self._draining_in_time():
                yield
        finally:
            self._lifespans -= 1

    def _lifespan_by_signals(self) -> SignalLifespan:
        delay, host = Delay(), self._host
        if not host.running and (any(host.schedules) or any(host.hooks)):
            logger.warning(
                "schedules and hooks did not run until this first request, since the runtime gets "
                "no lifespan; call runtime.mount on the outermost app"
            )

        @asynccontextmanager
        async def running() -> AsyncIterator[None]:
            async with self._running():
                yield
                await self._drain(delay)

        return SignalLifespan(running(), delay)

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        self._lobby = self._site.new_lobby()
        self._gate = Gate(self._host, self._site, self._lobby, self._doors)
        with forks.in_each_child(forks.default_signals):  # The server's handlers end no child.
            async with self._host.entered(), self._gate.running():
                try:
                    yield
                finally:
                    await self._close_links()

    async def _close_links(self) -> None:
        links = list(self._links)
        for link in links:
            link.close(RESTART, "the runtime is shutting down")
        await self._gate.close()
        for link in links:
            await link.wait_closed()

    @asynccontextmanager
    async def _draining_in_time(self) -> AsyncIterator[None]:
        """Drain at a signal, while callers can still hear, or else at the lifespan's end.

        A server ends the lifespan only after its requests, so the doors' streams must end first.
        """
        if not (self._grace or self._doors):
            yield
            return
        delay, drained = Delay(), False

        async def drain_early() -> None:
            nonlocal drained
            await delay.asked.wait()
            if (
                self._links or self._doors
            ):  # With no caller to lose, the app's own requests finish first.
                await self._drain(delay)
                drained = True
                await self._close_links()  # Some servers would drop them, or wait for them.
            await self._gate.close()
            delay.end()

        early = asyncio.create_task(drain_early())
        self._delays.append(delay)
        try:
            yield
        finally:
            self._delays.remove(delay)
            early.cancel()
            delay.end()
        if not drained:
            await self._drain(delay)

    async def _drain(self, delay: Delay) -> None:
        if self._grace:
            await self._host.drain(self._grace, delay.hurried.is_set)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._follow_lifespan(receive, send)
            return
        if not self._lifespans:
            lifespan = self._own_lifespan
            if lifespan is None or not lifespan.serves(asyncio.get_running_loop()):
                lifespan = self._own_lifespan = self._lifespan_by_signals()
            await lifespan.started()
        for delay in self._delays:
            delay.claim()
        if scope["type"] == "websocket":
            await self._websocket(scope, receive, send)
        elif scope["type"] == "http":
            request = scopes.request_of(scope)
            if self._gate.takes(request):
                await self._gate.serve(request, scope, receive, send)
            else:
                page = await self._page(request, scope)
                await scopes.respond(send, "http.response", page, request.method)

    async def _follow_lifespan(self, receive: Receive, send: Send) -> None:
        phase = "startup"
        await receive()
        try:
            async with self.lifespan():
                await send({"type": "lifespan.startup.complete"})
                phase = "shutdown"
                await receive()
        except ARCPError as error:
            await send({"type": f"lifespan.{phase}.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})

    async def _page(self, request: HttpRequest, scope: Scope) -> HttpResponse:
        if not request.path:
            # The redirect is relative, since a proxy may have changed the scheme and the prefix.
            last = quote(unquote(scopes.raw_path(scope)).rpartition("/")[2])
            return HttpResponse(307, b"", headers={"Location": f"./{last}/"})
        return await self._site.respond(request)

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (await receive())["type"] != "websocket.connect":
            return
        request = scopes.request_of(scope)
        if (refusal := self._site.refuse_upgrade(request)) is not None:
            if "websocket.http.response" in (scope.get("extensions") or ()):
                await scopes.respond(send, "websocket.http.response", refusal)
            else:
                await send({"type": "websocket.close"})
            return
        await self._lobby.wait_for_seat()
        link = AsgiLink(receive, send, self._host.settings.limits.frame_size, self._lobby)
        self._links.add(link)
        try:
            self._site.link_opened(link, request)
            await link.run()
        finally:
            self._links.discard(link)


class _Bare:
    """The mount's own path, without its slash. Starlette takes a function for an endpoint."""

    def __init__(self, application: Application) -> None:
        self._application = application

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._application({**scope, "root_path": scope["path"]}, receive, send)
