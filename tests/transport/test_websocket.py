"""The WebSocket link cuts whole frames itself, so it must agree with the library on the rest."""

import asyncio
import json
import random

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

import arcp
from tests.support.waiting import soon


def ping(nonce):
    return json.dumps({"type": "session.ping", "payload": {"nonce": nonce}}).encode()


@pytest.mark.parametrize("seed", range(3))
async def test_frames_arrive_whole_however_the_bytes_are_split(serve, seed):
    raw, chance = await (await serve()).raw(), random.Random(seed)
    overhead = len(ping(""))
    nonces = ["n" * (size - overhead) for size in (100, 125, 126, 127, 65535, 65536, 300_000)] * 2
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
