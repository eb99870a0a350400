"""Frames as lines on a pair of pipes (v1.0 §4.2): our own, or a child process's."""

import asyncio
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, cast

from arcp.errors import Unavailable
from arcp.transport.link import CLOSE_TIMEOUT, DROPPED, NORMAL, TOO_BIG, Closure, Link

_STDERR_KEPT = 4096


class _LineLink(Link):
    _input: asyncio.ReadTransport
    _output: asyncio.WriteTransport

    def __init__(self, max_frame_size: int) -> None:
        super().__init__()
        self._max_frame_size = max_frame_size
        self._unread = bytearray()
        self._deadline: asyncio.TimerHandle | None = None

    def send(self, frames: Sequence[bytes]) -> None:
        if self.closure is None and not self._output.is_closing():
            self.writes += 1
            self._output.write(b"\n".join([*frames, b""]))

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        self._closing(Closure(code, reason))
        self._output.close()
        if self._deadline is None and not self._gone.done():
            self._deadline = asyncio.get_running_loop().call_later(CLOSE_TIMEOUT, self.abort)

    def set_reading(self, reading: bool) -> None:
        if reading:
            self._input.resume_reading()
        else:
            self._input.pause_reading()

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self._drained()

    def data_received(self, data: bytes) -> None:
        self.reads += 1
        if self.closure is not None:
            return
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            lines = (bytes(self._unread) + whole).split(b"\n")
            self._unread.clear()
            self._deliver([line for line in lines if line and not line.isspace()])
        self._unread += rest
        if len(self._unread) > self._max_frame_size:
            self.close(TOO_BIG, f"a line exceeds the frame_size limit of {self._max_frame_size}")

    def _closed(self, closure: Closure) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        super()._closed(closure)


class _ChildLink(_LineLink, asyncio.SubprocessProtocol):
    def __init__(self, max_frame_size: int) -> None:
        super().__init__(max_frame_size)
        self._stderr = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._output = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        self._input = cast(asyncio.ReadTransport, self._process.get_pipe_transport(1))

    def abort(self, reason: str = "") -> None:
        if reason:
            self._closing(Closure(DROPPED, reason))
        self._process.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self.data_received(data)
        else:
            self._stderr = (self._stderr + data)[-_STDERR_KEPT:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._give_up_soon()

    def process_exited(self) -> None:
        self._give_up_soon()

    def _give_up_soon(self) -> None:
        # A grandchild can keep the pipes open, and a child can live on without its stdout.
        if self._deadline is None and not self._gone.done():
            self._deadline = asyncio.get_running_loop().call_later(CLOSE_TIMEOUT, self.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._process.close()
        lines = self._stderr.decode(errors="replace").strip().splitlines()[-10:]
        reason = f"the runtime process exited with status {self._process.get_returncode()}"
        if lines:
            reason += "; its last stderr lines:\n" + "\n".join(lines)
        self._closed(Closure(DROPPED, reason))


async def open_child(
    argv: Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] | None,
    env: Mapping[str, str] | None,
    max_frame_size: int,
) -> Link:
    try:
        _, link = await asyncio.get_running_loop().subprocess_exec(
            lambda: _ChildLink(max_frame_size), *[os.fspath(a) for a in argv], cwd=cwd, env=env
        )
    except OSError as error:
        raise Unavailable(f"cannot start {argv[0]}: {error.strerror}", retryable=False) from error
    return link


class _OwnLink(_LineLink, asyncio.Protocol):
    """The protocol of both pipes."""

    def abort(self, reason: str = "") -> None:
        self._closing(Closure(DROPPED, reason))
        with suppress(AttributeError, RuntimeError):  # raised by a pipe that has closed already
            self._output.abort()
        self._input.close()

    def eof_received(self) -> None:
        self.data_received(b"\n")

    def connection_lost(self, exc: Exception | None) -> None:
        self._input.close()
        self._output.close()
        self._closed(Closure(NORMAL, "the stream ended"))


_reserved: tuple[int, int] | None = None


@contextmanager
def reserve_stdio() -> Iterator[tuple[int, int]]:
    """Keep the real stdin and stdout for frames; all else reads nothing and prints to stderr.

    It works on descriptors, so that it holds for C code and child processes too. It nests.
    """
    global _reserved
    if _reserved is not None:
        yield _reserved
        return
    sys.stdout.flush()
    saved = _reserved = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    try:
        yield saved
    finally:
        sys.stdout.flush()
        _reserved = None
        for number, copy in enumerate(saved):
            os.set_blocking(copy, True)
            os.dup2(copy, number)
            os.close(copy)


async def open_own(stdin: int, stdout: int, max_frame_size: int) -> Link:
    loop = asyncio.get_running_loop()
    link = _OwnLink(max_frame_size)
    link._output, _ = await loop.connect_write_pipe(lambda: link, _copy(stdout, "wb"))
    link._input, _ = await loop.connect_read_pipe(lambda: link, _copy(stdin, "rb"))
    return link


def _copy(descriptor: int, mode: str) -> BinaryIO:
    return cast(BinaryIO, os.fdopen(os.dup(descriptor), mode, buffering=0))
