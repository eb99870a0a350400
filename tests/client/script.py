"""A runtime on a real socket that says only what the test tells it to."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress

import pytest
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

import arcp
from tests.client.voices import URI, new_id
from tests.dialects import rust
from tests.support.waiting import collect, soon

_PINGS = ("ping", "session.ping")
_NOTICES = ("session.ack", "session.pong", "job.unsubscribe", *_PINGS)

# Each call that waits for a reply, given a session and one of its running jobs.
REQUESTS = {
    "submit": lambda session, job: session.submit("echo"),
    "invoke": lambda session, job: session.invoke("echo"),
    "put_artifact": lambda session, job: session.put_artifact(b"hello"),
    "fetch_artifact": lambda session, job: session.fetch_artifact(URI),
    "subscribe": lambda session, job: session.subscribe(new_id("job")),
    "jobs": lambda session, job: collect(session.jobs()),
    "cancel": lambda session, job: job.cancel(),
    "answer": lambda session, job: job.answer("q1", "yes"),
    "send": lambda session, job: job.send("hello"),
    "release_artifact": lambda session, job: session.release_artifact(URI),
}
ONLY_OURS = ("answer", "send", "release_artifact")  # the Rust runtime has no reply for these
JOB_WAITS = {
    "result": lambda session, job: job.result(),
    "events": lambda session, job: collect(job.events()),
    "stream": lambda session, job: collect(job.stream()),
}


def entries(session):
    return len(session._exchange.table)


def shorten_timeout(session, seconds):
    session._exchange.request_timeout = seconds  # only now, since a loaded machine connects slowly


class Peer:
    """One link."""

    def __init__(self, socket, voice):
        self.socket = socket
        self.voice = voice
        self.frames = []
        self.requests = asyncio.Queue()

    async def request(self):
        return await soon(self.requests.get())

    async def send(self, *frames):
        with suppress(ConnectionClosed):
            for frame in frames:
                await self.socket.send(frame if isinstance(frame, str) else json.dumps(frame))

    async def end(self, code):
        """Close with `code`; `None` cuts the socket."""
        if code is None:
            self.socket.transport.abort()
        else:
            await soon(self.socket.close(code))

    async def closed(self):
        await soon(self.socket.wait_closed())


class Script:
    def __init__(self, voice):
        self.voice = voice
        self.peers = []
        self._arrivals = asyncio.Queue()
        self._rejections = []
        self._stack = AsyncExitStack()
        self._tasks = []

    async def __aenter__(self):
        listening = serve(self._attend, "127.0.0.1", 0, max_size=None, compression=None)
        self.server = await self._stack.enter_async_context(listening)
        self.url = f"ws://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/arcp"
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await soon(asyncio.gather(*self._tasks, return_exceptions=True))
        await soon(self._stack.aclose())
        assert self._rejections == []

    async def _attend(self, socket):
        peer = Peer(socket, self.voice)
        self.peers.append(peer)
        self._arrivals.put_nowait(peer)
        with suppress(ConnectionClosed):
            async for text in socket:
                peer.frames.append(frame := json.loads(text))
                if "timestamp" in frame:
                    try:
                        rust.check(text)
                    except rust.Rejected as rejection:
                        self._rejections.append(rejection)
                if frame["type"] in _PINGS:
                    await peer.send(self.voice.pong(frame))
                elif frame["type"] not in _NOTICES:
                    peer.requests.put_nowait(frame)

    def start(self, call):
        """Run `call` in a task that ends with the script."""
        self._tasks.append(asyncio.ensure_future(call))
        return self._tasks[-1]

    def dial(self, **options):
        options = {"dialect": self.voice.dialect, "reconnect": False} | options

        async def connect():
            return await self._stack.enter_async_context(arcp.connect(self.url, **options))

        return self.start(connect())

    async def greeted(self):
        """The next link, with its first frame as `hello`."""
        peer = await soon(self._arrivals.get())
        peer.hello = await peer.request()
        return peer

    async def welcome(self):
        peer = await self.greeted()
        await peer.send(self.voice.welcome(peer.hello))
        return peer

    async def connect(self, **options):
        connecting = self.dial(**options)
        peer = await self.welcome()
        return await soon(connecting), peer

    async def ask(self, peer, call):
        """The call's task and its request."""
        return self.start(call), await peer.request()

    async def job(self, session, peer):
        submitting, request = await self.ask(peer, session.submit("echo"))
        await peer.send(self.voice.reply(request, new_id("job")))
        return await soon(submitting)

    async def settle(self, session, peer):
        """A round trip, after which the client has read all that was sent before."""
        listing, request = await self.ask(peer, collect(session.jobs()))
        await peer.send(self.voice.reply(request))
        await soon(listing)


@pytest.fixture
def open(stack):
    """`await open(Voice)` gives a script, its voice, a session and the session's peer."""

    async def start(voice, **options):
        script = await stack.enter_async_context(Script(voice()))
        return script, script.voice, *await script.connect(**options)

    return start
