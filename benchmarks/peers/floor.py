"""The floor: websockets and msgspec exchange frames of the same shape, with no logic at all."""

import asyncio
import itertools
from typing import Any, cast

import msgspec
import workloads
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.protocol import Protocol
from websockets.server import ServerProtocol
from websockets.uri import parse_uri

ID = "0" * 26
STAMP = "2030-01-01T00:00:00.000000Z"
BATCH = 256 * 1024


class Body(msgspec.Struct, omit_defaults=True):
    level: str = ""
    message: str = ""
    data: bytes = b""


class Payload(msgspec.Struct, omit_defaults=True):
    agent: str = ""
    input: Any = None
    kind: str = ""
    ts: str = ""
    body: Body | None = None
    result: Any = None


class Envelope(msgspec.Struct):
    type: str
    job_id: int
    payload: Payload
    event_seq: int = 0
    arcp: str = "1.1"
    id: str = "msg_" + ID
    session_id: str = "sess_" + ID


encode = msgspec.json.encode
decode = msgspec.json.Decoder(Envelope).decode


class End(asyncio.BufferedProtocol):
    """All that is sent in one turn of the loop goes out in one write."""

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self.buffer = memoryview(bytearray(BATCH))
        self.unsent = 0
        self.writable = asyncio.Event()
        self.writable.set()
        self.pause_writing, self.resume_writing = self.writable.clear, self.writable.set

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.flush()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self.buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.protocol.receive_data(bytes(self.buffer[:nbytes]))
        for event in self.protocol.events_received():
            if not isinstance(event, Frame):
                self.upgraded(event)
            elif event.opcode is Opcode.TEXT:
                self.received(decode(event.data))
        self.flush()

    def send(self, envelope: Envelope) -> None:
        data = encode(envelope)
        self.protocol.send_text(data)
        if not self.unsent:
            asyncio.get_running_loop().call_soon(self.flush)
        self.unsent += len(data)

    def flush(self) -> None:
        self.unsent = 0
        if data := b"".join(self.protocol.data_to_send()):
            self.transport.write(data)

    def upgraded(self, message: object) -> None:
        raise NotImplementedError

    def received(self, envelope: Envelope) -> None:
        raise NotImplementedError


class Server(End):
    def upgraded(self, message: object) -> None:
        protocol = cast(ServerProtocol, self.protocol)
        protocol.send_response(protocol.accept(cast(Request, message)))

    def received(self, envelope: Envelope) -> None:
        job, asked = envelope.job_id, envelope.payload
        self.send(Envelope("job.accepted", job, Payload(asked.agent, ts=STAMP)))
        if asked.agent == "echo":
            self.send(Envelope("job.result", job, Payload(ts=STAMP, result=asked.input)))
        else:
            self.task = asyncio.create_task(self.emit(job, asked.agent, asked.input))

    async def emit(self, job: int, agent: str, count: int) -> None:
        for number in range(count):
            body = (
                Body("info", f"tick {number}") if agent == "ticker" else Body(data=workloads.PIECE)
            )
            self.send(Envelope("job.event", job, Payload(kind=agent, ts=STAMP, body=body), number))
            if self.unsent > BATCH:
                self.flush()
                await self.writable.wait()
        self.send(Envelope("job.result", job, Payload(ts=STAMP)))


class Client(End):
    def __init__(self, protocol: ClientProtocol) -> None:
        super().__init__(protocol)
        self.open = asyncio.Event()
        self.numbers = itertools.count()
        self.results: dict[int, asyncio.Future[Any]] = {}
        self.bodies: list[Body] = []

    def upgraded(self, message: object) -> None:
        self.open.set()

    def received(self, envelope: Envelope) -> None:
        if envelope.payload.body is not None:
            self.bodies.append(envelope.payload.body)
        elif envelope.type == "job.result":
            self.results.pop(envelope.job_id).set_result(envelope.payload.result)

    def call(self, agent: str, input: Any) -> asyncio.Future[Any]:
        job = next(self.numbers)
        self.results[job] = asyncio.get_running_loop().create_future()
        self.send(Envelope("job.submit", job, Payload(agent, input)))
        return self.results[job]

    async def echo(self, value: Any) -> Any:
        return await self.call("echo", value)

    async def ticks(self, count: int) -> list[str]:
        await self.call("ticker", count)
        return [body.message for body in self.bodies]

    async def blob(self, pieces: int) -> list[bytes]:
        await self.call("blob", pieces)
        return [body.data for body in self.bodies]

    async def close(self) -> None:
        self.transport.close()


async def serve(option: str) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Server(ServerProtocol()), "127.0.0.1", 0)
    await workloads.serve_until_told(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp")


async def connect(option: str, url: str) -> Client:
    uri = parse_uri(url)
    protocol = ClientProtocol(uri)
    protocol.send_request(protocol.connect())
    loop = asyncio.get_running_loop()
    _, client = await loop.create_connection(lambda: Client(protocol), uri.host, uri.port)
    await client.open.wait()
    return client


if __name__ == "__main__":
    workloads.main(serve, connect)
