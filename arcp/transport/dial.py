"""Opening a WebSocket."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from ssl import SSLCertVerificationError, SSLContext, create_default_context
from urllib.parse import urlsplit

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidURI, WebSocketException
from websockets.http11 import Request, Response
from websockets.uri import WebSocketURI, parse_uri

from arcp.errors import InvalidRequest, Unavailable
from arcp.hosts import ascii_host
from arcp.secrecy import masked
from arcp.transport import proxies, tunnel
from arcp.transport.link import Link
from arcp.transport.proxies import Proxy
from arcp.transport.websocket import WebSocketLink, protocol_logger

_SCHEMES = {"http": "ws", "https": "wss"}
_LINE_BREAK = re.compile(r"[\r\n\0]")
_REDIRECTS = (301, 302, 303, 307, 308)


def parse_url(url: str) -> WebSocketURI:
    """`url` as a WebSocket address; the path defaults to /arcp."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"ws://{url.strip()}")
        scheme = _SCHEMES.get(parts.scheme, parts.scheme)
        path = "/arcp" if parts.path in ("", "/") else parts.path
        uri = parse_uri(parts._replace(scheme=scheme, path=path).geturl())
        if parts.port != 0:  # The library would take it for the default port.
            return replace(uri, host=ascii_host(parts.hostname or ""))
        reason = "port 0 cannot be dialled; use the port that the runtime was given"
    except InvalidURI as error:
        # The library's text repeats the URL before its reason.
        reason = str(error).rpartition("isn't a valid URI: ")[2]
    except ValueError:  # Its text may quote the password.
        reason = "its host or port is not valid, or its password is not percent-encoded"
    raise InvalidRequest(f"{masked(url)!r} is not a URL like ws://127.0.0.1:7777/arcp: {reason}")


def route_note(uri: WebSocketURI, proxy: Proxy | None) -> str:
    """What to add to the message when the runtime cannot be reached."""
    if proxy is not None:
        return f" (through {proxy})"
    if found := proxies.from_environment(uri):
        return f" ({found[0]} is set, but is used only with proxy=True or --proxy env)"
    return ""


class _ClientLink(WebSocketLink):
    def __init__(self, protocol: ClientProtocol, max_frame_size: int) -> None:
        super().__init__(protocol, max_frame_size)
        self.settled = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._flush_protocol()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.settled.set()

    def _handshake_received(self, message: Request | Response | None) -> None:
        if self._protocol.handshake_exc is not None:
            self.abort(f"the WebSocket handshake failed: {self._protocol.handshake_exc}")
        self.settled.set()


async def dial(
    uri: WebSocketURI,
    *,
    ssl: SSLContext | None,
    headers: Mapping[str, str] | None,
    max_frame_size: int,
    proxy: Proxy | None = None,
) -> Link:
    """An open link, or `Unavailable`. The caller bounds the time."""
    try:
        return await _dial(uri, ssl, headers, max_frame_size, proxy)
    except Unavailable as refusal:
        # A runtime mounted in another web application may be routed only with a final slash.
        if refusal.details.get("http_status") in (403, 404) and not uri.path.endswith("/"):
            with suppress(Unavailable):
                slashed = replace(uri, path=uri.path + "/")
                return await _dial(slashed, ssl, headers, max_frame_size, proxy)
        raise


async def _dial(
    uri: WebSocketURI,
    ssl: SSLContext | None,
    headers: Mapping[str, str] | None,
    max_frame_size: int,
    proxy: Proxy | None,
) -> Link:
    protocol = ClientProtocol(uri, max_size=max_frame_size, logger=protocol_logger)
    request = protocol.connect()
    _add_headers(request, headers or {})
    protocol.send_request(request)
    link, place = _ClientLink(protocol, max_frame_size), proxies.authority(uri.host, uri.port)
    try:
        tls = (ssl or create_default_context()) if uri.secure else None
        if proxy is None:
            loop = asyncio.get_running_loop()
            await loop.create_connection(lambda: link, uri.host, uri.port, ssl=tls)
        else:
            await tunnel.connect(link, proxy, uri.host, uri.port, tls)
    except (OSError, ValueError) as error:
        cause = tunnel.cause_of(error) + route_note(uri, proxy)
        if isinstance(error, SSLCertVerificationError):
            cause += "; to trust another authority, use ssl=, --ca or SSL_CERT_FILE"
        raise Unavailable(f"cannot reach the runtime at {place}: {cause}") from error
    try:
        await link.settled.wait()
        if link.closure is not None:
            cause = f"{link.closure}{route_note(uri, proxy)}"
            if link.http_status in _REDIRECTS:
                cause += "; a redirect is not followed, since it would get the token"
            elif link.http_status == 404 and not uri.path.rstrip("/").endswith("/arcp"):
                cause += "; `arcp serve` takes sessions at the path /arcp"
            raise Unavailable(
                f"no runtime at {place}{masked(uri.path)}: {cause}",
                details={"http_status": link.http_status} if link.http_status else None,
            )
    except BaseException:
        link.abort()
        raise
    return link


def _add_headers(request: Request, headers: Mapping[str, str]) -> None:
    """Some versions of the library send any value, and the others quote one that they refuse."""
    with suppress(TypeError, ValueError, WebSocketException):
        request.headers.update(headers)
        if not any(_LINE_BREAK.search(f"{n}{value}") for n, value in request.headers.raw_items()):
            return
    raise InvalidRequest("headers maps each name to one line of text, with no newline at its end")
