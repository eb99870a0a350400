"""Real pipes to a program, on any POSIX event loop.

uvloop would give it sockets, which it could not open as /dev/stdout. uvloop's transports for our
own pipes close their descriptors twice.
"""

import asyncio
import os
from contextlib import suppress

from arcp import forks

_PIECE = 256 * 1024


class _Pipe:
    """It reports to `protocol` as the program's descriptor `fd`."""

    def __init__(self, protocol: asyncio.SubprocessProtocol, fd: int, mode: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._fd = fd
        near, far = os.pipe()[:: 1 if mode == "rb" else -1]
        os.set_blocking(near, False)
        # A program would never see the end of an input that a fork of the runtime kept open.
        self._near = forks.withhold(os.fdopen(near, mode, 0))
        self.far = os.fdopen(far, "wb" if mode == "rb" else "rb", 0)

    def abort(self) -> None:
        if not self._near.closed:
            self._loop.remove_reader(self._near.fileno())
            self._loop.remove_writer(self._near.fileno())
            self._near.close()
            self._protocol.pipe_connection_lost(self._fd, None)


class Output(_Pipe):
    def __init__(self, protocol: asyncio.SubprocessProtocol, fd: int) -> None:
        super().__init__(protocol, fd, "rb")
        self._is_reading = False

    def resume_reading(self) -> None:
        if not self._is_reading:
            self._is_reading = True
            self._loop.add_reader(self._near.fileno(), self._read)

    def pause_reading(self) -> None:
        self._is_reading = False
        self._loop.remove_reader(self._near.fileno())

    def _read(self) -> None:
        with suppress(BlockingIOError):
            if data := os.read(self._near.fileno(), _PIECE):
                self._protocol.pipe_data_received(self._fd, data)
            else:
                self.abort()


class Input(_Pipe):
    """It takes one write at a time, and pauses its protocol until all of that has gone."""

    def __init__(self, protocol: asyncio.SubprocessProtocol, fd: int) -> None:
        super().__init__(protocol, fd, "wb")
        self._unsent = memoryview(b"")
        self._ends = False

    def write(self, data: bytes) -> None:
        self._unsent = memoryview(data)
        self._protocol.pause_writing()
        self._loop.add_writer(self._near.fileno(), self._write)

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def is_closing(self) -> bool:
        return self._ends or self._near.closed

    def close(self) -> None:
        self._ends = True
        if not self._unsent:
            self.abort()

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._near.fileno(), self._unsent) :]
        except BlockingIOError:
            return
        except OSError:  # The program has closed its end.
            self._unsent, self._ends = memoryview(b""), True
        if not self._unsent:
            self._loop.remove_writer(self._near.fileno())
            self._protocol.resume_writing()
            if self._ends:
                self.abort()
