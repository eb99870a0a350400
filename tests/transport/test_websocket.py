"""The WebSocket link cuts whole frames itself, so it must agree with the library on the rest."""

import asyncio
import json
import random

import pytest
from websockets.asyncio.server import serve as serve_websockets
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

import arcp
from arcp.transport.dial import dial, parse_url
from arcp.transport.link import Closure
from tests.support.waiting import soon


def ping(nonce):
    return json.dumps({"type": "session.ping", "payload": {"nonce": nonce}}).encode()


@pytest.mark.parametrize("seed", range(3))
async def test_frames_arrive_whole_however_the_bytes_are_split(serve, seed):
    raw, chance = await (await serve()).raw(), random.Random(seed)
    overhead = len(ping(""))
    sizes = (100, 125, 126, 127, 512, 513, 65535, 65536, 300_000)
    nonces = ["n" * (size - overhead) for size in sizes] * 2
    frames = []
    for nonce in nonces:
        data = ping(nonce)
        if chance.random() < 0.5:
            frames.append(Frame(chance.choice([Opcode.TEXT, Opcode.BINARY]), data))
        else:
            cut = chance.randrange(len(data))
            frames += (
                Frame(Opcode.TEXT, data[:cut], fin=False),
                Frame(Opcode.PING, b"between"),
                Frame(Opcode.CONT, data[cut:]),
            )
    stream = b"".join(frame.serialize(mask=True) for frame in frames)
    while stream:
        size = chance.choice([1, 1, 2, 3, 7, 120, 70_000])
        raw.socket.transport.write(stream[:size])
        stream = stream[size:]
        await asyncio.sleep(0)
    assert [(await raw.read())["payload"]["ping_nonce"] for _ in nonces] == nonces


@pytest.mark.parametrize(
    "data",
    [
        Frame(Opcode.TEXT, b"{}").serialize(mask=False),
        Frame(Opcode.CONT, b"{}").serialize(mask=True),
        b"\xc1\x80\0\0\0\0",
    ],
    ids=["unmasked", "stray continuation", "reserved bit"],
)
async def test_a_protocol_error_closes_that_link_alone(serve, data):
    served = await serve()
    session, raw = await served.connect(), await served.raw()
    raw.socket.transport.write(data)
    with pytest.raises(ConnectionClosed, match="1002"):
        await raw.read()
    assert await session.invoke("echo", 1) == 1


@pytest.mark.parametrize("key", [b"\0\0\0\0", b"\0\1\2\3", b'{"ty', b"\xff\xff\xff\xff"])
async def test_any_masking_key_will_do(serve, key):
    raw, data = await (await serve()).raw(), ping("masked")
    masked = bytes(byte ^ key[index % 4] for index, byte in enumerate(data))
    raw.socket.transport.write(bytes([0x81, 0x80 | len(data)]) + key + masked)
    assert (await raw.read())["payload"]["ping_nonce"] == "masked"


@pytest.mark.parametrize(
    ("data", "closure"),
    [
        (Frame(Opcode.CLOSE, b"\x03\xf4back soon").serialize(mask=False), (1012, "back soon")),
        (Frame(Opcode.CLOSE, b"").serialize(mask=False), (1005, "")),
        (Frame(Opcode.TEXT, b"{}").serialize(mask=True), (1002, "incorrect masking")),
    ],
    ids=["with a reason", "without a code", "protocol error"],
)
async def test_a_client_knows_why_its_link_closed(data, closure):
    async def answer(socket):
        await socket.recv()
        socket.transport.write(data + Frame(Opcode.PING, b"too late").serialize(mask=False))
        await socket.wait_closed()

    async with serve_websockets(answer, "127.0.0.1", 0) as server:
        uri = parse_url(f"127.0.0.1:{server.sockets[0].getsockname()[1]}")
        link = await soon(dial(uri, ssl=None, headers=None, max_frame_size=1000))
        link.send([b"{}"])
        await soon(link.wait_closed())
    assert link.closure == Closure(*closure)


async def test_fragments_count_against_the_frame_limit_together(serve):
    raw = await (await serve(limits=arcp.Limits(frame_size=1000))).raw()
    with pytest.raises(ConnectionClosed, match="1009"):
        await raw.socket.send(["x" * 600, "x" * 600])
        await raw.read()


@pytest.mark.parametrize(
    "data", [b"\x16\x03\x01 not http\r\n\r\n", b"GET / HTTP/1.1\r\n" + b"x" * 70_000]
)
async def test_what_is_not_http_is_closed(serve, data):
    served = await serve()
    reader, writer = await asyncio.open_connection("127.0.0.1", served.url.split(":")[2][:-5])
    writer.write(data)
    try:
        assert b" 101 " not in await soon(reader.read())
    except ConnectionResetError:
        pass
    finally:
        writer.close()
    assert await (await served.connect()).invoke("echo", 1) == 1
