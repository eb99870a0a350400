"""A v1 client that sends and reads plain frames, for what the SDK would never do or show."""

import asyncio
import json

from websockets.asyncio.client import connect

from arcp.ids import new_id
from arcp.wire import features
from tests.support.waiting import TIMEOUT

SPECIFIED = [name for name in features.ALL if not name.startswith(features.VENDOR)]


class Raw:
    """Its ids match no official SDK's, so the runtime gives it the specification's form."""

    def __init__(self, socket):
        self.socket = socket
        self.frames = []  # all that have been read
        self.session_id = None
        self.token = None

    @classmethod
    async def open(cls, url, **options):
        return cls(await connect(url, max_size=None, proxy=None, close_timeout=1, **options))

    async def close(self):
        self.socket.transport.abort()
        await self.socket.wait_closed()

    async def send(self, type, payload=None, **envelope):
        frame = {"arcp": "1.1", "id": new_id("raw"), "type": type, "payload": payload or {}}
        if self.session_id:
            frame["session_id"] = self.session_id
        await self.socket.send(json.dumps(frame | envelope))
        return (frame | envelope)["id"]

    async def read(self):
        async with asyncio.timeout(TIMEOUT):
            self.frames.append(json.loads(await self.socket.recv()))
        return self.frames[-1]

    async def expect(self, *types):
        """Read up to the next frame of one of `types`."""
        while (frame := await self.read())["type"] not in types:
            pass
        return frame

    async def hello(self, token=None, features=SPECIFIED, **more):
        """Returns the welcome, or the error."""
        payload = {
            "client": {"name": "raw", "version": "1"},
            "auth": {"scheme": "bearer", "token": token or ""},
            "capabilities": {"encodings": ["json"], "features": list(features)},
        }
        await self.send("session.hello", payload | more)
        return await self.welcome()

    async def welcome(self):
        frame = await self.expect("session.welcome", "session.error")
        if frame["type"] == "session.welcome":
            self.session_id, self.token = frame["session_id"], frame["payload"]["resume_token"]
        return frame

    async def submit(self, agent, input=None, **more):
        """Returns the acceptance, or the error."""
        await self.send("job.submit", {"agent": agent, "input": input, **more})
        return await self.expect("job.accepted", "session.error")

    async def settle(self):
        """A round trip, after which all that the runtime had sent has been read."""
        await self.send("session.ping", {"nonce": "settle"})
        await self.expect("session.pong")

    def of_type(self, *types):
        return [frame for frame in self.frames if frame["type"] in types]
