"""What a link may cost before its caller is known, and a principal's links after that."""

import asyncio
import json
import socket
import ssl
import time
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import trustme
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

import arcp
from arcp.runtime.doors import metrics
from arcp.runtime.sessions import parties
from arcp.runtime.sessions.connection import Connection
from arcp.testing import sample_runtime
from arcp.transport import lobby
from arcp.values import artifact_id
from arcp.wire import features
from tests.hosting.web import under_uvicorn
from tests.operations.plain_http import get
from tests.support.serving import Served
from tests.support.waiting import soon, until

KIB, MIB = 1024, 1024**2
TOKENS = {"alice": "alice", "bob": "bob"}
PING = b'{"type": "session.ping", "payload": {"nonce": "n"}}'


def header(size, first=0x81):
    """Its masking key is zero, so the payload follows as it is."""
    length = bytes([0x80 | size]) if size < 126 else b"\xff" + size.to_bytes(8)
    return bytes([first]) + length + bytes(4)


def frame(payload, first=0x81):
    return header(len(payload), first) + payload


def write(raw, data):
    raw.socket.transport.write(data)


async def closing(raw):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            await raw.read()
    return closed.value.rcvd


def stop_reading(served, raw):
    """The kernel's buffers would otherwise take megabytes. Returns the runtime's end."""
    link = served.node.link_of(raw.session_id).link
    raw.socket.transport.pause_reading()
    link._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    return link


@contextmanager
def memory():
    tracemalloc.start()
    try:
        yield lambda: tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.fixture(params=["listener", "asgi"])
def door(request, serve, stack):
    async def start(**settings):
        if request.param == "listener":
            return await serve(**settings)
        runtime = sample_runtime(**settings)
        address = await stack.enter_async_context(under_uvicorn(runtime.asgi()))
        return Served(runtime, f"ws://{address}/arcp", stack)

    return start


@pytest.fixture
async def turn():
    """A function that gives the number of the loop's current turn."""
    loop, number = asyncio.get_running_loop(), 0

    def count():
        nonlocal number, handle
        number += 1
        handle = loop.call_soon(count)

    handle = loop.call_soon(count)
    yield lambda: number
    handle.cancel()


@pytest.fixture
def delivered(monkeypatch):
    """The frames that reach the runtime's decoders."""
    frames, receive = [], Connection.frames_received

    def note(connection, batch):
        frames.extend(batch)
        receive(connection, batch)

    monkeypatch.setattr(Connection, "frames_received", note)
    return frames


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(lobby, "GRACE", 0)
    monkeypatch.setattr(parties, "STALLED_AFTER", 0.1)


# Before the welcome


async def test_a_strangers_large_frame_is_refused_unread(door, delivered):
    raw = await (await door()).raw(hello=False)
    write(raw, frame(json.dumps(dict.fromkeys(range(30_000))).encode()))
    close = await closing(raw)
    assert close.code == 1009 and "hello_size limit of 131072" in close.reason
    assert not delivered


async def test_a_strangers_frame_is_refused_by_its_header(serve):
    raw = await (await serve()).raw(hello=False)
    write(raw, header(60 * MIB))
    await until(lambda: raw.socket.protocol.close_rcvd)
    assert raw.socket.protocol.close_rcvd.code == 1009


async def test_a_strangers_first_bad_frame_is_the_last_that_is_read(door, delivered):
    raw = await (await door()).raw(hello=False)
    write(raw, frame(b"") * 1000)
    assert (await closing(raw)).code == 1008
    assert len(raw.of_type("session.error")) == len(delivered) == 1


@pytest.mark.parametrize(
    "data",
    [frame(b"", 0x8A) * 200, frame(b"", 0x01) + frame(b"", 0x00) * 200],
    ids=["pongs", "fragments"],
)
async def test_a_stranger_may_send_few_frames_of_any_kind(serve, data):
    raw = await (await serve()).raw(hello=False)
    write(raw, data)
    assert "more than 128 frames" in (await closing(raw)).reason


async def test_a_long_hello_may_have_a_longer_request_right_behind_it(door):
    token, input = "t" * 64 * KIB, "x" * 300 * KIB
    raw = await (await door(tokens={token: "alice"})).raw(hello=False)
    hello = {"type": "session.hello", "payload": {"auth": {"scheme": "bearer", "token": token}}}
    submit = {"type": "job.submit", "payload": {"agent": "echo", "input": input}}
    write(raw, frame(json.dumps(hello).encode()) + frame(json.dumps(submit).encode()))
    assert (await raw.expect("job.result"))["payload"]["result"] == input


