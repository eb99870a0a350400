"""A WebSocket relay that shows every frame of the older dialect to the Rust decoder's model."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from tests.dialects import rust


class Relay:
    """With `plain` it removes `extensions`, so that each side takes the other for a stranger."""

    def __init__(self, target, plain):
        self.target = target
        self.frames = []
        self.rejections = []
        self._plain = plain

    def types(self):
        return [frame["type"] for frame in self.frames]

    async def join(self, near):
        async with connect(self.target, max_size=None, proxy=None, compression=None) as far:
            await asyncio.gather(self._pump(near, far), self._pump(far, near))

    async def _pump(self, source, sink):
        with suppress(ConnectionClosed):
            async for text in source:
                try:
                    rust.check(text)
                except rust.Rejected as rejection:
                    self.rejections.append(rejection)
                frame = json.loads(text)
                self.frames.append(frame)
                if self._plain:
                    frame.pop("extensions", None)
                await sink.send(json.dumps(frame))
        if source.close_code == 1006:
            sink.transport.abort()
        else:
            await sink.close(source.close_code)


@asynccontextmanager
async def relayed(target, *, plain):
    relay = Relay(target, plain)
    async with serve(relay.join, "127.0.0.1", 0, max_size=None, compression=None) as server:
        relay.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp"
        yield relay
    assert relay.rejections == []
