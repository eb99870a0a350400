"""What a runtime answers on a real socket: by itself, as an ASGI application, and mounted."""

import asyncio
from contextlib import asynccontextmanager

import httpx
from starlette.applications import Starlette

import arcp
from arcp.testing import sample_runtime
from tests.hosting.web import under_uvicorn

# A route cannot be discovered from outside, so a new one must be named here to be recorded.
PATHS = ["", "/", "/arcp", "/arcp/", "/healthz", "/readyz", "/metrics"]


def read():
    return asyncio.run(asyncio.wait_for(_read(), 90))


async def _read():
    found = {}
    for way, opened, prefix in [
        ("serve", _served, ""),
        ("asgi", _as_application, ""),
        ("mount", _mounted, "/arcp"),
    ]:
        async with opened(sample_runtime()) as address:
            for path in {prefix + path or "/" for path in PATHS}:
                if facts := await _pages(address, path) + await _sessions(address, path):
                    found[f"{way} {path}"] = facts
    return found


@asynccontextmanager
async def _served(runtime):
    async with runtime.serve(port=0) as server:
        yield f"127.0.0.1:{server.port}"


def _as_application(runtime):
    return under_uvicorn(runtime.asgi())


def _mounted(runtime):
    app = Starlette()
    runtime.mount(app)
    return under_uvicorn(app)


async def _pages(address, path):
    facts = []
    async with httpx.AsyncClient(trust_env=False) as client:
        for method in ("GET", "HEAD"):
            response = await client.request(method, f"http://{address}{path}")
            if response.has_redirect_location:
                facts.append(f"{method} redirects to {response.next_request.url.path}")
            elif response.is_success:
                media_type = response.headers["content-type"].partition(";")[0]
                facts.append(f"{method} {response.status_code} {media_type}")
    return facts


async def _sessions(address, path):
    facts = []
    for dialect in ("v1", "rfc1"):
        try:
            async with arcp.connect(f"ws://{address}{path}", dialect=dialect, reconnect=False):
                facts.append(f"WebSocket {dialect}")
        except arcp.ARCPError:
            pass
    return facts