async def test_the_oldest_stranger_makes_way_for_a_newcomer(door, impatient):
    served = await door(limits=arcp.Limits(handshakes=3))
    known = await served.connect()
    oldest, *others = [await served.raw(hello=False) for _ in range(3)]
    newcomer = await served.connect()
    close = await closing(oldest)
    assert close.code == 1012 and "handshakes limit of 3" in close.reason
    assert [(await raw.hello())["type"] for raw in others] == ["session.welcome"] * 2
    assert await known.invoke("echo", 1) == await newcomer.invoke("echo", 1) == 1


async def test_silent_connections_do_not_hurry_a_caller_who_has_upgraded(serve, stack, impatient):
    served = await serve(limits=arcp.Limits(handshakes=4))
    slow, readers = await served.raw(hello=False), []
    for _ in range(8):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(served.url).port)
        stack.callback(writer.close)
        readers.append(reader)
    assert [await soon(reader.read()) for reader in readers[:5]] == [b""] * 5
    assert (await slow.hello())["type"] == "session.welcome"


async def test_a_crowd_of_honest_callers_does_not_push_itself_out(door, monkeypatch):
    monkeypatch.setattr(lobby, "GRACE", 60)
    served = await door(limits=arcp.Limits(handshakes=2))
    await soon(asyncio.gather(*(served.raw() for _ in range(12))))


async def test_strangers_partial_frames_are_bounded_together(serve, monkeypatch):
    monkeypatch.setattr(lobby, "_ROOM", 200 * KIB)
    served = await serve()
    strangers = [await served.raw(hello=False) for _ in range(4)]
    for raw in strangers:
        write(raw, header(100 * KIB) + b"x" * 50 * KIB)
    assert "come in part" in (await closing(strangers[0])).reason


async def test_a_tls_handshake_takes_little_memory_and_a_seat(stack, impatient):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    runtime = sample_runtime(limits=arcp.Limits(handshakes=20))
    server = await stack.enter_async_context(runtime.serve("127.0.0.1", 0, context))
    with memory() as used:
        ends = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(21)]
        for _, writer in ends:
            stack.callback(writer.close)
        assert await soon(ends[0][0].read()) == b""
        assert used() < 20 * 100 * KIB
    async with arcp.connect(server.url, ssl=trusting) as session:
        assert await soon(session.invoke("echo", "x" * 500_000)) == "x" * 500_000


async def test_a_head_is_limited_even_if_it_comes_in_one_read(serve):
    with pytest.raises((ConnectionError, asyncio.IncompleteReadError)):
        await get(await serve(), "/healthz", {f"X-{n}": "x" * 7000 for n in range(10)})


async def test_a_stranger_who_leaves_keeps_no_authenticator_busy(serve):
    asked = set()

    async def auth(token):
        asked.add(token)
        try:
            await asyncio.Event().wait()
        finally:
            asked.remove(token)

    served = await serve(auth=auth, limits=arcp.Limits(handshake_timeout=3600))
    raw = await served.raw(hello=False)
    await raw.send("session.hello", {"auth": {"scheme": "bearer", "token": "wrong"}})
    await until(lambda: asked)
    await raw.close()
    await until(lambda: not asked)


async def test_an_auth_that_blocks_and_fails_takes_neither_the_loop_nor_the_log(
    serve, turn, caplog
):
    turns = []

    def auth(token):
        turns.append(turn())
        until = time.monotonic() + 0.003
        while time.monotonic() < until:
            pass
        raise KeyError(token)

    served = await serve(auth=auth)
    strangers = [await served.raw(hello=False) for _ in range(14)]
    await asyncio.gather(*(raw.hello("wrong") for raw in strangers))
    assert len(set(turns)) == 14
    assert caplog.text.count("the auth callable failed") == 10
    caplog.clear()


async def test_callers_who_wait_together_share_a_scrape(serve, monkeypatch):
    asked, scrapes, content_type = [], [], metrics.content_type

    async def scrape(node, accept):
        scrapes.append(accept)
        await until(lambda: len(asked) == 10)
        return b"%d" % len(scrapes)

    monkeypatch.setattr(metrics, "scrape", scrape)
    monkeypatch.setattr(metrics, "content_type", lambda one: asked.append(one) or content_type(one))
    served = await serve()
    replies = await asyncio.gather(*(get(served, "/metrics") for _ in range(10)))
    assert Counter(reply.body for reply in replies) == {b"1": 1, b"2": 9}


