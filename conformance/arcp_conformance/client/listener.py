"""A loopback port on which one check awaits the client's connections."""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import cast

from websockets.asyncio.server import ServerConnection, serve

from arcp_conformance.frames import Json
from arcp_conformance.link import LARGEST_FRAME, Cuttable, LineLink, Link, WebSocketLink

_RELAY = Path(__file__).with_name("relay.py")
# A client that drops a half-open socket is no news, and must not print into the report.
_QUIET = logging.Logger(__name__, logging.CRITICAL)


class _Accepted(Cuttable, ServerConnection):
    pass


@contextlib.asynccontextmanager
async def listen(stdio: bool, on_link: Callable[[Link], None]) -> AsyncIterator[Json]:
    """Yields the fields of the driver's `connect` that lead the client here."""

    def on_streams(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        on_link(LineLink(reader, writer))

    async def on_socket(socket: ServerConnection) -> None:
        on_link(WebSocketLink(cast(Cuttable, socket)))
        await socket.wait_closed()

    if stdio:
        async with await asyncio.start_server(
            on_streams, "127.0.0.1", 0, limit=LARGEST_FRAME
        ) as pipes:
            port = pipes.sockets[0].getsockname()[1]
            yield {"command": [sys.executable, "-I", "-S", str(_RELAY), str(port)]}
        return
    async with serve(
        on_socket,
        "127.0.0.1",
        0,
        max_size=LARGEST_FRAME,
        ping_interval=None,
        close_timeout=2,
        compression=None,
        logger=_QUIET,
        create_connection=_Accepted,
    ) as sockets:
        yield {"url": f"ws://127.0.0.1:{next(iter(sockets.sockets)).getsockname()[1]}/arcp"}
