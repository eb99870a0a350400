"""The command's own process under `--reload`. It runs none of the app's code, so it stays up.

A new server loads the app while the previous one still serves, and takes over only if that works.
"""

import asyncio
import io
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from arcp.cli import exits, signals, text
from arcp.cli.hosting import config
from arcp.cli.hosting.notices import say
from arcp.cli.hosting.reloading import messages
from arcp.cli.hosting.reloading.child import Child
from arcp.cli.hosting.reloading.saves import next_save
from arcp.cli.hosting.reloading.stamps import stamp


def run(file: Path | None, flags: Mapping[str, Any]) -> int:
    _refuse_what_no_save_mends(file, flags)
    with TemporaryDirectory(prefix="arcp-reload-", ignore_cleanup_errors=True) as scratch:
        name = None if file is None else str(file)
        orders = messages.Orders(name, dict(flags), sys.argv, scratch)
        return asyncio.run(_Supervisor(orders).run())


def _refuse_what_no_save_mends(file: Path | None, flags: Mapping[str, Any]) -> None:
    if os.name != "posix":
        raise exits.Failure("--reload does not work on Windows; use it under WSL")
    if file is not None and file.exists() and not file.is_file():
        raise exits.Failure(f"--reload reads {file} at each restart, so it must be a regular file")
    with redirect_stderr(io.StringIO()):  # The server gives the same warnings.
        config.load(Path(os.devnull), flags)


class _Supervisor:
    def __init__(self, orders: messages.Orders) -> None:
        self._orders = orders
        self._newest: Child | None = None
        self._server: Child | None = None  # It is the last one that was given its turn.
        self._chosen_port = 0
        self._store_notice: str | None = None
        self._signals = 0
        self._fatal_signal: int | None = None

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        reloading = asyncio.create_task(self._reload_at_each_save())

        def on_signal(number: int) -> None:
            loop.call_soon_threadsafe(self._relay_signal, reloading)

        # By default these would end the process at once, and leave its temporary files behind.
        for number in (signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) is signal.SIG_DFL:  # Under nohup, it stays ignored.
                loop.add_signal_handler(number, self._end_by, number, reloading)
        with signals.handled(loop, on_signal):
            try:
                with suppress(asyncio.CancelledError):
                    return await reloading
                server = self._running_server()
                status = await server.ended if server else exits.SUCCESS
                return exits.SIGNALLED + self._fatal_signal if self._fatal_signal else status
            finally:
                for child in filter(None, (self._newest, self._server)):
                    await child.retire()

    def _relay_signal(self, reloading: asyncio.Task[int]) -> None:
        self._signals += 1
        reloading.cancel()
        for child in filter(None, {self._newest, self._server}):
            child.tell(messages.Signalled())
            if self._signals == 2:
                child.kill_if_stuck()

    def _end_by(self, number: int, reloading: asyncio.Task[int]) -> None:
        self._fatal_signal = number
        reloading.cancel()
        for child in filter(None, {self._newest, self._server}):
            child.dismiss()

    def _running_server(self) -> Child | None:
        return self._server if self._server and not self._server.ended.done() else None

    async def _reload_at_each_save(self) -> int:
        """It returns only if the first server finds its port, or a lock of the app, taken."""
        while True:
            previous, child = self._newest, Child.start(self._orders)
            self._newest = child
            saving = asyncio.create_task(next_save(child.files))
            try:
                await _first(child.loaded, child.ended, saving)
                if not (child.ended.done() or saving.done()):
                    await self._give_turn(child)
                    await _first(child.ended, saving)
                if not saving.done():
                    if child.failure and child.failure.contended:
                        if previous is None:
                            return child.ended.result()
                        if server := self._running_server():
                            say("arcp: the previous server may hold that; stopping it to try again")
                            await server.retire()
                            continue
                    self._wait_after_failure(child, previous)
                say(f"arcp: {_names(await saving)} changed; reloading")
            finally:
                saving.cancel()
            if child is not self._server:
                await child.retire()

    async def _give_turn(self, child: Child) -> None:
        if self._server is not None:
            await self._server.retire()
            self._chosen_port = self._server.chosen_port or self._chosen_port
        if (notice := child.loaded.result().store_notice) not in (None, self._store_notice):
            say(f"arcp: {notice}")
        self._server, self._store_notice = child, notice
        child.tell(messages.Serve(self._chosen_port))

    def _wait_after_failure(self, child: Child, previous: Child | None) -> None:
        # It may not have got as far as the file that is saved next.
        for path in previous.files if previous else ():
            child.files.setdefault(path, stamp(path))
        if child.failure is None:
            say(f"arcp: the server ended with status {child.ended.result()}")
        if self._running_server():
            say("arcp: still serving the previous version; save to try again")
        else:
            say("arcp: not serving; save to try again")


async def _first(*outcomes: asyncio.Future[Any]) -> None:
    await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)


def _names(paths: Sequence[str]) -> str:
    first = text.one_line(paths[0].removeprefix(os.getcwd() + os.sep))
    return first if len(paths) == 1 else f"{first} and {len(paths) - 1} more"
