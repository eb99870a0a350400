"""PostgreSQL, some nodes and nginx on loopback, until Ctrl-C. The database is then deleted."""

import argparse
import asyncio
import os
import secrets
import sys
from contextlib import AsyncExitStack

from tests.cluster.processes import NodeProcess, run_script, running
from tests.support.nginx import Nginx
from tests.support.postgres import Postgres


async def main(options):
    token = secrets.token_urlsafe(16)
    async with AsyncExitStack() as stack:
        try:
            database = stack.enter_context(Postgres(synced=True))
            flags = (f"--token=local={token}", "--grace=5", *options.flags)
            nodes = [
                NodeProcess(options.app, database.url, *flags, cwd=os.getcwd())
                for _ in range(options.nodes)
            ]
            nginx = stack.enter_context(Nginx([node.url for node in nodes], port=options.port))
        except RuntimeError as error:
            print(error, file=sys.stderr)
            return 2
        try:
            await stack.enter_async_context(running(*nodes))
        except ExceptionGroup:  # each has said why
            return 2
        print(f"store  {database.url}")
        for node in nodes:
            print(f"node   {node.url}  pid {node.process.pid}")
        print("\nReady; Ctrl-C stops it. In another terminal:\n")
        print(f"export ARCP_URL={nginx.url} ARCP_TOKEN={token}", flush=True)
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await asyncio.gather(*(node.terminate() for node in nodes))
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="scripts/cluster", description=__doc__, epilog="Other flags go to each `arcp serve`."
    )
    parser.add_argument("app", nargs="?", default="arcp.testing:runtime", help="as for arcp serve")
    parser.add_argument("--nodes", type=int, choices=range(1, 17), metavar="N", default=3)
    parser.add_argument("--port", type=int, default=7777, help="of nginx; 0 takes a free one")
    options, options.flags = parser.parse_known_args()
    run_script(lambda: main(options), "initdb", "nginx")
