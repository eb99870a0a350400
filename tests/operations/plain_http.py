"""HTTP requests exactly as written, which a client library would tidy."""

import asyncio
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.waiting import soon

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


async def get(served, path, headers=()):
    """In a header's value, `{here}` stands for the runtime's own host and port."""
    place = urlsplit(served.url)
    fields = {"Host": "{here}", **dict(headers)}
    lines = [f"{name}: {value.format(here=place.netloc)}" for name, value in fields.items()]
    reader, writer = await asyncio.open_connection(place.hostname, place.port)
    try:
        writer.write("\r\n".join([f"GET {path} HTTP/1.1", *lines, "", ""]).encode())
        status, *rest = (await soon(reader.readuntil(b"\r\n\r\n"))).decode().strip().split("\r\n")
        found = dict(line.split(": ", 1) for line in rest)
        body = await soon(reader.readexactly(int(found.get("Content-Length", 0))))
    finally:
        writer.close()
        await writer.wait_closed()
    return Reply(int(status.split()[1]), found, body)
