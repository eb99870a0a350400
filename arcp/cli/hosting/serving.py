"""A runtime's life as a process: start, announce, drain at a signal, stop."""

import asyncio
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from arcp import loops, threads
from arcp.cli import exits, signals
from arcp.cli.hosting import leftovers
from arcp.cli.hosting.notices import say
from arcp.cli.hosting.own_loop import own_loop
from arcp.cli.hosting.shutdown import Shutdown
from arcp.runtime.app import Runtime
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors import choice
from arcp.runtime.doors.choice import DoorName

# A door is open while the runtime is served. It may give a task, whose end is the end of serving.
Door = AbstractAsyncContextManager[asyncio.Task[None] | None]


@asynccontextmanager
async def on_socket(
    runtime: Runtime,
    host: str,
    port: int,
    tls: ssl.SSLContext | None,
    doors: Sequence[DoorName],
    on_port: Callable[[int], object],
) -> AsyncIterator[None]:
    async with runtime.serve(host, port, tls, doors=doors) as server:
        on_port(server.port)
        print(f"Listening on {server.url}", flush=True)
        if sys.stderr.isatty():
            console = server.url.replace("ws", "http", 1).removesuffix("arcp")
            store = runtime._host.settings.store or ""
            say(f"  console  {console}")
            for door in dict.fromkeys(doors):
                say(f"  {door:<9}{console}{choice.PATHS[door][1:]}")
            say(f"  store    {'PostgreSQL' if store.startswith('postgres') else store}")
        yield


@asynccontextmanager
async def as_worker(runtime: Runtime) -> AsyncIterator[None]:
    async with runtime._host.entered():
        print("Working, with no listener", flush=True)
        yield


@asynccontextmanager
async def on_stdio(runtime: Runtime) -> AsyncIterator[asyncio.Task[None]]:
    session = ProtectedTask(runtime.serve_stdio())
    try:
        yield session
    finally:
        session.cancel()
        with suppress(asyncio.CancelledError):
            await session


def run(
    runtime: Runtime,
    door: Door,
    grace: float,
    uvloop: bool | None,
    on_start: Callable[[Shutdown], object],
) -> int:
    _allow_many_sockets()
    patience = runtime._host.settings.limits.cancel_grace
    try:
        with own_loop(_loop_factory(uvloop), patience) as loop:
            shutdown = Shutdown(loop)
            with signals.handled(loop, shutdown.signalled):
                on_start(shutdown)
                loops.run_until(ProtectedTask(_serve(runtime, door, grace, shutdown), loop=loop))
    except Exception as error:  # A supervisor restarts only a process that has ended.
        leftovers.exit_within(patience, exits.failure_of(error).status)
        raise
    status = exits.INTERRUPTED if shutdown.signals > 1 else exits.SUCCESS
    leftovers.exit_within(max(grace - shutdown.age, patience), status)
    return status


async def _serve(runtime: Runtime, door: Door, grace: float, shutdown: Shutdown) -> None:
    async with door as session:
        ended = [session] if session else []
        await asyncio.wait([shutdown.asked, *ended], return_when=asyncio.FIRST_COMPLETED)
        if not shutdown.asked.done():
            return
        draining = asyncio.create_task(runtime.drain(grace))
        await asyncio.sleep(0)  # The drain must have begun before the line below announces it.
        if shutdown.signals and (running := runtime._host.jobs_here):
            say(
                f"arcp: waiting up to {grace:g} s for running jobs ({running}); "
                "a second signal stops at once"
            )
        await asyncio.wait([draining, shutdown.forced], return_when=asyncio.FIRST_COMPLETED)
        draining.cancel()
        with suppress(asyncio.CancelledError):
            await draining


def _loop_factory(wanted: bool | None) -> Callable[[], asyncio.AbstractEventLoop]:
    if wanted is False:
        return _standard_loop
    try:
        import uvloop
    except ImportError:
        if wanted:
            raise exits.Failure("uvloop is missing: install arcp with its `uvloop` extra") from None
        return _standard_loop
    return uvloop.new_event_loop


def _standard_loop() -> asyncio.AbstractEventLoop:
    """It looks up names outside the default executor, as uvloop does.

    Agents may fill that, and the node would then fail to reach its database.
    """

    async def getaddrinfo(host: Any, port: Any, **hints: int) -> Any:
        return await threads.run(socket.getaddrinfo, host, port, **hints)

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)  # Python 3.11 attaches its child watcher here.
    loop.getaddrinfo = getaddrinfo  # type: ignore[method-assign]
    return loop


def _allow_many_sockets() -> None:
    """The usual soft limit of 1,024 files is far below the limit on sessions."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        if 0 < soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
