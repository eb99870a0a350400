"""A TCP relay whose links can be cut or stalled."""

import asyncio
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit


class Proxy:
    """`async with Proxy(server.url) as proxy`, then connect to `proxy.url`.

    `target` may be changed, and applies to later links. While `refusing` is true, new links are
    cut at once.
    """

    url: str

    def __init__(self, target: str) -> None:
        self.target = target
        self.refusing: bool = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._writers: set[asyncio.StreamWriter] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = urlsplit(self.target)._replace(netloc=f"127.0.0.1:{port}").geturl()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.refusing = True
        self._server.close()
        await asyncio.sleep(0)
        while self._tasks:
            self.cut()
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def cut(self) -> None:
        """Drop every link, with whatever is on its way, and end a stall."""
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()
        self.flow()

    def stall(self) -> None:
        """Pass nothing on, either way, until `flow` or `cut`."""
        self._flowing.clear()

    def flow(self) -> None:
        """End a stall, and pass on what was held back."""
        self._flowing.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.refusing:
            writer.transport.abort()
            return
        self._writers.add(writer)
        task = asyncio.create_task(self._relay(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        target, ends = urlsplit(self.target), [writer]
        try:
            with suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection(target.hostname, target.port)
                ends.append(far_writer)
                self._writers.add(far_writer)
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))
        finally:
            self._writers.difference_update(ends)
            for end in ends:
                end.transport.abort()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(65536):
                await self._flowing.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        writer.close()
