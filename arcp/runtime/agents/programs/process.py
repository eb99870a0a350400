"""A child process with its group, and bounded pipes to it."""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import IO, cast

from arcp.runtime.agents.programs import pipes

STDIN, STDOUT, STDERR = 0, 1, 2

Turn = Callable[[], AbstractAsyncContextManager[None]]  # Each start waits for one.

_GRACE = 2.0  # A program has this long from SIGTERM to SIGKILL.
_LINGER = 1.0  # A process that outlives the program may hold its pipes this long.
_BETWEEN_REAPINGS = 0.002
_AHEAD = 4  # This many reads may wait to be taken.
_AHEAD_AT_THE_END = 64  # That is enough for all that a pipe can hold.


class Process(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self._transport: asyncio.SubprocessTransport
        self._stdin: asyncio.WriteTransport | pipes.Input
        self._readers: dict[int, asyncio.ReadTransport | pipes.Output] = {}  # These are still open.
        self._own_pipes: list[pipes.Input | pipes.Output] = []
        self._output: dict[int, asyncio.Queue[bytes]] = {
            STDOUT: asyncio.Queue(),
            STDERR: asyncio.Queue(),
        }
        self._ahead = _AHEAD
        self._discarding = False
        self._terminated = False
        self._closed = False
        self._writable = asyncio.Event()
        self._exited = asyncio.Event()
        self._gone = asyncio.Event()  # It has exited, and its pipes have closed.

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    def open_pipes(self) -> list[IO[bytes]]:
        """The program's ends of its stdin, stdout and stderr. On Windows, the loop makes them."""
        if os.name == "posix":
            self._stdin = pipes.Input(self, STDIN)
            self._own_pipes.append(self._stdin)
            for fd in self._output:
                output = self._readers[fd] = pipes.Output(self, fd)
                self._own_pipes.append(output)
        return [pipe.far for pipe in self._own_pipes]

    def close(self) -> None:
        """Let go of its pipes, also if it never started."""
        self._closed = True
        if hasattr(self, "_transport"):
            self._transport.close()
        for pipe in self._own_pipes:
            pipe.far.close()
            pipe.abort()

    async def read(self, fd: int) -> bytes:
        """Empty at the end."""
        if self._output[fd].empty() and fd in self._readers:
            self._readers[fd].resume_reading()
        return await self._output[fd].get()

    async def write(self, data: bytes) -> bool:
        """False once the program takes no more."""
        await self._writable.wait()
        if self._stdin.is_closing():
            return False
        self._stdin.write(data)
        return True

    def close_stdin(self) -> None:
        self._stdin.close()

    async def wait(self) -> int:
        """Its exit status. What it left running is ended, so that its output ends too."""
        await self._exited.wait()
        self._close_stdin_now()
        if not await self._gone_within(_GRACE if self._terminated else _LINGER):
            self.kill()
            self._read_on(_AHEAD_AT_THE_END)
            await self._gone_within(_LINGER)
        self.kill()
        self.close()
        return cast(int, self._transport.get_returncode())

    def kill(self) -> None:
        if not self._closed:
            self._signal_group(kill=True)

    async def terminate(self) -> None:
        """However many call it, the program gets one SIGTERM, and SIGKILL after the grace."""
        try:
            if not (self._terminated or self._closed):
                self._terminated = True
                self._close_stdin_now()
                self._signal_group(kill=False)
            await self._gone_within(_GRACE)
        finally:
            self.kill()

    async def end(self) -> None:
        """Terminate it, and drop what it still prints."""
        if self._closed:
            return
        try:
            self._discarding = True
            self._read_on(_AHEAD)
            await self.terminate()
        finally:
            try:
                await self._gone_within(_LINGER)
            finally:
                self.close()

    async def reap(self) -> None:
        """What it has left falls to a runtime that is a container's process 1."""
        if os.name == "posix" and self._exited.is_set():
            await reap(-self.pid)

    def _signal_group(self, *, kill: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self.pid, signal.SIGKILL if kill else signal.SIGTERM)
            else:
                self._transport.kill()

    async def _gone_within(self, limit: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                await self._gone.wait()
        return self._gone.is_set()

    def _read_on(self, ahead: int) -> None:
        self._ahead = ahead
        for reader in self._readers.values():
            reader.resume_reading()

    def _close_stdin_now(self) -> None:
        if not self._stdin.is_closing() or self._stdin.get_write_buffer_size():
            self._stdin.abort()

    # asyncio's side

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        if not self._own_pipes:
            pipe = self._transport.get_pipe_transport
            self._stdin = cast(asyncio.WriteTransport, pipe(STDIN))
            self._readers = {fd: cast(asyncio.ReadTransport, pipe(fd)) for fd in self._output}
        self._read_on(_AHEAD)
        self._writable.set()

    def pipe_data_received(self, fd: int, data: bytes | bytearray) -> None:
        if not self._discarding:
            self._output[fd].put_nowait(bytes(data))
            if self._output[fd].qsize() >= self._ahead:
                self._readers[fd].pause_reading()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == STDIN:
            self._writable.set()
        else:
            del self._readers[fd]
            self._output[fd].put_nowait(b"")
            self._note_if_gone()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def process_exited(self) -> None:
        self._exited.set()
        self._note_if_gone()

    def _note_if_gone(self) -> None:
        if self._exited.is_set() and not self._readers:
            self._gone.set()


async def reap(which: int) -> None:
    """Wait for children that have been killed, named as for `waitpid`."""
    with suppress(ChildProcessError, TimeoutError):
        async with asyncio.timeout(_LINGER):
            while True:
                if not os.waitpid(which, os.WNOHANG)[0]:
                    await asyncio.sleep(_BETWEEN_REAPINGS)


@asynccontextmanager
async def running(
    process: Process,
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    cwd: str | None = None,
    passed: Sequence[int] = (),
) -> AsyncIterator[None]:
    """However the block is left, nothing in the program's process group outlives it."""
    with closing(process):
        # Cancelled half-way, asyncio would end the program but not what it had started.
        starting = _start(process, argv, env, cwd, passed)
        try:
            await asyncio.shield(starting)
            yield
        finally:
            if not starting.done():
                await asyncio.wait([starting])
            if not starting.cancelled() and starting.exception() is None:
                await process.end()
                await process.reap()


def _start(
    process: Process,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: str | None,
    passed: Sequence[int],
) -> asyncio.Task[object]:
    """For `pass_fds` uvloop would copy the whole runtime. It passes inheritable ones for free."""
    loop = asyncio.get_running_loop()
    inherits = sys.platform == "linux" and type(loop).__module__ == "uvloop"

    def lend(inheritable: bool) -> Process:
        for descriptor in passed if inherits else ():
            os.set_inheritable(descriptor, inheritable)
        return process

    def spawned() -> None:
        lend(False)
        for end in far_ends:
            end.close()

    far_ends = process.open_pipes()
    stdin, stdout, stderr = [end.fileno() for end in far_ends] or [subprocess.PIPE] * 3
    spawning = loop.subprocess_exec(
        lambda: lend(True),
        *argv,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=cwd,
        env=env,
        start_new_session=True,
        pass_fds=() if inherits else passed,
    )
    starting = loop.create_task(spawning)
    loop.call_soon(spawned)  # This comes right after the task's first step, which spawns.
    return starting
