"""Targets for what comes over a link. Each takes bytes, and raises if a rule is broken."""

import asyncio
import itertools
import logging
from contextlib import asynccontextmanager, suppress

from arcp.transport import stdio
from arcp.wire import dialects
from arcp.wire.codec import BadFrame
from tests.fuzz import conversations

_TIMEOUT = 10
_LONGEST_LINE = 64


class _Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.records = []

    def emit(self, record):
        self.records.append(record)


class Bench:
    """A runtime on loopback. Whatever it is sent, nothing logs an error and it goes on working."""

    def __init__(self, runtime, port, session, errors):
        self.runtime = runtime
        self.port = port
        self._session = session
        self._errors = errors

    async def require_unharmed(self):
        assert await asyncio.wait_for(self._session.invoke("echo", 1), _TIMEOUT) == 1
        records, self._errors.records = self._errors.records, []
        assert not records, self._errors.format(records[0])


@asynccontextmanager
async def bench():
    runtime, errors = conversations.runtime(), _Errors()
    logging.getLogger().addHandler(errors)
    try:
        async with runtime.serve(port=0) as server, runtime.connect("other") as session:
            yield Bench(runtime, server.port, session, errors)
    finally:
        logging.getLogger().removeHandler(errors)


def check_frame(dialect, data):
    """Both sides' codecs read it, or call it a bad frame."""
    (spoken,) = dialects.CHOICES[dialect]
    runtime_side = {"v1": dialects.v1, "rfc1": dialects.rfc1_runtime}[dialect].RuntimeSide()
    for codec in (runtime_side, dialects.detect(data), spoken.codec(lambda _: None)):
        with suppress(BadFrame):
            codec.decode(data)


async def check_session(dialect, bench, data):
    """Three bytes choose a conversation, a frame and a value in it. The rest replaces that."""
    which, frame_number, place = data[:3].ljust(3, b"\0")
    numbers = itertools.count()

    def change(frame):
        spoil = next(numbers) == frame_number % 16
        return conversations.spoiled(frame, place, data[3:]) if spoil else frame

    conversation = conversations.CONVERSATIONS[which % len(conversations.CONVERSATIONS)]
    await conversations.hold(bench.runtime, dialect, conversation, change)
    await bench.require_unharmed()


async def check_http(bench, data):
    """An HTTP head, and WebSocket frames after it. The runtime ends the link once we do."""
    async with asyncio.timeout(_TIMEOUT):
        reader, writer = await asyncio.open_connection("127.0.0.1", bench.port)
        try:
            head, blank_line, frames = data.partition(b"\r\n\r\n")
            writer.write(head.replace(b"PORT", b"%d" % bench.port) + blank_line + frames)
            writer.write_eof()
            with suppress(ConnectionError):
                reply = await reader.read()
                assert reply.startswith(b"HTTP/1.1 ") or not reply
                assert not reply.startswith(b"HTTP/1.1 500")
        finally:
            writer.close()
    await bench.require_unharmed()


class _Lines:
    def __init__(self):
        self.frames = []

    def frames_received(self, frames):
        self.frames += map(bytes, frames)

    def link_writable(self):
        pass

    def link_closed(self, closure):
        pass


async def check_stdio(bench, data):
    """The first byte is the size of each read. The lines are the same however they are cut."""
    size, text = max(data[:1], default=0) + 1, data[1:]
    link, received = _PipeLess(_LONGEST_LINE), _Lines()
    link.attach(received)
    for start in range(0, len(text), size):
        link.data_received(text[start : start + size])
    link.data_received(b"\n")
    lines = text.split(b"\n")
    fitting = list(itertools.takewhile(lambda line: len(line) <= _LONGEST_LINE, lines))
    expected = [line for line in fitting if line.strip()]
    assert (link.closure is not None) == (fitting != lines)
    assert received.frames == expected


class _PipeLess(stdio._LineLink):
    def close(self, code=1000, reason=""):
        self._closing(stdio.Closure(code, reason))

    def abort(self, reason=""):
        self.close()

    def set_reading(self, reading):
        pass
