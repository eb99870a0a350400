"""An HTTP caller that costs its process little, so that thousands fit in one."""

import asyncio
import json
import socket
from typing import Any, Self
from urllib.parse import urlsplit

from benchmarks.neighbours.load import TOKEN


def request(path: str, body: Any = None, *fields: str, token: str = TOKEN) -> bytes:
    """A GET, or with a body a POST. One that is bytes is the caller's to frame."""
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body, separators=(",", ":")).encode()
        fields += (f"Content-Length: {len(body)}", "Content-Type: application/json")
    first = f"{'GET' if body is None else 'POST'} /{path} HTTP/1.1"
    lines = [first, "Host: localhost", f"Authorization: Bearer {token}", *fields, "", ""]
    return "\r\n".join(lines).encode() + (body or b"")


class Web:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def open(cls, url: str, *, narrow: bool = False) -> Self:
        """With `narrow`, the kernel takes little of what this end leaves unread."""
        ours = socket.socket()
        ours.setblocking(False)
        if narrow:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        await asyncio.get_running_loop().sock_connect(ours, ("127.0.0.1", urlsplit(url).port))
        return cls(*await asyncio.open_connection(sock=ours))

    def close(self) -> None:
        self.writer.transport.abort()

    async def call(self, data: bytes) -> tuple[int, bytes]:
        self.writer.write(data)
        status, size = await self.head()
        return status, await (self.chunks() if size is None else self.reader.readexactly(size))

    async def head(self) -> tuple[int, int | None]:
        found = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        size = found.partition(b"content-length: ")[2].partition(b"\r")[0]
        return int(found.split()[1]), int(size) if size else None

    async def chunks(self) -> bytes:
        pieces = []
        while size := int(await self.reader.readline(), 16):
            pieces.append((await self.reader.readexactly(size + 2))[:-2])
        await self.reader.readline()
        return b"".join(pieces)
