"""Serving a runtime from the background thread."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from ssl import SSLContext
from typing import TYPE_CHECKING, Self

from arcp.blocking.background import background

# A program that only calls agents must not load the runtime.
if TYPE_CHECKING:
    from arcp.runtime.app import Runtime
    from arcp.runtime.doors.choice import DoorName


class Server:
    """A runtime that listens from a background thread, until `close` or the main thread's end."""

    def __init__(self, url: str, port: int, opened: AsyncExitStack) -> None:
        self.url = url
        self.port = port
        self._close = opened.aclose
        self._portal = background.portal
        background.close_with_main_thread(self._close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop listening and close the sessions. The runtime stops if this was its last way in."""
        if not self._portal.inherited:
            self._portal.call(self._close)
            background.closed(self._close)


def serve(
    runtime: "Runtime",
    host: str = "127.0.0.1",
    port: int = 0,
    ssl: SSLContext | None = None,
    *,
    doors: "Sequence[DoorName]" = (),
) -> Server:
    """`runtime.serve` in the background, for a script or a notebook. Port 0 takes a free one."""

    async def start() -> Server:
        opened = AsyncExitStack()
        server = await opened.enter_async_context(runtime.serve(host, port, ssl, doors=doors))
        return Server(server.url, server.port, opened)

    return background.portal.call(start)
