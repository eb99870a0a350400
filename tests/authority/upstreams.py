"""Stand-ins for the services that a runtime talks to."""

import asyncio
import json
import secrets
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import arcp


class Request(NamedTuple):
    method: str
    path: str
    headers: Any
    body: Any


class HttpServer(ThreadingHTTPServer):
    """`handler(request)` returns a status, a JSON body, and headers if it has any."""

    request_queue_size = 128

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), _Exchange)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.handler = handler
        self.requests = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"


class _Exchange(BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, self.headers, json.loads(data or "null"))
        self.server.requests.append(request)
        status, body, *more = self.server.handler(request)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"content-length": len(data), **(more[0] if more else {})}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    do_POST = do_CONNECT = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


class Keys:
    """A provisioner. Clear `may_answer` or `may_revoke` to stall it."""

    def __init__(self):
        self.requests = []
        self.live = {}  # values by id
        self.values = []  # all that there have been
        self.revocations = []
        self.issue_error = self.revoke_error = None
        self.may_answer, self.may_revoke = asyncio.Event(), asyncio.Event()
        self.may_answer.set()
        self.may_revoke.set()

    async def issue(self, request):
        value = self.live[request.id] = f"sk-{secrets.token_hex(16)}"
        self.requests.append(request)
        self.values.append(value)
        await self.may_answer.wait()
        if self.issue_error:
            raise self.issue_error(f"about {value}")
        return arcp.Credential(
            id=request.id, scheme="bearer", value=value, endpoint="https://x.test"
        )

    async def revoke(self, id):
        self.revocations.append(id)
        await self.may_revoke.wait()
        if self.revoke_error:
            raise self.revoke_error(f"about {self.live.get(id)}")
        self.live.pop(id, None)
