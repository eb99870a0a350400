"""The door itself: it finds each request's operation."""

from collections import defaultdict
from contextlib import AbstractAsyncContextManager, nullcontext

from starlette.routing import Route, Router

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.doors.http import openapi, operations, replies
from arcp.runtime.doors.http.call import Call
from arcp.runtime.doors.http.operations import Operation
from arcp.transport.asgi import Receive, Scope, Send
from arcp.transport.http import HttpResponse


class Api:
    def __init__(self) -> None:
        resources: dict[str, _Resource] = defaultdict(_Resource)
        for one in (*operations.ALL, openapi.DOCUMENT):
            resources[one.path].by_method[one.method] = one
        routes = [Route(path, resource) for path, resource in resources.items()]
        self._router = Router(routes, redirect_slashes=False, default=_not_found)

    def running(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        bare = {**scope, "path": scope["path"].removesuffix("/"), "path_params": {}}
        await self._router(bare, receive, send)

    def refusal(self, error: ARCPError, status: int) -> HttpResponse:
        return replies.problem(error, status)


class _Resource:
    def __init__(self) -> None:
        self.by_method: dict[str, Operation] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope["method"]
        if (operation := self.by_method.get("GET" if method == "HEAD" else method)) is None:
            allowed = ", ".join(self.by_method)
            error = InvalidRequest(f"this path takes {allowed}, not {method[:20]}")
            await replies.refusal(error, 405, {"Allow": allowed})(scope, receive, send)
        elif (response := await operation.handler(Call(scope, operation.query))) is not None:
            await response(scope, receive, send)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    error = InvalidRequest("there is no such path; api/openapi.json lists them")
    await replies.refusal(error, 404)(scope, receive, send)
