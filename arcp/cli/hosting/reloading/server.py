"""One server under `--reload`: it loads the app, waits for its turn, and then serves."""

import asyncio
import errno
import sys
from pathlib import Path

from arcp.cli import exits
from arcp.cli.hosting import apps, config, launch, leftovers
from arcp.cli.hosting.reloading import messages
from arcp.cli.hosting.reloading.sources import Sources
from arcp.cli.hosting.reloading.tether import Tether
from arcp.runtime.app import Runtime

_IN_MEMORY = ("memory", "sqlite:///:memory:")
_CONTENTION = (errno.EADDRINUSE, errno.EWOULDBLOCK)


def main(descriptor: int) -> None:
    tether = Tether(descriptor)
    sys.argv[:] = tether.orders.argv
    exits.command_line.set(sys.argv[1:])
    status = exits.guarded(_live)(tether)
    if not tether.turn.done():  # A thread of the half-loaded app would hold the process.
        leftovers.exit_within(0, status)
    sys.exit(status)


def _live(tether: Tether) -> int:
    sources = Sources(lambda path, stamp: tether.report(messages.Uses(path, stamp)))
    try:
        return _serve(_load(tether.orders, sources), tether)
    except Exception as error:
        sources.app_failed()
        tether.report(messages.Failed(_is_contention(error)))
        raise


def _load(orders: messages.Orders, sources: Sources) -> launch.Launch:
    file = None if orders.file is None else Path(orders.file)
    sources.add((file or config.FILE).expanduser())
    settings = config.load(file, orders.flags)
    if "app" in settings and (app_file := apps.file_of(*settings["app"])):
        sources.add(app_file)
    sources.follow_imports()
    prepared = launch.prepare(settings)
    sources.app_loaded()
    return prepared


def _outlast_reloads(runtime: Runtime, scratch: str) -> str | None:
    """Put a file in place of a store in memory, and return what the user should know of that."""
    own = runtime._host.settings
    if own.store not in _IN_MEMORY:
        return None
    if own.credentials is not None:
        # In a database a waiting job's key stays live, and nothing would be left to revoke it.
        return (
            "this app issues credentials, so its store stays in memory and jobs end at each "
            "reload; to keep them, use a SQLite store and set ARCP_SECRET_KEY"
        )
    file = Path(scratch, "jobs.db")
    runtime._configure(store=f"sqlite:///{file}", ttl=own.default_ttl(durable=False))
    return "to outlast reloads, jobs are in a temporary file, which is removed at exit"


def _serve(prepared: launch.Launch, tether: Tether) -> int:
    store_notice = _outlast_reloads(prepared.runtime, tether.orders.scratch)
    takes_any_port = prepared.port == 0

    async def earn_turn() -> None:
        await prepared.check_schedules()  # A policy may open what only this loop can use.
        tether.report(messages.Loaded(store_notice))
        turn = await asyncio.wrap_future(tether.turn)
        if takes_any_port:
            prepared.port = turn.chosen_port

    def on_port(port: int) -> None:
        if takes_any_port:
            tether.report(messages.ChosePort(port))

    return prepared.run(tether.shutdown.set_result, on_port, earn_turn)


def _is_contention(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and error.errno in _CONTENTION:
        return True
    return error is not None and _is_contention(error.__context__)
