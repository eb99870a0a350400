"""This project, through its public interface and at its defaults. The option is the store."""

from collections.abc import AsyncIterator
from typing import Any

import workloads

import arcp


async def echo(input: Any) -> Any:
    return input


async def ticker(count: int, ctx: arcp.Context) -> None:
    for number in range(count):
        await ctx.log(f"tick {number}")


async def blob(pieces: int) -> AsyncIterator[bytes]:
    for _ in range(pieces):
        yield workloads.PIECE


def build(store: str, **settings: Any) -> arcp.Runtime:
    runtime = arcp.Runtime(store=store, tokens={"secret": "alice"}, **settings)
    for agent in (echo, ticker, blob):
        runtime.agent(agent)
    return runtime


async def serve(store: str) -> None:
    async with build(store).serve("127.0.0.1", 0) as server:
        await workloads.serve_until_told(server.url)


class Client:
    def __init__(self, session: arcp.Session) -> None:
        self.session = session

    async def echo(self, value: Any) -> Any:
        return await self.session.invoke("echo", value)

    async def ticks(self, count: int) -> list[str]:
        job = await self.session.submit("ticker", count)
        return [event.message async for event in job.events() if isinstance(event, arcp.events.Log)]

    async def blob(self, pieces: int) -> list[bytes]:
        job = await self.session.submit("blob", pieces)
        return [piece async for piece in job.stream()]

    async def close(self) -> None:
        await self.session.close()


async def connect(store: str, url: str) -> Client:
    return Client(await arcp.connect(url, token="secret"))


if __name__ == "__main__":
    workloads.main(serve, connect)
