"""Floods, large values and stalled callers at the doors. The neighbour also calls over HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import arcp
from benchmarks.neighbours.load import MIB, Scene
from benchmarks.neighbours.load import load as any_load
from benchmarks.neighbours.loads import readers
from benchmarks.neighbours.web import Web, request

FLOOD_SECONDS = 8
HEAD_READ = 4096  # An open request counts as this many bytes, whatever it has sent.


async def length(input: list[int]) -> int:
    return len(input)


async def filing(size: int, ctx: arcp.Context) -> arcp.ArtifactRef:
    return await ctx.put_artifact(bytes(size))


def agents(runtime: arcp.Runtime) -> None:
    for agent in (readers.chatty, readers.loud, length, filing):
        runtime.agent(agent)


load = partial(any_load, agents=agents, over_http=True)


async def each(
    scene: Scene, count: int, act: Callable[[Web], Awaitable[Any]], **how: Any
) -> list[Any]:
    """That many connections, each of which acts as soon as it is open."""
    opened: list[Web] = []
    opening = asyncio.Semaphore(200)

    async def one() -> Any:
        async with opening:
            opened.append(web := await Web.open(scene.url, **how))
        return await act(web)

    try:
        return await asyncio.gather(*(one() for _ in range(count)))
    finally:
        for web in opened:
            web.close()


async def flood(
    scene: Scene, data: bytes, status: int, sign: bytes = b"", count: int = 1000
) -> None:
    loop = asyncio.get_running_loop()
    began = loop.time()

    async def repeat(web: Web) -> int:
        done = 0
        with suppress(OSError, EOFError):  # A stranger's connection may have to make way.
            while loop.time() < began + FLOOD_SECONDS:
                got, body = await web.call(data)
                assert got == status and sign in body, body[:500]
                done += 1
        return done

    done = sum(await each(scene, count, repeat))
    assert done >= count
    scene.accepted += done * len(data) + count * HEAD_READ
    scene.notes.append(f"{done / (loop.time() - began):.0f} requests a second")


async def stall(scene: Scene, count: int, data: bytes, then: Callable[[], Awaitable[Any]]) -> None:
    """They send `data` and read nothing. `then` is the same principal's work, which must end."""
    sent, over = 0, asyncio.Event()
    scene.accepted += count * HEAD_READ

    async def hold(web: Web) -> None:
        nonlocal sent
        web.writer.transport.pause_reading()
        web.writer.write(data)
        sent += 1
        await over.wait()

    holding = asyncio.create_task(each(scene, count, hold, narrow=True))
    await readers.until(lambda: sent == count or holding.done())
    await asyncio.sleep(FLOOD_SECONDS)
    over.set()
    await holding
    await then()


async def echo(scene: Scene) -> None:
    async with scene.connect() as session:
        assert await session.invoke("echo", "x" * 100_000)


@load(stores=readers.EVERY_STORE)
async def http_submits(scene: Scene) -> None:
    """1,000 connections submit jobs as fast as they can."""
    await flood(scene, request("api/jobs", {"agent": "echo", "input": 1}), 202)


@load()
async def http_strangers(scene: Scene) -> None:
    """1,000 connections send requests with a wrong token."""
    await flood(scene, request("api/jobs", token="wrong"), 401)


@load()
async def http_documents(scene: Scene) -> None:
    """1,000 connections read the OpenAPI document."""
    await flood(scene, request("api/openapi.json"), 200)


async def large_inputs(scene: Scene, make: Callable[[list[int]], bytes], status: int) -> None:
    data = make([1] * 8_000_000)
    scene.accepted, scene.decoded = 4 * len(data), 4 * 64 * MIB
    for got, body in await each(scene, 4, lambda web: web.call(data)):
        assert got == status and (status == 202 or b"8000000" in body), body[:500]


@load()
async def http_large_inputs(scene: Scene) -> None:
    """Four inputs of 8 million numbers each."""
    await large_inputs(scene, lambda it: request("api/jobs", {"agent": "length", "input": it}), 202)


@load(stores=readers.EVERY_STORE)
async def http_uploads(scene: Scene) -> None:
    """100 connections upload files of 1 MiB as fast as they can."""
    data = request("api/artifacts", bytes(MIB), f"Content-Length: {MIB}")
    await flood(scene, data, 201, count=100)


