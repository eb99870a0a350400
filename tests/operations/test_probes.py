"""Requests in the forms that health checkers and command-line clients send."""

import asyncio
import logging
import socket
import struct

import pytest

from tests.support.waiting import soon

LOCAL = "Host: 127.0.0.1\r\n"
H2C = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAA\r\n"
READY = b"ready\n"


async def exchange(served, request):
    """The status and the body, of a reply that ends with its link or its length."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port_of(served))
    try:
        writer.write(request.encode())
        head = await soon(reader.readuntil(b"\r\n\r\n"))
        return int(head.split()[1]), await soon(reader.read(1000))
    finally:
        writer.transport.abort()


def port_of(served):
    return int(served.url.rpartition(":")[2].partition("/")[0])


FORMS = {
    "curl --http2": (f"GET /readyz HTTP/1.1\r\n{LOCAL}{H2C}\r\n", 200, READY),
    "curl -I": (f"HEAD /readyz HTTP/1.1\r\n{LOCAL}\r\n", 200, b""),
    "curl -0": (f"GET /readyz HTTP/1.0\r\n{LOCAL}\r\n", 200, READY),
    "HAProxy": ("OPTIONS /readyz HTTP/1.0\r\ncontent-length: 0\r\n\r\n", 200, b""),
    "a pod's address": ("GET /readyz?full HTTP/1.1\r\nHost: 192.0.2.1:7777\r\n\r\n", 200, READY),
    "a whole URL": (f"GET http://127.0.0.1/readyz HTTP/1.1\r\n{LOCAL}\r\n", 200, READY),
    "another host's URL": (f"GET http://app.example/ HTTP/1.1\r\n{LOCAL}\r\n", 403, None),
    "echo and nc": ("GET /readyz HTTP/1.0\n\n", 200, READY),
    "a long cookie": (f"GET /readyz HTTP/1.1\r\nCookie: {'x' * 10_000}\r\n\r\n", 200, READY),
    "POST": (f"POST /readyz HTTP/1.1\r\n{LOCAL}Content-Length: 2\r\n\r\n{{}}", 405, None),
    "a large POST": (f"POST / HTTP/1.1\r\nContent-Length: 999999\r\n\r\n{'x' * 999999}", 405, None),
    "chunks": ("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 405, None),
    "HTTP/2 at once": ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, None),
    "the PROXY protocol": ("PROXY UNKNOWN\r\nGET /readyz HTTP/1.0\r\n\r\n", 400, None),
    "a long line": (f"GET http://{'x' * 60_000}\r\n\r\n", 400, None),
    "many fields": (f"GET /readyz HTTP/1.1\r\n{LOCAL * 129}\r\n", 431, None),
    "an odd upgrade": (f"GET /arcp HTTP/1.1\n{LOCAL}Upgrade: websocket\n\n", 400, None),
}


@pytest.mark.parametrize("form", FORMS)
async def test_every_request_gets_its_reply(serve, form):
    request, status, body = FORMS[form]
    reply = await exchange(await serve(), request)
    assert reply == (status, reply[1] if body is None else body)


async def test_options_tells_that_a_node_drains(serve):
    served = await serve()
    await served.runtime.drain(0)
    assert await exchange(served, FORMS["HAProxy"][0]) == (503, b"")


async def test_bare_tcp_checks_log_nothing(serve, caplog):
    served = await serve()
    with caplog.at_level(logging.INFO):
        for reset in (0, 1):
            with socket.create_connection(("127.0.0.1", port_of(served))) as check:
                check.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        assert await exchange(served, FORMS["curl -0"][0]) == (200, READY)
    assert not caplog.records
