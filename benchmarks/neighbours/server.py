"""The runtime of one load: `server.py LOAD STORE`. It prints its URL, and stops with its stdin."""

import asyncio
import logging
import resource
import sys
from typing import Any

import arcp
from benchmarks.neighbours.load import NEIGHBOUR, TOKEN, every_load


async def echo(input: Any) -> Any:
    return input


async def serve(name: str, store: str) -> None:
    load = every_load()[name]
    if load.open_files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (load.open_files, load.open_files))
    tokens = {TOKEN: TOKEN, NEIGHBOUR: NEIGHBOUR}
    runtime = arcp.Runtime(**{"store": store, "tokens": tokens} | load.options)
    runtime.agent(echo)
    if load.agents:
        load.agents(runtime)
    async with runtime.serve(port=0, doors=["http", "mcp", "a2a"]) as server:
        print(server.url, flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(serve(*sys.argv[1:]))
