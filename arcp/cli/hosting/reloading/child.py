"""A server process, as its supervisor sees it."""

import asyncio
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Self

from arcp.cli import exits
from arcp.cli.hosting.reloading import messages
from arcp.cli.hosting.reloading.stamps import Stamp
from arcp.cli.hosting.shutdown import LAST_MOMENT

# It finds modules where the command does, whichever way the command was started.
_PROGRAM = f"""\
import sys
sys.path[:] = sys.argv[2:]
try:
    from arcp.cli.hosting.reloading.server import main
    main(int(sys.argv[1]))
except KeyboardInterrupt:
    sys.exit({exits.INTERRUPTED})
"""
_LEEWAY = 2.0  # A server that is this late for its own deadline is stuck.


class Child:
    """It shares the command's terminal and process group, so `breakpoint()` and Ctrl-Z work."""

    def __init__(self, process: subprocess.Popen[bytes], channel: socket.socket) -> None:
        self.files: dict[str, Stamp] = {}
        self.chosen_port = 0
        self.failure: messages.Failed | None = None
        self.loaded: asyncio.Future[messages.Loaded] = asyncio.Future()
        self._process, self._channel = process, channel
        self.ended = asyncio.create_task(self._follow())  # It gives the exit status.

    @classmethod
    def start(cls, orders: messages.Orders) -> Self:
        ours, theirs = socket.socketpair()
        options = ["-O"] * sys.flags.optimize + ["-Xdev"] * sys.flags.dev_mode
        options += [f"-W{option}" for option in sys.warnoptions]
        with theirs:
            command = [sys.executable, *options, "-c", _PROGRAM, str(theirs.fileno()), *sys.path]
            child = cls(subprocess.Popen(command, pass_fds=[theirs.fileno()]), ours)
        child.tell(orders)
        return child

    def tell(self, message: messages.Orders | messages.Command) -> None:
        with suppress(OSError):  # It has ended.
            self._channel.sendall(messages.encode(message))

    def dismiss(self) -> None:
        self.tell(messages.Retire())
        self.kill_if_stuck(after=messages.RELOAD_GRACE)

    async def retire(self) -> None:
        self.dismiss()
        await asyncio.wait([self.ended])

    def kill_if_stuck(self, after: float = 0) -> None:
        """Code that never gives up the GIL keeps a server from ending itself."""
        asyncio.get_running_loop().call_later(after + LAST_MOMENT + _LEEWAY, self._process.kill)

    async def _follow(self) -> int:
        reader, writer = await asyncio.open_connection(sock=self._channel)
        reading = asyncio.create_task(self._read(reader))
        try:
            status = await asyncio.to_thread(self._process.wait)
            await asyncio.wait([reading], timeout=_LEEWAY)
        finally:
            writer.close()
        return status if status >= 0 else exits.SIGNALLED - status

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                match report := messages.decode(await reader.readuntil(), messages.Report):
                    case messages.Uses(path, stamp):
                        self.files[path] = stamp
                    case messages.Loaded():
                        self.loaded.set_result(report)
                    case messages.ChosePort(port):
                        self.chosen_port = port
                    case messages.Failed():
                        self.failure = report
