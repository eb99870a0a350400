"""Lines of stdin, from a terminal or a pipe."""

import asyncio
import os
import sys
from contextlib import suppress

from arcp import threads


class Lines:
    """It reads only when it is asked for a line. A cancelled call loses nothing."""

    def __init__(self, descriptor: int | None = None) -> None:
        """`descriptor` stands for stdin, once that has been reserved."""
        self._descriptor = descriptor
        self.on_terminal = sys.stdin is not None and sys.stdin.isatty()
        self._unread = bytearray()
        # A read cannot be withdrawn, so one that is left over serves the next call.
        self._reading: asyncio.Future[tuple[bytes, BaseException | None]] | None = None

    async def next(self) -> str | None:
        """The next line without its end, or `None` at the end of the input."""
        while b"\n" not in self._unread:
            self._reading = self._reading or threads.start(self._read, "arcp")
            data = threads.unpack(*await asyncio.shield(self._reading))
            self._reading = None
            if not data and not self._unread:
                return None
            self._unread += data or b"\n"
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode("utf-8-sig", "replace").removesuffix("\r")

    def discard_typeahead(self) -> None:
        self._unread.clear()
        if self._reading is not None and self._reading.done():
            self._reading = None
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):
                termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)

    def _read(self) -> bytes:
        try:
            if self._descriptor is not None:
                return os.read(self._descriptor, 65536)
            return os.read(sys.stdin.fileno(), 65536) if sys.stdin else b""
        except OSError:  # As under nohup, it is not open for reading.
            return b""
