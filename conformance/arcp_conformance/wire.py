"""A link, read ahead and recorded, on which a check waits for the frames it expects."""

import asyncio
import json
import time
from collections.abc import Callable

from arcp_conformance.check import Failure
from arcp_conformance.frames import Frame, Json
from arcp_conformance.link import Link
from arcp_conformance.transcript import Transcript

Wanted = Callable[[Frame], object]


class Wire:
    def __init__(
        self, link: Link, name: str, transcript: Transcript, patience: float, to_start: float = 0
    ) -> None:
        """Until its first frame, a child process has `to_start` seconds more for each wait."""
        self.link = link
        self.name = name
        self.transcript = transcript
        self.patience = patience
        self._to_start = to_start
        self.frames: list[Frame] = []
        self.last_message_at = time.monotonic()
        self.ended = False
        self.auto_reply: Callable[[Frame], Json | None] = lambda frame: None
        self._taken: set[Frame] = set()
        self._stderr_noted = ""
        self._news = asyncio.Event()
        self._reader = asyncio.create_task(self._read())

    async def _read(self) -> None:
        while (raw := await self.link.receive()) is not None:
            frame = Frame(raw)
            self.transcript.note(self.name, "<", raw, tick="log" in (frame.type, frame.kind))
            self.frames.append(frame)
            self.last_message_at = time.monotonic()
            self._news.set()
            if reply := self.auto_reply(frame):
                await self.send(reply)
        self.transcript.note(self.name, "-", "the connection ended")
        self.ended = True
        self._news.set()

    async def send(self, message: Json | str) -> None:
        text = message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)
        self.transcript.note(self.name, ">", text)
        self.last_message_at = time.monotonic()
        await self.link.send(text)

    async def until(self, expected: str, holds: Callable[[], object]) -> None:
        """Wait for a condition on `frames`. Fails at the timeout, or when the link ends."""
        limit = self.patience + (0 if self.frames else self._to_start)
        try:
            async with asyncio.timeout(limit):
                while not holds():
                    if self.ended:
                        raise Failure(expected, "the end of the connection")
                    self._news.clear()
                    await self._news.wait()
        except TimeoutError:
            raise Failure(expected, f"nothing of the kind in {limit:g} s") from None

    async def take(self, expected: str, wanted: Wanted) -> Frame:
        """The earliest wanted frame that has not been taken yet."""

        def earliest() -> Frame | None:
            return next((f for f in self.frames if f not in self._taken and wanted(f)), None)

        await self.until(expected, earliest)
        frame = earliest()
        assert frame is not None
        self._taken.add(frame)
        return frame

    async def take_type(self, *types: str) -> Frame:
        return await self.take(" or ".join(types), lambda frame: frame.type in types)

    async def take_first(self, expected: str) -> Frame:
        return await self.take(expected, lambda frame: True)

    def of_type(self, *types: str) -> list[Frame]:
        return [frame for frame in self.frames if frame.type in types]

    async def ends(self) -> None:
        await self.until("the peer to close the connection", lambda: self.ended)

    def cut(self) -> None:
        self.transcript.note(self.name, "-", "the suite cuts the connection")
        self.link.cut()

    async def close(self) -> None:
        try:
            await self.link.close()
        finally:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    def note_stderr(self) -> None:
        """Record what was logged since the last call: a driver serves several checks."""
        earlier, self._stderr_noted = self._stderr_noted, self.link.stderr()
        for line in self._stderr_noted.removeprefix(earlier).splitlines()[-10:]:
            self.transcript.note(self.name, "stderr:", line)

    def last_words(self) -> str:
        logged = self.link.stderr().strip().splitlines()
        return f" (stderr: {logged[-1]})" if logged else ""
