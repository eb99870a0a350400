"""The way to an MCP server that is a URL."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import msgspec
from mcp import SessionNotFoundError
from mcp.client.streamable_http import streamable_http_client

from arcp.errors import InvalidRequest

_TIMEOUT = httpx2.Timeout(None, connect=10)  # A call lasts as long as its job lets it.
_NO_SESSION = re.compile(rb"(?i)no valid session|(invalid|unknown) session|server not initialized")
_ADVICE = {
    401: "; check the credentials in headers=",
    403: "; check what the credentials in headers= allow",
    407: "; check the credentials in the proxy's variable",
}
_WRONG_URL = "; the URL must be that of streamable HTTP, often /mcp, not that of the older /sse"


class Refusal(httpx2.RequestError):
    """An HTTP status, which the mcp client would report as one and the same error."""

    def __init__(self, status: int, advice: str = "", *, may_pass: bool = False) -> None:
        super().__init__(f"answered {status}{advice}")
        self.status = status
        self.may_pass = may_pass


class _LostSession(Refusal):
    """The specification has 404 for it, but many servers on the official SDKs answer 400."""


class _Message(msgspec.Struct):
    id: Any = None
    method: str = ""


def place_of(url: str) -> str:
    """Its host and port. The rest may hold a secret."""
    try:
        if place := httpx2.URL(url).netloc.decode():
            return place
    except (httpx2.InvalidURL, ValueError):
        pass
    raise InvalidRequest("the URL of an MCP server needs a host, and its password percent-encoded")


def checked_headers(given: Mapping[str, str]) -> dict[str, str]:
    """Checked here, because the HTTP client's own complaint would show the value to a job."""
    for name, value in given.items():
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise InvalidRequest(f"the header {name} for an MCP server is not one line of ASCII")
    return {name: value.strip() for name, value in given.items()}


def has_lost_session(error: Exception) -> bool:
    return isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, _LostSession)


@asynccontextmanager
async def dial(url: str, headers: dict[str, str], _: Callable[[], None]) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers=headers,
            timeout=_TIMEOUT,
            limits=httpx2.Limits(max_connections=None),  # Long calls must not hold up the others.
            event_hooks={"response": [_raise_refusal]},
        ) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _raise_refusal(response: httpx2.Response) -> None:
    request, status = response.request, response.status_code
    if status < 300 or request.method != "POST":
        return
    if status < 400:
        _check_redirect(response)
        return
    message = msgspec.json.decode(await request.aread(), type=_Message)
    # An older server may refuse the probe for the newest protocol in any way.
    if message.id is None or message.method in ("", "server/discover"):
        return
    if status in _ADVICE:
        raise Refusal(status, _ADVICE[status])
    body = await response.aread()
    if "mcp-session-id" in request.headers and (
        status == 404 or (status == 400 and _NO_SESSION.search(body))
    ):
        raise _LostSession(status, " to the session that it had just opened", may_pass=True)
    if b'"jsonrpc"' in body:  # The mcp client reports the error in it.
        return
    if status in (404, 405) and message.method == "initialize":
        raise Refusal(status, _WRONG_URL)
    # A gateway answers 404 while the server behind it is replaced.
    raise Refusal(status, may_pass=status >= 500 or status in (404, 408, 429))


def _check_redirect(response: httpx2.Response) -> None:
    """The mcp client follows the same ones, but its complaint shows a path, which may be secret."""
    old, status = response.request.url, response.status_code
    new = old.join(response.headers.get("location", ""))
    same = (new.scheme, new.port) == (old.scheme, old.port)
    upgraded = (new.scheme, new.port, old.port) == ("https", None, None)
    if status not in (307, 308) or new.raw_host != old.raw_host or not (same or upgraded):
        place = f"{new.scheme}://{new.netloc.decode()}"
        raise Refusal(status, f", a redirect to {place} that is not followed; use the final URL")
