"""The official Python SDK, run by its own venv. The option: default, uncompressed, or a store."""

from typing import Any

import workloads

from arcp import ClientInfo, RuntimeInfo, WebSocketTransport, serve_websocket
from arcp.client import ARCPClient
from arcp.runtime import ARCPRuntime, SqliteEventLog, StaticBearerVerifier


async def echo(input: Any, ctx: Any) -> Any:
    return input


async def ticker(count: int, ctx: Any) -> None:
    for number in range(count):
        await ctx.log("info", f"tick {number}")


async def blob(pieces: int, ctx: Any) -> None:
    async with ctx.stream_result() as stream:
        for _ in range(pieces):
            await stream.write(workloads.PIECE)


def _socket_options(option: str) -> dict[str, Any]:
    return {"compression": None} if option == "uncompressed" else {}


async def serve(option: str) -> None:
    path = option.removeprefix("sqlite:///")
    runtime = ARCPRuntime(
        runtime=RuntimeInfo(name="official", version="1"),
        bearer=StaticBearerVerifier({"secret": "alice"}),
        event_log=SqliteEventLog(path) if path != option else None,
    )
    for agent in (echo, ticker, blob):
        runtime.register_agent(agent.__name__, agent)
    options = _socket_options(option)
    server = await serve_websocket(runtime.accept, host="127.0.0.1", port=0, **options)
    await workloads.serve_until_told(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}/arcp")


class Client:
    def __init__(self, client: Any) -> None:
        self.client = client

    async def echo(self, value: Any) -> Any:
        handle = await self.client.submit(agent="echo", input=value)
        return (await handle.done).result

    async def ticks(self, count: int) -> list[str]:
        handle = await self.client.submit(agent="ticker", input=count)
        return [event["body"]["message"] async for event in handle.events()]

    async def blob(self, pieces: int) -> list[bytes]:
        handle = await self.client.submit(agent="blob", input=pieces)
        return [await handle.collect_chunks()]

    async def close(self) -> None:
        await self.client.close()


async def connect(option: str, url: str) -> Client:
    client = ARCPClient(client=ClientInfo(name="official", version="1"), token="secret")
    await client.connect(await WebSocketTransport.connect(url, **_socket_options(option)))
    return Client(client)


if __name__ == "__main__":
    workloads.main(serve, connect)
