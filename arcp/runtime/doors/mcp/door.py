"""The door at `mcp`: the SDK's streamable HTTP, within the caller's limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from arcp.errors import ARCPError, InvalidRequest
from arcp.piecewise import heap
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors import scopes
from arcp.runtime.doors.mcp import incoming, results, sessions
from arcp.runtime.doors.mcp.at_desk import AtDesk
from arcp.runtime.doors.mcp.calls import Call
from arcp.runtime.doors.mcp.incoming import Incoming
from arcp.runtime.doors.mcp.server import Context, new_server
from arcp.runtime.doors.mcp.sessions import Sessions
from arcp.runtime.doors.visit import TooLarge, Visit
from arcp.transport.asgi import Message, Receive, Scope, Send
from arcp.transport.http import HttpResponse
from arcp.transport.share import work_of
from arcp.wire.messages import ABSENT

_JOBS, _CALL = "arcp.mcp.jobs", "arcp.mcp.call"
_REQUEST_WORK = 256  # The SDK takes as long over one as we take over this many small frames.
_LARGEST_KEPT = 32 * 1024  # The SDK keeps a request until its reply, and a handshake for longer.
# The body is another by then, and there are no stored events to resume from.
_WITHHELD = (b"content-length", b"last-event-id")


class McpDoor:
    def __init__(self) -> None:
        self._server = new_server(lambda of: _scope(of)[_JOBS], lambda of: _scope(of)[_CALL])
        self._sessions: dict[str, Sessions] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            with heap.with_a_large_library():
                yield
        finally:
            for own in self._sessions.values():
                own.close()
            await asyncio.gather(*self._tasks)

    def refusal(self, error: ARCPError, status: int) -> HttpResponse:
        problem = results.protocol_error(error, types.INVALID_REQUEST).error.model_dump()
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": None, "error": problem})
        return HttpResponse(status, body, "application/json")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = Visit.of(scope)
        if scope["path"] not in ("/mcp", "/mcp/"):
            page = self.refusal(InvalidRequest(f"MCP is served at {visit.root_url}mcp"), 404)
            await scopes.respond(send, "http.response", page, scope["method"])
            return
        own = self._sessions_of(visit)
        async with own.request() as manager:
            await _Request(visit, own, manager).serve(scope)

    def _sessions_of(self, visit: Visit) -> Sessions:
        name = visit.desk.caller.principal.name
        if name not in self._sessions:
            most = max(1, int(min(visit.limits.sessions, sessions.MOST_SESSIONS)))
            own = Sessions(self._server, most, lambda: self._sessions.pop(name).close())
            self._sessions[name] = own
            self._tasks.add(own.task)
            own.task.add_done_callback(self._tasks.discard)
        return self._sessions[name]


def _scope(context: Context) -> Any:
    assert context.request is not None
    return context.request.scope


class _Request:
    def __init__(self, visit: Visit, own: Sessions, manager: StreamableHTTPSessionManager) -> None:
        self._visit = visit
        self._own = own
        self._manager = manager
        self._jobs = AtDesk(visit.desk, own.gathering)
        self._session = visit.request.headers.get("mcp-session-id", "")
        self._is_closed_by_caller = False
        self._is_streaming = False

    async def serve(self, scope: Scope) -> None:
        message = await self._read()
        await self._visit.desk.share.take(_REQUEST_WORK + 8 * work_of(len(message.rest)))
        headers = [pair for pair in scope["headers"] if pair[0] not in _WITHHELD]
        scope = {**scope, "headers": headers, _JOBS: self._jobs}
        version = self._visit.request.headers.get("mcp-protocol-version")
        is_stateless = version is not None and version not in HANDSHAKE_PROTOCOL_VERSIONS
        if message.method == "tools/call":
            given = self._visit.request.headers
            call = Call(message, given.get("idempotency-key"), given.get("traceparent"))
            message = message._replace(arguments=ABSENT, replies=ABSENT)
            serve = self._call_alone if is_stateless else self._call_in_session
            await serve({**scope, _CALL: call}, message, call)
        elif scope["method"] == "GET":
            await self._listen(scope)
        elif message.method == "notifications/cancelled" and not is_stateless:
            await self._cancel(scope, message)
        else:
            await self._pass_on(scope, message.rest)

    async def _read(self) -> Incoming:
        parts = self._visit.parts(await self._visit.body(), incoming.arguments_in)
        message = incoming.read(parts.fields, parts.value)
        is_reply = message.method is None and message.request_id is not None
        if len(message.rest) > _LARGEST_KEPT and not is_reply:
            raise TooLarge(
                f"an MCP request takes at most {_LARGEST_KEPT} bytes besides a tool's arguments "
                "and a form's answers"
            )
        return message

    async def _call_alone(self, scope: Scope, message: Incoming, call: Call) -> None:
        """At 2026-07-28 a client cancels by closing its connection, and in no other way."""
        try:
            await self._pass_on(scope, message.rest)
            if self._is_closed_by_caller and call.key is None:
                await call.cancel(self._jobs)
        finally:
            await call.leave()

    async def _call_in_session(self, scope: Scope, message: Incoming, call: Call) -> None:
        self._own.calls.add(self._session, message.request_id, call)
        try:
            await self._pass_on(scope, message.rest)
        finally:
            try:
                await call.leave()
            finally:
                self._own.calls.retire(self._session, message.request_id, call)

    async def _cancel(self, scope: Scope, message: Incoming) -> None:
        call = self._own.calls.get(self._session, message.request_id)
        await self._pass_on(scope, message.rest)
        if call is not None:
            await call.cancel(self._jobs)

    async def _listen(self, scope: Scope) -> None:
        """Nothing is ever sent on it, but it keeps the session of a client that is still there."""
        tasks = [
            ProtectedTask(self._pass_on(scope, b"")),
            ProtectedTask(self._visit.desk.until_sent_away()),
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._is_streaming and not self._is_closed_by_caller:  # A server would log an error.
            await self._visit.send({"type": "http.response.body", "body": b""})

    async def _pass_on(self, scope: Scope, body: bytes) -> None:
        replaying = self._visit.replaying(body)

        async def receive() -> Any:
            message = await replaying()
            self._is_closed_by_caller |= message["type"] == "http.disconnect"
            return message

        async def send(message: Message) -> None:
            if message.get("status") == 503:  # The SDK has this status for nothing else.
                raise InvalidRequest(
                    f"this caller has reached the limit of {self._own.most} MCP sessions; "
                    "end some, or wait until they expire",
                    retryable=True,
                )
            self._visit.desk.share.spend(work_of(len(message.get("body", b""))))
            await self._visit.send(message)
            self._is_streaming = "status" in message or message.get("more_body", False)

        await self._manager.handle_request(dict(scope), receive, send)