# Text


@pytest.mark.parametrize(
    "data",
    [frame(b'"\xff"'), frame(b'"\xc3', 0x01) + frame(b"", 0x80), frame(b"x" * 300_000 + b"\xff")],
    ids=["whole", "cut short", "long"],
)
async def test_text_that_is_not_utf8_closes_with_1007(door, data, caplog):
    raw = await (await door()).raw()
    write(raw, data)
    assert (await closing(raw)).code == 1007
    caplog.clear()  # The ASGI server logs it.


async def test_a_character_may_span_fragments(serve):
    raw, text = await (await serve()).raw(), PING.replace(b'"n"', '"é"'.encode())
    pieces = Frame(Opcode.TEXT, text[:-4], fin=False), Frame(Opcode.CONT, text[-4:])
    write(raw, b"".join(piece.serialize(mask=True) for piece in pieces))
    assert (await raw.read())["payload"]["ping_nonce"] == "é"


# After the welcome


async def test_a_principals_links_share_one_slice_of_each_turn(door, turn, monkeypatch):
    served, counts, receive = await door(), Counter(), Connection.frames_received
    sessions = [await served.raw() for _ in range(4)]

    def count(connection, batch):
        counts[turn()] += len(batch)
        receive(connection, batch)

    monkeypatch.setattr(Connection, "frames_received", count)
    ack = frame(b'{"type": "session.ack", "payload": {"last_processed_seq": 0}}')
    for raw in sessions:
        write(raw, ack * 300)
    await until(lambda: counts.total() == 1200)
    assert max(counts.values()) <= 2 * parties.SLICE


async def test_a_principals_partial_frames_are_bounded_together(serve, impatient):
    served = await serve(tokens=TOKENS, limits=arcp.Limits(buffered_bytes=MIB))
    stalled = [await served.raw(token="alice") for _ in range(3)]
    honest, other = await served.connect(token="alice"), await served.connect(token="bob")
    for raw in stalled:
        write(raw, header(MIB) + b"x" * 10 * KIB)
    assert "buffered_bytes limit of 1048576" in (await closing(stalled[0])).reason
    for session in (other, honest):
        assert await soon(session.invoke("echo", "x" * 500_000)) == "x" * 500_000


async def test_frames_larger_than_the_room_are_read_one_after_another(serve, monkeypatch):
    monkeypatch.setattr(parties, "STALLED_AFTER", 60)
    served, input = await serve(limits=arcp.Limits(buffered_bytes=64 * KIB)), "x" * 400_000
    sessions = [await served.connect(reconnect=False) for _ in range(4)]
    calls = [session.invoke("echo", input) for session in sessions * 2]
    assert await soon(asyncio.gather(*calls)) == [input] * 8


async def test_a_principals_unread_replies_are_bounded_together(serve, impatient):
    served = await serve(limits=arcp.Limits(buffered_bytes=MIB))
    honest = await served.connect()
    artifact = await honest.put_artifact(b"x" * 300_000)
    stalled = [await served.raw(features=features.ALL) for _ in range(12)]
    links, held = [stop_reading(served, raw) for raw in stalled], []
    for raw in stalled:
        await raw.send(features.VENDOR + "artifact.fetch", {"artifact_id": artifact_id(artifact)})

    def some_are_dropped():
        held.append(sum(link.unsent for link in links if link.closure is None))
        return [link.closure for link in links if link.closure]

    dropped = await until(some_are_dropped)
    assert "buffered_bytes" in dropped[0].reason and max(held) < 3 * MIB
    assert len(await soon(honest.fetch_artifact(artifact))) == 300_000


async def test_a_peer_that_is_behind_gets_a_pong_only_for_its_latest_ping(
    serve, delivered, monkeypatch
):
    monkeypatch.setattr("arcp.transport.websocket._PONG_DELAY", 0.01)
    served = await serve()
    raw = await served.raw()
    link = stop_reading(served, raw)
    write(raw, frame(b"p" * 125, 0x89) * 10_000)
    pong = await raw.socket.ping(b"last")
    write(raw, frame(PING))
    await until(lambda: PING in delivered)
    assert link.unsent < 64 * KIB
    raw.socket.transport.resume_reading()
    await soon(pong)
