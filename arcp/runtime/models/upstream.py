"""Calls to the providers of models, with their real keys."""

import functools
import os
import re
import socket
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import cast
from urllib.parse import unquote_plus

import httpx2

from arcp import secrecy, threads
from arcp.hosts import is_loopback
from arcp.runtime.models.routes import Route

_FORWARDED = frozenset(
    {"accept", "anthropic-beta", "anthropic-version", "openai-beta", "user-agent"}
    | {"traceparent", "tracestate"}
)
_PASSED_BACK = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-|apim-)?request-id|openai-processing-ms"
    r"|(x|anthropic)-ratelimit-.+"
)
# A model may think for minutes before its first byte. The SDKs wait as long.
_TIMEOUTS = {"connect": 10.0, "write": 60.0, "read": 600.0}
# Many servers close an idle connection after 5 s, and a call that races with that is lost.
_IDLE = 4.0
_MOST_IDLE = 256  # This counts for each provider.
_MOST_URLS = 64
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.LocalProtocolError)
_FAILURES = (httpx2.RequestError, OSError)

_Origin = tuple[str, str, int | None]


class UpstreamError(Exception):
    """`sent` is whether the request may have reached the provider."""

    def __init__(self, message: str, sent: bool) -> None:
        super().__init__(message)
        self.message = message
        self.sent = sent


class Reply:
    """It has only those headers that may go back to the client."""

    def __init__(self, route: Route, response: httpx2.Response) -> None:
        self.status = response.status_code
        self.headers = {
            name: route.redact(value).decode("latin-1")
            for raw_name, value in response.headers.raw
            if _PASSED_BACK.fullmatch(name := raw_name.decode().lower())
        }
        self._route = route
        self.pieces = _pieces(response)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await anext(self.pieces)
        except _FAILURES as error:
            raise _failure(self._route, error) from None


