"""A connection through a proxy. `websockets` offers that only for links of its own kind."""

import asyncio
import base64
import re
import socket
from ssl import SSLContext

from arcp.errors import InvalidRequest, Unavailable
from arcp.transport.proxies import Proxy, authority

_LONGEST_HEAD = 64 * 1024
_STATUS = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_ADVICE = {
    403: "; it may allow only some hosts, or only port 443",
    407: "; give a user and password that it accepts, as in http://user:password@proxy:3128",
}


async def connect(
    protocol: asyncio.BaseProtocol, proxy: Proxy, host: str, port: int, tls: SSLContext | None
) -> None:
    """Connect `protocol`. A failure of the proxy is `Unavailable`, and one of TLS an `OSError`."""
    loop = asyncio.get_running_loop()
    if proxy.is_socks:
        opened = await _through_socks(proxy, host, port)
        await loop.create_connection(
            lambda: protocol, sock=opened, ssl=tls, server_hostname=host if tls else None
        )
        return
    try:
        transport, reply = await loop.create_connection(
            _Reply, proxy.host, proxy.port, ssl=True if proxy.scheme == "https" else None
        )
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot reach {proxy}: {cause_of(error)}") from error
    try:
        transport.write(_request(proxy, authority(host, port)))
        await reply.settled.wait()
        _require_success(reply.head, proxy, authority(host, port))
        inner: asyncio.BaseTransport | None = transport
        if tls is not None and not transport.is_closing():
            inner = await loop.start_tls(transport, reply, tls, server_hostname=host)
        if inner is None or transport.is_closing():
            raise Unavailable(f"{proxy} closed its tunnel to {authority(host, port)}")
    except BaseException:
        transport.abort()
        raise
    inner.set_protocol(protocol)
    protocol.connection_made(inner)


def cause_of(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error) or type(error).__name__


class _Reply(asyncio.Protocol):
    """The answer to CONNECT. Nothing follows a success until the client has spoken."""

    def __init__(self) -> None:
        self.head = b""
        self.settled = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        if not self.settled.is_set():
            self.head += data
            if b"\n\r\n" in self.head or b"\n\n" in self.head or len(self.head) > _LONGEST_HEAD:
                self.settled.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.settled.set()


def _request(proxy: Proxy, place: str) -> bytes:
    head = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n"
    if proxy.username or proxy.password:
        pair = f"{proxy.username or ''}:{proxy.password or ''}".encode(errors="surrogateescape")
        head += f"Proxy-Authorization: Basic {base64.b64encode(pair).decode()}\r\n"
    return f"{head}\r\n".encode()


def _require_success(head: bytes, proxy: Proxy, place: str) -> None:
    if (found := _STATUS.match(head)) is None:
        raise Unavailable(f"{proxy} did not answer in HTTP; check the scheme of its URL")
    if (status := int(found[1])) // 100 != 2:
        # Some proxies answer a wrong password with 401.
        advice = _ADVICE.get(407 if status == 401 else status, "")
        raise Unavailable(
            f"{proxy} answered {status} when asked for {place}{advice}",
            retryable=not advice,
            details={"proxy_status": status},
        )


async def _through_socks(proxy: Proxy, host: str, port: int) -> socket.socket:
    try:
        from python_socks import ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy as Socks
    except ImportError:
        raise InvalidRequest("a SOCKS proxy needs a package: pip install python-socks") from None
    kind = ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5
    resolves = proxy.scheme in ("socks5h", "socks4a")
    socks = Socks(kind, proxy.host, proxy.port, proxy.username, proxy.password, resolves)
    try:
        return await socks.connect(host, port)
    except (OSError, ValueError, ProxyError) as error:
        raise Unavailable(
            f"cannot reach {authority(host, port)} through {proxy}: {cause_of(error)}"
        ) from error
