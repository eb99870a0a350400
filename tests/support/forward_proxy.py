"""A forward proxy on loopback. It answers as tinyproxy and microsocks do."""

import asyncio
import base64
from contextlib import suppress


class ForwardProxy:
    """It takes CONNECT or SOCKS 5, and finds every host on loopback, so no name is looked up."""

    def __init__(self, *, login=None, tls=None, answer=None):
        self.asked = []
        self.answer = answer  # These bytes replace the tunnel.
        self._login = login
        self._tls = tls
        self._writers = []
        self._tasks = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self._tls)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.wait_for(asyncio.gather(*self._tasks), 10)

    def cut(self):
        while self._writers:
            writer = self._writers.pop()  # One that is dropped while it is open warns.
            writer.transport.abort()

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        self._writers.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            greet = self._socks if await reader.readexactly(1) == b"\5" else self._connect
            if success := await greet(reader, writer):
                port = int(self.asked[-1].rpartition(":")[2])
                upstream, onward = await asyncio.open_connection("127.0.0.1", port)
                self._writers.append(onward)
                writer.write(success)
                await asyncio.gather(_relay(reader, onward), _relay(upstream, writer))
            else:
                await reader.read()

    async def _connect(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.asked.append(head.split()[1].decode())
        if self.answer is not None:
            writer.write(self.answer)
        elif not self._login or b"Basic " + base64.b64encode(self._login) + b"\r\n" in head:
            return b"HTTP/1.0 200 Connection established\r\nProxy-agent: test\r\n\r\n"
        elif b"Proxy-Authorization" in head:
            writer.write(b"HTTP/1.0 401 Unauthorized\r\n\r\n")
        else:
            writer.write(b"HTTP/1.0 407 Proxy Authentication Required\r\n\r\n<html>")
        return None

    async def _socks(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await counted()
        writer.write(b"\5\2")
        await reader.readexactly(1)
        if await counted() + b":" + await counted() != self._login:
            writer.write(b"\1\2")
            return None
        writer.write(b"\1\0")
        await reader.readexactly(4)
        host, port = await counted(), await reader.readexactly(2)
        self.asked.append(f"{host.decode()}:{int.from_bytes(port)}")
        return b"\5\0\0\1" + bytes(6)


async def _relay(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
    writer.close()
