"""The `arcp` command."""

import argparse
import asyncio
import importlib
import signal
import sys

from arcp.runtime.app import Runtime


def main() -> None:
    parser = argparse.ArgumentParser(prog="arcp")
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("app")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=7777)
    parser.add_argument("--store", default="sqlite:///.arcp/jobs.db")
    parser.add_argument("--token", action="append", default=[])
    parser.add_argument("--stdio", action="store_true")
    arguments = parser.parse_args()
    sys.path.insert(0, "")
    module, _, attribute = arguments.app.partition(":")
    runtime: Runtime = getattr(importlib.import_module(module), attribute)
    runtime._configure(store=arguments.store)
    if arguments.token:
        pairs = (entry.split("=", 1) for entry in arguments.token)
        runtime._configure(tokens={token: name for name, token in pairs})
    if arguments.stdio:
        asyncio.run(runtime.serve_stdio())
    else:
        asyncio.run(_serve(runtime, arguments.host, arguments.port))


async def _serve(runtime: Runtime, host: str, port: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with runtime.serve(host, port) as server:
        print(server.url, flush=True)
        await stop.wait()
        await runtime.drain()
