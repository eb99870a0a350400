"""Frames as lines on a pair of pipes (v1.0 §4.2): our own, or a child process's."""

import asyncio
import logging
import math
import os
import select
import stat
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from itertools import takewhile
from typing import BinaryIO, cast

from arcp import forks
from arcp.errors import InvalidRequest, Unavailable
from arcp.transport.link import CLOSE_TIMEOUT, DROPPED, NORMAL, TOO_BIG, Closure, Link

logger = logging.getLogger("arcp.stdio")

_STDERR_KEPT = 4096
_IDLE_POLL = 0.01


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
        self._begin_close(code, reason)
        self._output.close()
        self._give_up_soon()

    def _give_up_soon(self) -> None:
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
            fitting = list(takewhile(lambda line: len(line) <= self._max_frame_size, lines))
            self._deliver(self._frames(fitting))
            if len(fitting) < len(lines):
                self._too_big()
                return
        self._unread += rest
        if len(self._unread) > self._max_frame_size:
            self._too_big()

    def _frames(self, lines: list[bytes]) -> list[bytes]:
        return [line for line in lines if line and not line.isspace()]

    def _too_big(self) -> None:
        reason = f"a line exceeds the frame_size limit of {self._max_frame_size}"
        logger.warning("closing: %s", reason)  # a pipe has no close frame to carry the reason
        self.close(TOO_BIG, reason)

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
            self._note(data)

    def _frames(self, lines: list[bytes]) -> list[bytes]:
        # Not every runtime keeps its prints off stdout.
        frames = []
        for line in lines:
            if line.lstrip().startswith(b"{"):
                frames.append(line)
            elif line.strip():
                self._note(line + b"\n")
        return frames

    def _note(self, output: bytes) -> None:
        self._stderr = (self._stderr + output)[-_STDERR_KEPT:]
        logger.info("%s", output.decode(errors="replace").rstrip())

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:  # a child can live on without its stdout
            self.data_received(b"\n")
            self._give_up_soon()

    def process_exited(self) -> None:
        self._give_up_soon()  # a grandchild can keep the pipes open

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
        raise Unavailable(f"cannot start {argv[0]}: {error}", retryable=False) from error
    except (TypeError, ValueError) as error:
        raise InvalidRequest(f"cannot start {argv[0]}: {error}") from error
    return link


class _OwnLink(_LineLink, asyncio.BaseProtocol):
    """This process's stdin and stdout. It is the protocol of stdout, whose loss ends it.

    When stdin ends, the link stays open until its receiver is `idle`, for at most `linger` seconds.
    """

    def __init__(self, max_frame_size: int, linger: float) -> None:
        super().__init__(max_frame_size)
        self._linger = linger
        self._loop = asyncio.get_running_loop()
        self._copying = False  # a thread is still passing our output on

    def abort(self, reason: str = "") -> None:
        self._closing(Closure(DROPPED, reason))
        with suppress(AttributeError, RuntimeError):  # raised by a pipe that has closed already
            self._output.abort()
        self._loop.call_soon(self._finish)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._copying:
            self._give_up_soon()
        else:
            self._loop.call_soon(self._finish)

    def _copied(self) -> None:
        self._copying = False
        self._output.close()
        self._finish()

    def _finish(self) -> None:
        if hasattr(self, "_input"):
            self._input.close()
        self._closed(Closure(NORMAL, "the stream ended"))

    def _input_ended(self) -> None:
        self.data_received(b"\n")
        self._loop.call_later(_IDLE_POLL, self._close_if_idle, self._loop.time() + self._linger)

    def _close_if_idle(self, deadline: float) -> None:
        if self.closure is not None:
            return
        idle = getattr(self._receiver, "idle", True) and not self._output.get_write_buffer_size()
        if idle or self._loop.time() > deadline:
            self.close(NORMAL, "the stream ended")
        else:
            self._loop.call_later(_IDLE_POLL, self._close_if_idle, deadline)


class _OwnInput(asyncio.Protocol):
    def __init__(self, link: _OwnLink) -> None:
        self._link = link

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._link._input = cast(asyncio.ReadTransport, transport)
        if self._link.closure is not None:
            transport.close()

    def data_received(self, data: bytes) -> None:
        self._link.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._link._input_ended()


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
    copies = _open(os.dup(0), "rb"), _open(os.dup(1), "wb")
    saved = _reserved = copies[0].fileno(), copies[1].fileno()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()  # only now, so that what was printed earlier stays off the wire too
    try:
        with redirect_stdout(sys.stderr):  # which is not held back in a buffer
            yield saved
    finally:
        sys.stdout.flush()
        _reserved = None
        for number, copy in enumerate(copies):
            with copy:
                os.set_blocking(copy.fileno(), True)
                os.dup2(copy.fileno(), number)


async def open_own(stdin: int, stdout: int, max_frame_size: int) -> Link:
    """Anything but a pipe is reached through one, by a thread.

    The event loop cannot watch a file, takes input on a socket for its closing, and would make a
    terminal non-blocking for stderr and the shell too.
    """
    loop = asyncio.get_running_loop()
    # A pipe's end says that the client is leaving. A file's says nothing.
    is_file = stat.S_ISREG(os.fstat(stdin).st_mode)
    link = _OwnLink(max_frame_size, math.inf if is_file else CLOSE_TIMEOUT)

    def copied() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(link._copied)

    output = os.dup(stdout)
    if not _is_pipe(output):
        link._copying = True
        source, pipe = os.pipe()
        threading.Thread(target=_copy, args=(source, output, [], copied), daemon=True).start()
        output = pipe
    link._output, _ = await loop.connect_write_pipe(lambda: link, _open(output, "wb"))
    input = os.dup(stdin)
    if not _is_pipe(input):
        pipe, sink = os.pipe()
        threading.Thread(target=_copy, args=(input, sink, [sink]), daemon=True).start()
        input = pipe
    await loop.connect_read_pipe(lambda: _OwnInput(link), _open(input, "rb"))
    return link


def _is_pipe(descriptor: int) -> bool:
    return stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def _open(descriptor: int, mode: str) -> BinaryIO:
    return forks.withhold(cast(BinaryIO, os.fdopen(descriptor, mode, buffering=0)))


def _copy(source: int, sink: int, stop: list[int], done: Callable[[], None] | None = None) -> None:
    """Until `source` ends or one of `stop` is readable, as a pipe is once its reader has gone."""
    ends = _open(source, "rb"), _open(sink, "wb")
    try:
        while select.select([source, *stop], [], [])[0] == [source]:
            if not (data := memoryview(os.read(source, 65536))):
                break
            while data:
                select.select([], [sink], [])  # it may have been handed to us non-blocking
                data = data[os.write(sink, data) :]
    except ConnectionError:
        pass
    except OSError as error:
        logger.warning("stdin or stdout failed: %s", error)
    finally:
        for end in ends:
            end.close()
        if done is not None:
            done()
