"""TLS for an accepted socket. asyncio's own would take 256 KiB for each, before its first byte."""

import asyncio
import math
import socket
from asyncio.sslproto import SSLProtocol
from ssl import SSLContext
from typing import Any

_RECORD_SIZE = 16 * 1024


class _FrugalTls(SSLProtocol):
    max_size: int = _RECORD_SIZE  # type: ignore[misc]


async def accept(protocol: Any, accepted: socket.socket, ssl: SSLContext, timeout: float) -> None:
    """Shake hands, and connect `protocol`."""
    loop = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.BaseEventLoop):  # Another loop has its own TLS.
        await loop.connect_accepted_socket(
            lambda: protocol, accepted, ssl=ssl, ssl_handshake_timeout=timeout
        )
        return
    shaken: asyncio.Future[None] = loop.create_future()
    try:
        tls = _FrugalTls(
            loop, protocol, ssl, shaken, server_side=True, ssl_handshake_timeout=math.ceil(timeout)
        )
    except OSError:
        accepted.close()
        raise
    transport, _ = await loop.connect_accepted_socket(lambda: tls, accepted)
    try:
        await shaken
    except asyncio.CancelledError:
        transport.abort()
        raise


def set_frugal(transport: Any, frugal: bool) -> None:
    """Read ahead by one record, or by as much as asyncio does."""
    if isinstance(tls := getattr(transport, "_ssl_protocol", None), _FrugalTls):
        tls.max_size = _RECORD_SIZE if frugal else SSLProtocol.max_size
        transport.set_read_buffer_limits(tls.max_size)


def beneath(transport: asyncio.Transport) -> asyncio.Transport:
    """The socket's own transport. Ask early, since TLS forgets it at its close."""
    tls = getattr(transport, "_ssl_protocol", None)
    return getattr(tls, "_transport", None) or transport


def unsent(transport: asyncio.Transport, beneath: asyncio.Transport) -> int:
    """A TLS transport does not count what it has passed on to the one beneath it."""
    size = beneath.get_write_buffer_size()
    if beneath is not transport and not transport.is_closing():
        size += transport.get_write_buffer_size()
    return size
