"""Web servers on loopback."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext
from http.server import ThreadingHTTPServer

import uvicorn

from tests.support.waiting import soon, until

WEBSOCKETS = "websockets-sansio"  # An older uvicorn's default warns that it is deprecated.


@contextmanager
def web_server(handler):
    """Serves a `BaseHTTPRequestHandler` from threads, and gives its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@asynccontextmanager
async def under_uvicorn(app, port=0, **options):
    """Serves an ASGI app on this event loop, and gives its `host:port`."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, **{"ws": WEBSOCKETS} | options))
    server.capture_signals = nullcontext
    with socket.create_server(("127.0.0.1", port)) as listening:
        address = f"127.0.0.1:{listening.getsockname()[1]}"
        task = asyncio.create_task(server.serve([listening]))
        try:
            await until(lambda: server.started or task.done())
            yield address
        finally:
            server.should_exit = True
            await soon(task)
