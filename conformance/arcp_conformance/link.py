"""Transports. A link moves whole frames and knows nothing of what is in them."""

import asyncio
import contextlib
import os
import shlex
import signal
from collections.abc import Sequence
from typing import Protocol, cast

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.connection import Connection
from websockets.exceptions import ConnectionClosed, WebSocketException

from arcp_conformance.check import Failure
from arcp_conformance.transcript import masked_url

LARGEST_FRAME = 64 * 2**20
_CLOSE_GRACE = 2.0
_STDERR_KEPT = 64 * 2**10


class Link(Protocol):
    async def send(self, text: str) -> None:
        """Send one frame. A closed link takes it silently: `receive` reports the close."""

    async def receive(self) -> str | bytes | None:
        """The next frame, as bytes if it is not UTF-8 text; None once the link has ended."""

    async def close(self) -> None:
        """End the link in good order."""

    def cut(self) -> None:
        """End the link with no warning, as a network fault would."""

    def stderr(self) -> str:
        """What the far end has logged lately, if it is a child process."""


class Cuttable(Connection):
    """A connection that can be dropped without a closing handshake."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.cut = cast(asyncio.Transport, transport).abort


class _Dialled(Cuttable, ClientConnection):
    pass


class WebSocketLink:
    def __init__(self, socket: Cuttable) -> None:
        self._socket = socket

    @classmethod
    async def dial(cls, url: str, patience: float) -> "WebSocketLink":
        try:
            socket = await connect(
                url,
                open_timeout=patience,
                close_timeout=_CLOSE_GRACE,
                max_size=LARGEST_FRAME,
                ping_interval=None,
                compression=None,
                proxy=None,
                create_connection=_Dialled,
            )
        except (OSError, WebSocketException, ValueError) as error:
            shown = masked_url(url)
            came = str(error).replace(url, shown) or repr(error)
            raise Failure(f"a WebSocket at {shown}", came) from None
        return cls(cast(Cuttable, socket))

    async def send(self, text: str) -> None:
        with contextlib.suppress(ConnectionClosed):
            await self._socket.send(text)

    async def receive(self) -> str | bytes | None:
        try:
            return await self._socket.recv()
        except ConnectionClosed:
            return None

    async def close(self) -> None:
        await self._socket.close()

    def cut(self) -> None:
        self._socket.cut()

    def stderr(self) -> str:
        return ""


class LineLink:
    """One frame a line, over a pair of streams."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def send(self, text: str) -> None:
        if not self._writer.is_closing():
            with contextlib.suppress(OSError):
                self._writer.write(text.encode() + b"\n")
                await self._writer.drain()

    async def receive(self) -> str | bytes | None:
        try:
            line = await self._reader.readline()
        except (OSError, ValueError):  # ValueError: longer than LARGEST_FRAME
            return None
        try:
            return line.decode().rstrip("\r\n") if line else None
        except UnicodeDecodeError:
            return line

    async def close(self) -> None:
        self._writer.close()

    def cut(self) -> None:
        self._writer.transport.abort()

    def stderr(self) -> str:
        return ""


class ChildLink(LineLink):
    """Lines over the stdin and stdout of a process that this link owns."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        super().__init__(process.stdout, process.stdin)
        self._process = process
        self._logged = b""
        self._logger = asyncio.create_task(self._keep_tail(process.stderr))

    @classmethod
    async def spawn(cls, command: Sequence[str]) -> "ChildLink":
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=pipe, limit=LARGEST_FRAME
            )
        except OSError as error:
            raise Failure(f"to start {shlex.join(command)}", str(error)) from error
        return cls(process)

    async def _keep_tail(self, stream: asyncio.StreamReader) -> None:
        while piece := await stream.read(_STDERR_KEPT):
            self._logged = (self._logged + piece)[-_STDERR_KEPT:]

    async def close(self) -> None:
        await super().close()
        try:
            if not await self._exits():
                self.cut()
                await self._exits()
        finally:
            self.cut()
            self._logger.cancel()
            await asyncio.wait([self._logger])

    async def _exits(self) -> bool:
        # Bounded even after a kill: a grandchild may hold the pipes open.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_GRACE):
                await self._process.wait()
                return True
        return False

    def cut(self) -> None:
        # Not `kill()`: it may reap a child that has just exited, and asyncio then logs a warning.
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def stderr(self) -> str:
        return self._logged.decode(errors="replace")