def _pieces(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """Decoding costs each token two more generators, even if there is nothing to decode."""
    if "content-encoding" in response.headers:
        return response.aiter_bytes()
    return cast(AsyncGenerator[bytes, None], aiter(cast(httpx2.AsyncByteStream, response.stream)))


class Upstream:
    """Each connection has a transport of its own, since httpx2's pool visits all at each call.

    A transport, unlike a client, follows no redirect, keeps no cookie and logs no URL.
    """

    def __init__(self) -> None:
        self._idle: dict[_Origin, deque[tuple[float, httpx2.AsyncHTTPTransport]]] = {}
        self._trust: ssl.SSLContext | None = None
        self._closed = False

    @asynccontextmanager
    async def open(
        self, route: Route, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[Reply]:
        """Of `headers`, only a few are forwarded. A failure raises `UpstreamError`."""
        request = _request(route, path, query, headers, body)
        origin = (request.url.scheme, request.url.host, request.url.port)
        transport = await self._reused(origin) or await self._fresh(route, request.url)
        try:
            try:
                response = await transport.handle_async_request(request)
            except _FAILURES as error:
                raise _failure(route, error) from None
            reply = Reply(route, response)
            async with aclosing(response), aclosing(reply.pieces):
                yield reply
        except BaseException:
            await transport.aclose()
            raise
        idle = self._idle.setdefault(origin, deque())
        if self._closed or len(idle) >= _MOST_IDLE:
            await transport.aclose()
        else:
            idle.append((time.monotonic(), transport))

    async def close(self) -> None:
        """A call that is under way closes its own connection."""
        self._closed = True
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop()[1].aclose()

    async def _reused(self, origin: _Origin) -> httpx2.AsyncHTTPTransport | None:
        for idle in list(self._idle.values()):
            while idle and time.monotonic() - idle[0][0] > _IDLE:
                await idle.popleft()[1].aclose()
        return own.pop()[1] if (own := self._idle.get(origin)) else None

    async def _fresh(self, route: Route, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        via = "" if is_loopback(url.host) else secrecy.proxy_for(str(url))
        if via and "://" not in via:
            via = f"http://{via}"
        if self._trust is None and "https" in (url.scheme, via.partition(":")[0]):
            try:
                self._trust = await threads.run(httpx2.create_ssl_context)
            except OSError as error:
                cause = f"cannot load the certificates of SSL_CERT_FILE: {error.strerror}"
                raise UpstreamError(f"cannot reach {_host(route)}: {cause}", sent=False) from None
        try:
            trust = self._trust if via.startswith("https:") else None
            proxy = httpx2.Proxy(via, ssl_context=trust) if via else None
            # Without TLS, `False` only spares it loading certificates for each transport.
            return httpx2.AsyncHTTPTransport(verify=self._trust or False, proxy=proxy)
        except (ValueError, httpx2.InvalidURL):
            cause = f"the environment's proxy {secrecy.masked(via)} is not like http://proxy:3128"
        except ImportError:
            cause = "a SOCKS proxy needs the package socksio"
        raise UpstreamError(f"cannot reach {_host(route)}: {cause}", sent=False)


def _request(
    route: Route, path: str, query: str, given: Mapping[str, str], body: bytes
) -> httpx2.Request:
    headers = {name: value for name, value in given.items() if name in _FORWARDED}
    # Compression would hold a stream's events back.
    headers |= {"content-type": "application/json", "accept-encoding": "identity"}
    if route.api_key:
        headers["authorization"] = f"Bearer {route.api_key}"
        if route.api == "anthropic":  # Its SDK has used each, and servers like it may know one.
            headers["x-api-key"] = route.api_key
    try:
        return httpx2.Request(
            "POST",
            _url(route.base_url, path, query),
            headers={name.encode(): value.encode("latin-1") for name, value in headers.items()},
            content=body,
            extensions={"timeout": _TIMEOUTS},
        )
    except httpx2.InvalidURL:
        message = f"cannot ask {_host(route)}: the request's query does not fit in a URL"
        raise UpstreamError(message, sent=False) from None


@functools.lru_cache(_MOST_URLS)
def _url(base_url: str, path: str, query: str) -> httpx2.URL:
    """A client cannot override a parameter of the route's."""
    base, _, fixed = base_url.partition("?")
    pairs = [pair for pair in fixed.split("&") if pair]
    taken = {_name_of(pair) for pair in pairs}
    pairs += [pair for pair in query.split("&") if pair and _name_of(pair) not in taken]
    address = f"{base.rstrip('/')}/{path.lstrip('/')}"
    return httpx2.URL(f"{address}?{'&'.join(pairs)}" if pairs else address)


def _name_of(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0]).lower()


def _host(route: Route) -> str:
    return re.split("[/?#]", route.base_url.partition("://")[2])[0].rpartition("@")[2]


def _failure(route: Route, error: Exception) -> UpstreamError:
    sent = not isinstance(error, _UNSENT)
    what = f"the call to {_host(route)} failed" if sent else f"cannot reach {_host(route)}"
    cause = route.redact(_cause(error).encode()).decode(errors="replace")
    return UpstreamError(f"{what}: {secrecy.with_masked_urls(cause)[:300]}", sent)


def _cause(error: BaseException) -> str:
    match error:
        case httpx2.ConnectTimeout():
            return f"no connection within {_TIMEOUTS['connect']:g} s"
        case httpx2.WriteTimeout():
            return f"it did not take the request within {_TIMEOUTS['write']:g} s"
        case httpx2.ReadTimeout():
            return f"it sent nothing for {_TIMEOUTS['read']:g} s"
        case httpx2.ProxyError():
            return f"the environment's proxy answered {error}"
        case httpx2.LocalProtocolError():  # Its text quotes the header.
            return "a header of the request is not valid"
    inner: BaseException | None = error
    while inner is not None:
        match inner:
            case ssl.SSLCertVerificationError():
                return (
                    f"its certificate is not trusted ({inner.verify_message}); "
                    "SSL_CERT_FILE can name its authority's"
                )
            case ssl.SSLError():
                return f"TLS failed ({inner.reason or inner}); see whether base_url has https://"
            case socket.gaierror():
                return f"the host's name was not found ({inner.strerror})"
            case OSError(errno=int(number)):
                return os.strerror(number)
            case BaseExceptionGroup():
                inner = inner.exceptions[0]
            case _:
                inner = inner.__cause__ or inner.__context__
    return str(error) or "the connection was lost"
