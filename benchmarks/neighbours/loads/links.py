"""What a link can cost: a stranger's, and one of a principal with many."""

import asyncio
import json
import socket
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import arcp
from arcp.values import artifact_id
from arcp.wire import features
from benchmarks.neighbours.load import MIB, TOKEN, Scene, load

_SECONDS = 5
_TEXT, _PING = 0x81, 0x89
_UPGRADE = (
    b"GET /arcp HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)

Wire = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def header(size: int, first: int = _TEXT) -> bytes:
    """Its masking key is zero, so the payload follows as it is."""
    if size < 126:
        return struct.pack("!BB4x", first, 0x80 | size)
    return struct.pack("!BBQ4x", first, 0xFF, size)


def frame(payload: bytes, first: int = _TEXT) -> bytes:
    return header(len(payload), first) + payload


def request(type: str, **payload: object) -> bytes:
    return frame(json.dumps({"type": type, "id": "m", "payload": payload}).encode())


def hello(token: str) -> bytes:
    auth = {"scheme": "bearer", "token": token}
    return request("session.hello", auth=auth, capabilities={"features": features.ALL})


def keys(count: int) -> bytes:
    return frame(json.dumps({"type": 7} | dict.fromkeys(map(str, range(count)), 0)).encode())


@asynccontextmanager
async def wire(scene: Scene, opening: bytes = _UPGRADE) -> AsyncIterator[Wire]:
    with socket.socket() as bare:
        bare.setblocking(False)
        bare.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        address = "127.0.0.1", urlsplit(scene.url).port
        await asyncio.get_running_loop().sock_connect(bare, address)
        reader, writer = await asyncio.open_connection(sock=bare.dup())
    try:
        writer.write(opening)
        yield reader, writer
    finally:
        writer.transport.abort()


@asynccontextmanager
async def session(scene: Scene) -> AsyncIterator[Wire]:
    async with wire(scene, _UPGRADE + hello(TOKEN)) as (reader, writer):
        await reader.readuntil(b"session.welcome")
        yield reader, writer


async def pour(writer: asyncio.StreamWriter, data: bytes, times: int) -> None:
    for _ in range(times):
        writer.write(data)
        await writer.drain()
        await asyncio.sleep(0)


async def crowd(scene: Scene, count: int, act: Callable[[], Awaitable[object]]) -> None:
    """Have `count` callers `act` again and again, and then see that a real one gets in."""

    async def repeat() -> None:
        while True:
            with suppress(OSError, asyncio.IncompleteReadError):
                await act()

    tasks = [asyncio.create_task(repeat()) for _ in range(count)]
    try:
        done, _ = await asyncio.wait(tasks, timeout=_SECONDS, return_when="FIRST_COMPLETED")
        assert not done, done.pop().exception()
        began = time.monotonic()
        async with scene.connect() as caller:
            scene.notes.append(f"a newcomer was welcomed in {time.monotonic() - began:.1f} s")
            assert await caller.invoke("echo", 1) == 1
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def strangers(scene: Scene, count: int, opening: bytes, until: bytes = b"\x88") -> None:
    """Each sends `opening`, and comes again when it has read `until`, by default a close frame."""

    async def act() -> None:
        async with wire(scene, opening) as (reader, _):
            await reader.readuntil(until)

    await crowd(scene, count, act)


@load()
async def strangers_huge_frames(scene: Scene) -> None:
    """With no token, bad frames of 300,000 keys."""
    await strangers(scene, 4, _UPGRADE + keys(300_000), until=b"hello_size")


@load()
async def strangers_bad_hellos(scene: Scene) -> None:
    """With no token, 200 links send bad frames of 10,000 keys, which are small enough to read."""
    await strangers(scene, 200, _UPGRADE + keys(10_000))


@load()
async def strangers_empty_frames(scene: Scene) -> None:
    """With no token, 16 links send 100,000 empty frames each."""
    await strangers(scene, 16, _UPGRADE + frame(b"") * 100_000)


@load()
async def strangers_partial_frames(scene: Scene) -> None:
    """With no token, 16 links each send 60 MiB of one frame."""

    async def act() -> None:
        async with wire(scene, _UPGRADE + header(61 * MIB)) as (reader, writer):
            await pour(writer, b"x" * MIB, 60)
            assert b"hello_size" in await reader.read()

    await crowd(scene, 16, act)


@load()
async def strangers_partial_hellos(scene: Scene) -> None:
    """With no token, 1,500 links each send most of a frame of 120 KB."""
    await strangers(scene, 1500, _UPGRADE + header(120_000) + b"x" * 119_000)


@load()
async def strangers_partial_heads(scene: Scene) -> None:
    """1,500 connections each send 60 KB of an HTTP head."""
    await strangers(scene, 1500, b"GET / HTTP/1.1\r\n" + (b"X: " + b"x" * 6000 + b"\r\n") * 10)


@load()
async def strangers_silence(scene: Scene) -> None:
    """2,000 connections say nothing."""
    await strangers(scene, 2000, b"")


@load(open_files=256)
async def strangers_take_descriptors(scene: Scene) -> None:
    """600 connections say nothing, to a runtime that may open 256 files."""
    await strangers(scene, 600, b"")


def _blocking_auth(token: str) -> arcp.Principal | None:
    until = time.thread_time() + 0.03
    while time.thread_time() < until:
        pass
    raise KeyError(token)


@load(auth=_blocking_auth)
async def strangers_slow_auth(scene: Scene) -> None:
    """100 links bring wrong tokens to an `auth` that computes for 30 ms, and then raises."""
    await strangers(scene, 100, _UPGRADE + hello("wrong"))
    assert (scene.directory / "errors.log").read_text().count("auth callable failed") <= 10


@load()
async def metrics_flood(scene: Scene) -> None:
    """500 connections ask for the metrics."""
    await strangers(scene, 500, b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n", b"arcp_slots")


async def sessions(scene: Scene, count: int, data: bytes, times: int, *, read: bool) -> None:
    """Each sends `data` so many `times`. The sessions stay until the time is up."""

    async def drain(reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while read and await reader.read(MIB):
                pass

    async def act() -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            async with session(scene) as (reader, writer):
                await asyncio.gather(pour(writer, data, times), drain(reader))
                await asyncio.sleep(2 * _SECONDS)

    tasks = [asyncio.create_task(act()) for _ in range(count)]
    await asyncio.wait(tasks, timeout=2 * _SECONDS)
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        assert not isinstance(outcome, Exception), outcome


@load()
async def small_frames(scene: Scene) -> None:
    """200 sessions send empty frames as fast as they can."""
    await sessions(scene, 200, frame(b"") * 10_000, 100, read=True)


@load()
async def small_queries(scene: Scene) -> None:
    """500 sessions each ask 1,000 times for a page of 100 jobs."""
    async with scene.connect() as caller:
        await asyncio.gather(*(caller.invoke("echo", n) for n in range(100)))
    await sessions(scene, 500, request("session.list_jobs", limit=100) * 1000, 1, read=True)


@load()
async def partial_frames(scene: Scene) -> None:
    """16 sessions each send 55 MiB of one frame."""
    await sessions(scene, 16, header(56 * MIB) + b"x" * (55 * MIB), 1, read=False)


@load()
async def many_partial_frames(scene: Scene) -> None:
    """1,000 sessions each send most of a frame of 500 KB."""
    await sessions(scene, 1000, header(500_000) + b"x" * 499_000, 1, read=False)


@load()
async def unread_pongs(scene: Scene) -> None:
    """A session sends WebSocket pings as fast as it can, and never reads."""
    await sessions(scene, 1, frame(b"p" * 125, _PING) * 8000, 1000, read=False)


@load()
async def unread_replies(scene: Scene) -> None:
    """200 sessions each ask for an artifact of 1 MiB 100 times, and never read."""
    async with scene.connect() as caller:
        artifact = await caller.put_artifact(b"x" * MIB)
    scene.accepted = MIB
    fetch = request(features.VENDOR + "artifact.fetch", artifact_id=artifact_id(artifact))
    async with session(scene) as (reader, writer):
        writer.write(fetch)
        await asyncio.wait_for(reader.readuntil(b"artifact.data"), 20)
    await sessions(scene, 200, fetch * 100, 1, read=False)
