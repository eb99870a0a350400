"""A server's end of the socket to its supervisor. The server ends when that socket does."""

import shutil
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from arcp import forks
from arcp.cli import exits
from arcp.cli.hosting import leftovers
from arcp.cli.hosting.reloading import messages
from arcp.cli.hosting.shutdown import Shutdown


class Tether:
    """It listens in a thread, since an import or an agent may hold the main one for ever."""

    def __init__(self, descriptor: int) -> None:
        self._socket = forks.withhold(socket.socket(fileno=descriptor))
        self._socket.set_inheritable(False)
        self._lines = self._socket.makefile("rb")
        if not (first := self._lines.readline()):
            raise SystemExit
        self.orders: messages.Orders = messages.decode(first, messages.Orders)
        self.turn: Future[messages.Serve] = Future()
        self.shutdown: Future[Shutdown] = Future()
        threading.Thread(target=self._listen, name="arcp.reload", daemon=True).start()

    def report(self, report: messages.Report) -> None:
        with suppress(OSError):  # The supervisor is gone, or this is a fork of the server.
            self._socket.sendall(messages.encode(report))

    def _listen(self) -> None:
        with suppress(OSError):
            for line in self._lines:
                self._obey(messages.decode(line, messages.Command))
        # The supervisor was killed, and could not tidy up.
        shutil.rmtree(self.orders.scratch, ignore_errors=True)
        self._stopper().within(0)

    def _obey(self, command: messages.Command) -> None:
        match command:
            case messages.Serve():
                self.turn.set_result(command)
            case messages.Signalled():
                self._stopper().relayed()
            case messages.Retire():
                self._stopper().within(messages.RELOAD_GRACE)

    def _stopper(self) -> Shutdown:
        """A server whose turn has not come has nothing to shut down, and ends here."""
        if not self.turn.done():
            leftovers.abandon(exits.SUCCESS)
        return self.shutdown.result()
