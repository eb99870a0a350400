"""A proxy in a running job, and the servers and clients around it. All are on loopback."""

import asyncio
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import h11
import httpx

import arcp
from arcp.runtime.agents.proxy.server import Proxy
from arcp.runtime.rules.limits import Limits
from tests.support.waiting import TIMEOUT, collect, soon

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def stub_resolver(monkeypatch):
    """Only the names that a test puts in `.names` resolve, and only to loopback."""

    def resolve(host, port, *args, **options):
        if host != "127.0.0.1":
            resolve.asked.append(host)
        if host not in resolve.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        assert all(address.startswith("127.") for address in resolve.names[host])
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (a, port)) for a in resolve.names[host]]

    resolve.names, resolve.asked = {"127.0.0.1": ["127.0.0.1"]}, []
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return resolve


class Wire:
    """One end of a connection, which the test drives."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, data):
        self.writer.write(data.encode() if isinstance(data, str) else data)

    async def through(self, end=b"\r\n\r\n"):
        return await soon(self.reader.readuntil(end))

    async def take(self, size):
        return await soon(self.reader.readexactly(size))

    async def rest(self):
        return await soon(self.reader.read())

    async def is_cut(self):
        with suppress(ConnectionResetError):
            return await self.rest() == b""
        return True

    def close(self):
        transport = self.writer.transport
        if transport.get_write_buffer_size() or not transport.is_closing():
            transport.abort()


class Origin:
    """A server. The test takes its connections from `next`, unless it `echoes` each request."""

    def __init__(self, echoes):
        self.echoes = echoes
        self.wires, self.requests = [], []
        self.port = 0
        self._new = asyncio.Queue()

    @property
    def authority(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"http://{self.authority}"

    async def next(self):
        return await soon(self._new.get())

    async def accept(self, reader, writer):
        self.wires.append(wire := Wire(reader, writer))
        if not self.echoes:
            self._new.put_nowait(wire)
            return
        with suppress(OSError, h11.ProtocolError):
            await self._echo(wire)
        writer.close()

    async def _echo(self, wire):
        http, body = h11.Connection(h11.SERVER), bytearray()
        while not isinstance(event := http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                http.receive_data(await wire.reader.read(1 << 20))
            elif isinstance(event, h11.Request):
                self.requests.append(event)
            else:
                body += event.data
        if isinstance(event, h11.EndOfMessage):
            body = body or self.requests[-1].target
            wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def hang_up(self):
        for wire in self.wires:
            wire.close()


class Proxied:
    def __init__(self, stack, ctx, job, done, limits, gateway):
        self._stack, self._done = stack, done
        self.another = lambda: Proxied(stack, ctx, job, done, limits, gateway)
        self.ctx, self.job = ctx, job
        self.listeners = [socket.create_server(("127.0.0.1", 0), backlog=256)]
        self.listeners.append(gateway and socket.create_server(("127.0.0.2", gateway.port)))
        self.port = self.listeners[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.proxy = Proxy(ctx._job, ctx._basics.tasks, limits, *self.listeners)
        ctx._job.on_stop(self.proxy.close)
        stack.callback(self.proxy.close)

    async def wire(self, data=b"", *, to_gateway=False):
        address = self.listeners[to_gateway].getsockname()
        wire = Wire(*await soon(asyncio.open_connection(*address)))
        self._stack.callback(wire.close)
        wire.send(data)
        return wire

    async def ask(self, target, method="GET", headers=""):
        return await self.wire(head(target, method, headers))

    async def answer(self, target, method="GET"):
        return (await (await self.ask(target, method, "Connection: close\r\n")).rest()).decode()

    async def tunnel(self, origin):
        near = await self.ask(origin.authority, "CONNECT")
        assert (await near.through()).startswith(b"HTTP/1.1 200 ")
        return near, await origin.next()

    def httpx(self, **options):
        return httpx.AsyncClient(proxy=self.url, trust_env=False, timeout=TIMEOUT, **options)

    async def curl(self, *arguments):
        """Its output and its errors."""
        command = ["curl", "-q", "-sS", "-m", str(TIMEOUT), "--noproxy", "", "-x", self.url]
        process = await asyncio.create_subprocess_exec(
            *command, *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
        return (await soon(process.communicate(), 2 * TIMEOUT))[0].decode()

    async def events(self, kind=object):
        """End the job, and return its events."""
        self._done.set()
        return [event for event in await collect(self.job.events()) if isinstance(event, kind)]


class World:
    def __init__(self, stack):
        self._stack = stack

    async def origin(self, *, echoes=False, tls=None):
        origin = Origin(echoes)
        server = await asyncio.start_server(origin.accept, "127.0.0.1", 0, ssl=tls, backlog=256)
        origin.port = server.sockets[0].getsockname()[1]
        self._stack.callback(server.close)
        self._stack.callback(origin.hang_up)
        return origin

    async def proxy(self, *patterns, gateway=None, limits=None, clock=None, **options):
        runtime = arcp.Runtime(**({"clock": clock} if clock else {}))
        started, done = asyncio.Queue(), asyncio.Event()

        @runtime.agent
        async def held(input, ctx):
            started.put_nowait(ctx)
            await done.wait()

        session = await self._stack.enter_async_context(runtime.connect())
        self._stack.callback(done.set)
        lease = {"net.fetch": list(patterns)} if patterns else {}
        job = await soon(session.submit("held", lease=lease, **options))
        ctx = await soon(started.get())
        return Proxied(self._stack, ctx, job, done, limits or Limits(), gateway)


@asynccontextmanager
async def opened_world():
    async with AsyncExitStack() as stack:
        yield World(stack)


def head(target, method="GET", headers=""):
    return f"{method} {target} HTTP/1.1\r\nHost: other.test\r\n{headers}\r\n"