@load()
async def http_stalled_bodies(scene: Scene) -> None:
    """2,000 submits stop after 512 KiB of 30 MiB."""
    head = request("api/jobs", b"", f"Content-Length: {30 * MIB}")
    await stall(scene, 2000, head + b" " * (MIB // 2), partial(echo, scene))


@load()
async def http_stalled_uploads(scene: Scene) -> None:
    """2,000 uploads stop after 200 KiB."""
    head = request("api/artifacts", b"", "Transfer-Encoding: chunked")
    await stall(scene, 2000, head + b"100000\r\n" + bytes(200 * 1024), partial(echo, scene))


@load()
async def http_tiny_chunks(scene: Scene) -> None:
    """500 uploads come in chunks of one byte."""
    head = request("api/artifacts", b"", "Transfer-Encoding: chunked")
    await stall(scene, 500, head + b"1\r\nx\r\n" * 50_000, partial(echo, scene))


async def many_streams(scene: Scene, make: Callable[[str], bytes], count: int, end: bytes) -> None:
    async with scene.connect() as session:
        job, begun = await session.submit("chatty", [100, 10]), 0

        async def follow(web: Web) -> bytes:
            nonlocal begun
            web.writer.write(make(job.id))
            assert (await web.head())[0] == 200
            if (begun := begun + 1) == count:
                await job.send("go")
            return (await web.chunks())[-1000:]

        assert all(end in last for last in await each(scene, count, follow))
        scene.accepted = count * HEAD_READ


@load(stores=readers.EVERY_STORE)
async def http_many_streams(scene: Scene) -> None:
    """5,000 streams follow the 100 events of one job."""
    await many_streams(scene, lambda id: request(f"api/jobs/{id}/events"), 5000, b"event: end")


@load()
async def http_stalled_streams(scene: Scene) -> None:
    """2,000 streams read none of 30 events of 1 MB."""
    async with scene.connect() as session:
        await (job := await session.submit("loud", [30, readers.LARGEST_EVENT]))
    scene.begin()
    scene.accepted = 30 * readers.LARGEST_EVENT
    await stall(scene, 2000, request(f"api/jobs/{job.id}/events"), partial(echo, scene))


@load()
async def http_stalled_downloads(scene: Scene) -> None:
    """2,000 downloads read none of a file of 30 MiB."""
    async with scene.connect() as session:
        ref = await session.invoke("filing", 30 * MIB)
    scene.begin()
    scene.accepted = 30 * MIB
    path = f"api/artifacts/{ref['uri'].rpartition('/')[2]}"
    await stall(scene, 2000, request(path), partial(echo, scene))


def a2a(agent: str, method: str, params: dict[str, Any]) -> bytes:
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return request(f"a2a/{agent}", body, "A2A-Version: 1.0")


def a2a_message(data: Any) -> dict[str, Any]:
    return {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": data}]}}


@load()
async def a2a_sends(scene: Scene) -> None:
    """1,000 connections repeat one message as fast as they can."""
    await flood(scene, a2a("length", "SendMessage", a2a_message([1])), 200, b"COMPLETED")


@load()
async def a2a_listings(scene: Scene) -> None:
    """20 connections list 100 tasks, with their artifacts and histories."""
    async with scene.connect() as session:
        await asyncio.gather(*(session.invoke("echo", [1] * 1000) for _ in range(100)))
    params = {"pageSize": 100, "includeArtifacts": True}
    await flood(scene, a2a("echo", "ListTasks", params), 200, b"COMPLETED", count=20)


@load()
async def a2a_large_inputs(scene: Scene) -> None:
    """Four data parts of 8 million numbers each."""
    await large_inputs(scene, lambda it: a2a("length", "SendMessage", a2a_message(it)), 200)


@load()
async def a2a_many_streams(scene: Scene) -> None:
    """2,000 subscriptions follow one task."""
    await many_streams(
        scene, lambda id: a2a("chatty", "SubscribeToTask", {"id": id}), 2000, b"COMPLETED"
    )


def mcp(method: str, params: dict[str, Any]) -> bytes:
    version, name = "2026-07-28", params.get("name")
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
        "progressToken": 1,
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}
    fields = [f"MCP-Protocol-Version: {version}", f"Mcp-Method: {method}"]
    fields += ["Accept: application/json, text/event-stream", *[f"Mcp-Name: {name}"] * bool(name)]
    return request("mcp", body, *fields)


def mcp_call(agent: str, input: Any) -> bytes:
    return mcp("tools/call", {"name": agent, "arguments": {"input": input}})


@load()
async def mcp_calls(scene: Scene) -> None:
    """1,000 connections call a tool as fast as they can."""
    await flood(scene, mcp_call("length", [1]), 200, b'"structuredContent":{"result":1}')


@load()
async def mcp_listings(scene: Scene) -> None:
    """1,000 connections list the tools."""
    await flood(scene, mcp("tools/list", {}), 200, b"inputSchema")


@load()
async def mcp_large_inputs(scene: Scene) -> None:
    """Four calls with 8 million numbers each."""
    await large_inputs(scene, partial(mcp_call, "length"), 200)


@load()
async def mcp_large_results(scene: Scene) -> None:
    """20 connections call a tool that returns 2 MB."""
    await flood(scene, mcp_call("echo", ["é" * 50] * 20_000), 200, b'"result"', count=20)


@load()
async def mcp_sessions(scene: Scene) -> None:
    """200 connections open sessions, up to the limit and past it."""
    client = {"name": "load", "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    data = request("mcp", body, "Accept: application/json, text/event-stream")

    async def open_ten(web: Web) -> list[int]:
        return [(await web.call(data))[0] for _ in range(10)]

    statuses = [status for some in await each(scene, 200, open_ten) for status in some]
    assert (statuses.count(200), statuses.count(429)) == (1000, 1000)
    scene.accepted = 1000 * HEAD_READ
