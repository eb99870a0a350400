"""Opening a WebSocket."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from ssl import SSLContext
from urllib.parse import urlsplit

from websockets.client import ClientProtocol
from websockets.exceptions import WebSocketException
from websockets.http11 import Request, Response
from websockets.uri import WebSocketURI, parse_uri

from arcp.errors import InvalidRequest, Unavailable
from arcp.transport.link import Link
from arcp.transport.websocket import WebSocketLink, protocol_logger

_SCHEMES = {"http": "ws", "https": "wss"}


def parse_url(url: str) -> WebSocketURI:
    """`url` as a WebSocket address; the path defaults to /arcp."""
    try:
        parts = urlsplit(url.strip() if "://" in url else f"ws://{url.strip()}")
        scheme = _SCHEMES.get(parts.scheme, parts.scheme)
        path = "/arcp" if parts.path in ("", "/") else parts.path
        return parse_uri(parts._replace(scheme=scheme, path=path).geturl())
    except (ValueError, WebSocketException) as error:
        # The library's text repeats the URL before its reason.
        reason = str(error).rpartition("isn't a valid URI: ")[2]
        raise InvalidRequest(
            f"{url!r} is not a URL like ws://127.0.0.1:7777/arcp: {reason}"
        ) from None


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
) -> Link:
    """An open link, or `Unavailable`. The caller bounds the time."""
    try:
        return await _dial(uri, ssl, headers, max_frame_size)
    except Unavailable as refusal:
        # A runtime mounted in another web application may be routed only with a final slash.
        if refusal.details.get("http_status") in (403, 404) and not uri.path.endswith("/"):
            with suppress(Unavailable):
                return await _dial(replace(uri, path=uri.path + "/"), ssl, headers, max_frame_size)
        raise


async def _dial(
    uri: WebSocketURI,
    ssl: SSLContext | None,
    headers: Mapping[str, str] | None,
    max_frame_size: int,
) -> Link:
    protocol = ClientProtocol(uri, max_size=max_frame_size, logger=protocol_logger)
    request = protocol.connect()
    try:
        request.headers.update(headers or {})
    except (TypeError, ValueError, WebSocketException) as error:
        raise InvalidRequest(f"invalid headers: {error}") from None
    protocol.send_request(request)
    place = f"{uri.host}:{uri.port}"
    try:
        _, link = await asyncio.get_running_loop().create_connection(
            lambda: _ClientLink(protocol, max_frame_size),
            uri.host,
            uri.port,
            ssl=(ssl or True) if uri.secure else None,
        )
    except (OSError, ValueError) as error:
        cause = "connection refused" if isinstance(error, ConnectionRefusedError) else error
        raise Unavailable(f"cannot reach the runtime at {place}: {cause}") from error
    try:
        await link.settled.wait()
        if link.closure is not None:
            raise Unavailable(
                f"no runtime at {place}{uri.path}: {link.closure}",
                details={"http_status": link.http_status} if link.http_status else None,
            )
    except BaseException:
        link.abort()
        raise
    return link
