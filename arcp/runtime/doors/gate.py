"""What stands before every door: the same origins, tokens, policy and limits as the WebSocket's."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from arcp.errors import ARCPError, InternalError, PermissionDenied
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors import choice, scopes
from arcp.runtime.doors.desk import Desk
from arcp.runtime.doors.door import Door, status_of
from arcp.runtime.doors.site import RuntimeSite
from arcp.runtime.doors.turns import Turns
from arcp.runtime.doors.visit import Visit
from arcp.runtime.host import Host
from arcp.runtime.rules.caller import Caller
from arcp.transport.asgi import Message, Receive, Scope, Send
from arcp.transport.http import HttpRequest, HttpResponse
from arcp.transport.link import CLOSE_TIMEOUT
from arcp.transport.lobby import Lobby, Step
from arcp.transport.share import Share

_SHUTTING_DOWN = "the runtime is shutting down"
_REQUEST_AS_FOLLOWERS = 40  # It takes as many objects.
# A result or an artifact may be a page, which must not run beside the console and its token.
_HEADERS = {
    b"content-security-policy": b"sandbox; default-src 'none'",
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-store",
}
_EXPOSED = ["*"]  # A page may read every header, since no request counts on a cookie.


class Gate:
    """It lasts for one run of the runtime."""

    def __init__(self, host: Host, site: RuntimeSite, lobby: Lobby, doors: choice.Doors) -> None:
        self._host = host
        self._site = site
        self._lobby = lobby
        self._doors = {segment: new() for segment, new in doors.items()}
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns: WeakValueDictionary[Share, Turns] = WeakValueDictionary()
        self._closed = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The doors run in a task of their own, since their libraries open task groups."""
        if not self._doors:
            yield
            return
        opened, done = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def hold() -> None:
            async with AsyncExitStack() as stack:
                for door in self._doors.values():
                    await stack.enter_async_context(door.running())
                opened.set_result(None)
                await done.wait()

        holding = ProtectedTask(hold())
        try:
            await asyncio.wait([opened, holding], return_when=asyncio.FIRST_COMPLETED)
            if opened.done():
                yield
        finally:
            try:
                await self.close()
            finally:
                done.set()
            await holding

    async def close(self) -> None:
        """End each request. Those that follow a job get a moment to tell their callers."""
        self._closed = True
        if not self._tasks:
            return
        if (node := self._host.node) is not None:
            node.parts.roster.send_listeners_away(_SHUTTING_DOWN)
        await asyncio.wait(self._tasks, timeout=CLOSE_TIMEOUT)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def takes(self, request: HttpRequest) -> bool:
        return choice.segment_of(request.path) in self._doors

    async def serve(self, request: HttpRequest, scope: Scope, receive: Receive, send: Send) -> bool:
        """Returns whether the caller was known."""
        from starlette.middleware.cors import CORSMiddleware  # Only a door's extra installs it.

        door = self._doors[choice.segment_of(request.path)]
        reply = _Reply(door, request, send)

        async def admit(scope: Scope, receive: Receive, send: Send) -> None:
            reply.to_server = send
            await self._serve_in_a_task(door, request, scope, receive, reply)

        if (reason := self._site.keeps_out(request)) is not None:
            await reply.refuse(PermissionDenied(reason))
        elif "origin" in request.headers:  # It is one of the runtime's origins.
            cors = CORSMiddleware(admit, ["*"], ["*"], ["*"], expose_headers=_EXPOSED)
            await cors(scope, receive, send)
        else:
            await admit(scope, receive, send)
        return reply.is_for_a_known_caller

    async def _serve_in_a_task(
        self, door: Door, request: HttpRequest, scope: Scope, receive: Receive, reply: "_Reply"
    ) -> None:
        """So it can be ended without cancelling a task of the server."""
        task = reply.task = ProtectedTask(self._serve(door, request, scope, receive, reply))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            reply.task = None
        if task.cancelled():
            await reply.refuse(InternalError(reply.ended_for or _SHUTTING_DOWN))
        elif (error := task.exception()) is not None:
            refusal = as_refusal(error)
            error.__traceback__ = None  # It is in a cycle, and its frames hold the body.
            await reply.refuse(refusal)

    async def _serve(
        self, door: Door, request: HttpRequest, scope: Scope, receive: Receive, reply: "_Reply"
    ) -> None:
        caller = await self._identify(request, reply)
        reply.is_for_a_known_caller = True
        if (node := self._host.node) is None or self._closed:
            raise InternalError(_SHUTTING_DOWN)
        parts, name = node.parts, caller.principal.name
        with (
            parts.roster.request(name, reply.end_soon),
            parts.logs.audience.joined(_REQUEST_AS_FOLLOWERS),
        ):
            if (turns := self._turns.get(share := parts.parties.share_of(name))) is None:
                turns = self._turns[share] = Turns(share)
            beginning = await turns.begin()
            reply.on_begin = beginning.end
            desk = Desk(
                caller, parts.service, roster=parts.roster, turns=turns, on_wait=beginning.end
            )
            root_url, settings = scopes.root_url(scope, request), self._host.settings
            visit = Visit(desk, request, root_url, settings, receive, reply.send, reply.turn_away)
            try:
                await door(visit.within(scope), receive, visit.send)
            finally:
                beginning.end()

    async def _identify(self, request: HttpRequest, reply: "_Reply") -> Caller:
        if (node := self._host.node) is None or node.cut_off:  # A proxy then tries the next node.
            raise InternalError("this node cannot reach its database")
        if not self._lobby.has_seat():
            await self._lobby.wait_for_seat()
        self._lobby.enter(reply)
        self._lobby.advanced(reply, Step.HELLO)
        try:
            self._site.note_encryption(request)
            return await self._site.caller_of(request, node.parts.basics.clock.now())
        finally:
            self._lobby.leave(reply)


class _Reply:
    """One request's response. The lobby and the room end its task through this."""

    held_back = False

    def __init__(self, door: Door, request: HttpRequest, send: Send) -> None:
        self.task: asyncio.Task[None] | None = None
        self.ended_for: str | None = None
        self._door = door
        self._method = request.method
        self.to_server = send
        self.is_for_a_known_caller = False
        self.on_begin: Callable[[], None] = lambda: None
        self._begun = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._begun = True
            self.on_begin()
            headers = [(name.lower(), value) for name, value in message.get("headers", ())]
            given = {name for name, _ in headers}
            headers += [pair for pair in _HEADERS.items() if pair[0] not in given]
            message = {**message, "headers": headers}
        await self.to_server(message)

    async def refuse(self, error: ARCPError) -> None:
        """A response that has begun is left unfinished, which its caller can tell."""
        if self._begun:
            return
        page = self._door.refusal(error, status := status_of(error))
        with suppress(OSError):  # Some servers raise once the caller has gone.
            await scopes.respond(self.send, "http.response", _advised(page, status), self._method)

    def end_soon(self, reason: str) -> None:
        """Its node has stopped, and may never finish what the request waits for."""
        asyncio.get_running_loop().call_later(CLOSE_TIMEOUT, self.turn_away, reason)

    def turn_away(self, reason: str) -> None:
        if self.task is not None:
            self.ended_for = reason
            self.task.cancel()


def _advised(page: HttpResponse, status: int) -> HttpResponse:
    if status == 401:
        return replace(page, headers={**page.headers, "WWW-Authenticate": "Bearer"})
    if status in (429, 503):
        return replace(page, headers={**page.headers, "Retry-After": "1"})
    return page
