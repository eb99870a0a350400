"""Nodes as real processes, for the tests, the scripts and the benchmarks."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

from arcp.testing import Proxy
from tests.support.daemon import find, free_port
from tests.support.serving import serve_process
from tests.support.waiting import soon


class NodeProcess:
    """`arcp serve`, which comes back on the same port after each `start`."""

    def __init__(self, app, store, *flags, env=None, **options):
        self.port = free_port()
        self.url = f"ws://127.0.0.1:{self.port}/arcp"
        self._arguments = (app, "--store", store, *map(str, flags))
        self._options = {"env": os.environ | (env or {}), "start_new_session": True} | options
        self._running = AsyncExitStack()

    async def start(self):
        serving = serve_process(*self._arguments, port=self.port, **self._options)
        self.process = await self._running.enter_async_context(serving)

    async def kill(self):
        await self._running.aclose()

    async def terminate(self):
        """Returns its exit status."""
        with suppress(ProcessLookupError):
            self.process.terminate()
        status = await soon(self.process.wait(), 60)
        await self.kill()
        return status

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)


@asynccontextmanager
async def running(*nodes):
    """Start them all at once, and kill them at the exit."""
    try:
        async with asyncio.TaskGroup() as starts:
            for node in nodes:
                starts.create_task(node.start())
        yield nodes
    finally:
        await asyncio.gather(*(node.kill() for node in nodes))


class DatabaseLink(Proxy):
    """A `Proxy` for a store's URL, which has a user in it."""

    @property
    def store(self):
        return self.target.replace(
            f":{urlsplit(self.target).port}/", f":{urlsplit(self.url).port}/"
        )


def run_script(main, *programs):
    """Exit with the status of `main()`, which a signal cancels so that it stops what it started."""
    if missing := [program for program in programs if find(program) is None]:
        print(
            f"{' and '.join(missing)} not found; on Debian, apt-get install postgresql nginx",
            file=sys.stderr,
        )
        sys.exit(2)

    async def guarded():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
        try:
            return await main()
        except asyncio.CancelledError:
            return 130

    sys.exit(asyncio.run(guarded()))
