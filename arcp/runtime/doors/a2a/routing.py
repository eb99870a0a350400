"""The paths below `a2a/AGENT`. Most of them are the SDK's routes."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Route

from arcp.errors import AgentNotAvailable, ARCPError
from arcp.piecewise import heap
from arcp.runtime.doors import downloads, scopes
from arcp.runtime.doors.a2a import bodies, card, links, refusals, streams
from arcp.runtime.doors.a2a.call import Call, current
from arcp.runtime.doors.a2a.handler import Handler
from arcp.runtime.doors.visit import Visit
from arcp.transport.asgi import Receive, Scope, Send
from arcp.transport.http import HttpResponse

_PATH = re.compile(r"/a2a/([a-z0-9._-]{1,128}(?:@[\w.+-]{1,128})?)(/.*)?", re.ASCII)
_LINK = re.compile(r"/tasks/([^/]+)/(text|result|files)")
_FILE = re.compile(r"/artifacts/([^/]+)")
_CARD_CACHE = "private, max-age=60"  # The policy decides who sees it.


class A2ADoor:
    def __init__(self) -> None:
        refusals.quieten_the_sdk()
        handler = Handler()
        routes = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=True)
        # The rest are for tenants, which the cards do not offer.
        self._routes = [
            one for one in routes + create_rest_routes(handler) if isinstance(one, Route)
        ]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with heap.with_a_large_library():
            yield

    def refusal(self, error: ARCPError, status: int) -> HttpResponse:
        return refusals.over_http(error, status)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (path := _PATH.fullmatch(scope["path"])) is None:
            raise AgentNotAvailable("an agent is at a2a/AGENT, or at a2a/AGENT@VERSION")
        call, scope = Call(Visit.of(scope), path[1]), {**scope, "path": path[2] or "/"}
        current.set(call)  # Each request has a task of its own.
        async with call.cleanups:
            response = await _own_response(call, scope) or await self._sdk_response(call, scope)
            with suppress(OSError):  # Some servers raise once the caller has gone.
                if isinstance(response, HttpResponse):
                    await scopes.respond(send, "http.response", response)
                elif isinstance(response, EventSourceResponse):
                    await streams.send(call, response)
                else:
                    await response(scope, receive, send)

    async def _sdk_response(self, call: Call, scope: Scope) -> Response | HttpResponse:
        route, scope = self._route_of(scope)
        is_rpc, body = route.path == "/", b""
        request_id, version = None, call.visit.request.headers.get("a2a-version")
        try:
            if (body := await call.visit.body()) or is_rpc:
                request, parts = bodies.split(call.visit, body)
                body = bodies.for_the_sdk(request)
                request_id = request.get("id") if isinstance(request, dict) else None
                bodies.check_version(request, version, is_rpc=is_rpc)
                call.content = bodies.content_of(parts) if parts else call.content
                del request, parts  # A blocking send must not keep the body alive.
            else:
                bodies.check_version(None, version, is_rpc=False)
        except ARCPError as error:
            call.refusal = error
        else:
            response: Response = await route.endpoint(Request(scope, call.visit.replaying(body)))
            if call.refusal is None or not refusals.is_for_http(call.refusal):
                return response
        if not is_rpc:
            raise call.refusal
        content_type = call.visit.request.headers.get("content-type", "")
        return refusals.over_json_rpc(call.refusal, request_id, content_type)

    def _route_of(self, scope: Scope) -> tuple[Route, Scope]:
        for route in self._routes if scope["method"] != "HEAD" else ():
            match, found = route.matches({**scope, "path_params": {}})
            if match is Match.FULL:
                return route, {**scope, **found}
        raise AgentNotAvailable(
            f"A2A has no {scope['method']} {scope['path'][:80]!r}; the agent's card is at "
            f"{AGENT_CARD_WELL_KNOWN_PATH}"
        )


async def _own_response(call: Call, scope: Scope) -> Response | None:
    path, request = scope["path"], Request(scope)
    if request.method not in ("GET", "HEAD"):
        return None
    if path == AGENT_CARD_WELL_KNOWN_PATH:
        (route,) = create_agent_card_routes(card.card_of(call), cache_control=_CARD_CACHE)
        response: Response = await route.endpoint(request)
        return response
    if file := _FILE.fullmatch(path):
        return await downloads.artifact_response(call.visit, file[1])
    if (link := _LINK.fullmatch(path)) and request.method == "GET":
        return await links.response(call, link[1], link[2], request.query_params.get("through"))
    return None
