"""Frames over a WebSocket, on the sans-I/O layer of `websockets`.

That library does the handshake, control frames, fragments and every protocol error. Whole data
frames, nearly all the traffic, are cut and built here, at a fraction of its cost a frame. The
exception is masking, which it does in C: it builds what a client sends, and cuts the long frames
that a server receives.
"""

import asyncio
import logging
import struct
import threading
from collections.abc import Sequence
from typing import Any, cast

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Protocol, State

from arcp.transport.link import CLOSE_TIMEOUT, DROPPED, NORMAL, TOO_BIG, Closure, Link

_WHOLE_TEXT, _WHOLE_BINARY = 0x81, 0x82
_WHOLE = (_WHOLE_TEXT, _WHOLE_BINARY)
_DATA = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)
_READ_SIZE = 256 * 1024
_HIGH_WATER = 256 * 1024
_MAX_HANDSHAKE = 64 * 1024
_LONGEST_UNMASKED_HERE = 512  # Beyond this size the library is quicker.

_short_header = struct.Struct("!BB").pack
_medium_header = struct.Struct("!BBH").pack
_long_header = struct.Struct("!BBQ").pack


class _QuietLogger(logging.LoggerAdapter[logging.Logger]):
    """Passes on only warnings and errors, unless the program gives this very logger a level.

    Below warnings, the library reports each link, and the headers of its handshake.
    """

    def isEnabledFor(self, level: int) -> bool:
        return level >= (self.logger.level or logging.WARNING) and super().isEnabledFor(level)

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        # A data frame may hold a token or a user's text.
        if not any(isinstance(arg, Frame) and arg.opcode in _DATA for arg in args):
            super().log(level, msg, *args, **kwargs)


protocol_logger = _QuietLogger(logging.getLogger("arcp.websocket"))


def _unmask(masked: bytes) -> bytes:
    """The payload that follows a masking key of four bytes (RFC 6455, 5.3)."""
    size = len(masked)
    keys = (masked[:4] * (size // 4 + 1))[:size]
    # The key cancels itself, so the number fits in four bytes fewer.
    return (int.from_bytes(masked) ^ int.from_bytes(keys)).to_bytes(size - 4)


class _Scratch(threading.local):
    """One read buffer for all the links of a thread, so that an idle link holds none."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_READ_SIZE))


_scratch = _Scratch()


class WebSocketLink(Link, asyncio.BufferedProtocol):
    http_status: int | None = None  # of an upgrade that was refused

    def __init__(self, protocol: Protocol, max_frame_size: int) -> None:
        super().__init__()
        self._protocol = protocol
        self._max_frame_size = max_frame_size
        self._is_client = isinstance(protocol, ClientProtocol)
        self._transport: asyncio.Transport
        self._upgraded = False
        self._unread = bytearray()
        self._needed = 0  # the size that `_unread` must reach before it holds a whole frame
        self._fragments: list[bytes] | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def _handshake_received(self, message: Request | Response | None) -> None:
        """The peer's half of the HTTP upgrade, or `None` if it was not HTTP."""
        raise NotImplementedError

    @property
    def unsent(self) -> int:
        size = self._socket.get_write_buffer_size()
        if self._socket is not self._transport and not self._transport.is_closing():
            size += self._transport.get_write_buffer_size()
        return size

    def send(self, frames: Sequence[bytes]) -> None:
        if self.closure is not None or self._transport.is_closing():
            return
        if self._is_client:
            for frame in frames:
                self._protocol.send_text(frame)
            parts = self._protocol.data_to_send()
        else:
            parts = []
            for frame in frames:
                size = len(frame)
                if size < 126:
                    parts.append(_short_header(_WHOLE_TEXT, size))
                elif size < 65536:
                    parts.append(_medium_header(_WHOLE_TEXT, 126, size))
                else:
                    parts.append(_long_header(_WHOLE_TEXT, 127, size))
                parts.append(frame)
        self.writes += 1
        self._transport.write(b"".join(parts))

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        self._closing(Closure(code, reason))
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(code, reason.encode()[:120].decode(errors="ignore"))
            self._flush_protocol()
            self.set_reading(True)
        elif not self._upgraded:
            self._transport.close()
        self._abort_in(CLOSE_TIMEOUT)

    def abort(self, reason: str = "") -> None:
        self._closing(Closure(DROPPED, reason))
        self._transport.abort()

    def set_reading(self, reading: bool) -> None:
        if self._transport.is_closing():
            return
        if reading:
            self._transport.resume_reading()
        else:
            self._transport.pause_reading()

    # asyncio's side

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER)
        # A TLS transport does not count what it has passed on to the one beneath it.
        tls = getattr(transport, "_ssl_protocol", None)
        self._socket: asyncio.Transport = getattr(tls, "_transport", None) or self._transport

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        self._closed(Closure(DROPPED, f"the link dropped: {exc}" if exc else ""))

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.reads += 1  # a peer that takes our data is alive, even while we do not read
        self._drained()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _scratch.view

    def buffer_updated(self, nbytes: int) -> None:
        self.reads += 1
        if self._upgraded and not self._unread:
            self._cut_frames(_scratch.view[:nbytes])
            return
        self._unread += _scratch.view[:nbytes]
        if not self._upgraded:
            self._read_handshake()
        if self._upgraded and len(self._unread) >= self._needed:
            data, self._unread = self._unread, bytearray()
            self._cut_frames(memoryview(data))

    def _read_handshake(self) -> None:
        head, blank_line, rest = self._unread.partition(b"\r\n\r\n")
        if not blank_line:
            if len(head) > _MAX_HANDSHAKE:
                self.abort("the HTTP handshake is too large")
            return
        self._unread, self._upgraded = rest, True
        self._protocol.receive_data(bytes(head + blank_line))
        if self._is_client and not head.startswith(b"HTTP/1.1 101"):
            status = head[9:12]
            self.http_status = int(status) if status.isdigit() else None
            self.abort(f"it answered {bytes(head).splitlines()[0][:100].decode('latin-1')}")
            return
        events = self._protocol.events_received()
        self._handshake_received(cast(Request | Response, events[0]) if events else None)
        self._flush_protocol()

    def _cut_frames(self, data: memoryview) -> None:
        frames: list[bytes] = []
        start, available = 0, len(data)
        self._needed = 0
        while available - start >= 2:
            first, second = data[start], data[start + 1]
            size, body = second & 0x7F, start + 2
            if size == 126:
                body += 2
                if body > available:
                    break
                size = data[start + 2] * 256 + data[start + 3]
            elif size == 127:
                body += 8
                if body > available:
                    break
                size = int.from_bytes(data[start + 2 : body])
            if size > self._max_frame_size:
                self._refuse_size(size)
                start = available
                break
            masked = second >= 0x80
            end = body + size + (4 if masked else 0)
            if end > available:
                self._needed = end - start
                break
            whole = first in _WHOLE and self._fragments is None
            if whole and self._is_client and not masked:
                if self.closure is None:
                    frames.append(data[body:end].tobytes())
            elif whole and not self._is_client and masked and size <= _LONGEST_UNMASKED_HERE:
                if self.closure is None:
                    frames.append(_unmask(data[body:end].tobytes()))
            else:
                self._feed_protocol(bytes(data[start:end]), frames)
            start = end
        if start < available:
            self._unread += data[start:]
        if frames:
            self._deliver(frames)

    def _refuse_size(self, size: int) -> None:
        limit = self._max_frame_size
        self.close(TOO_BIG, f"a frame of {size} bytes exceeds the frame_size limit of {limit}")
        self._max_frame_size = -1  # what follows is the rest of that frame

    def _feed_protocol(self, data: bytes, frames: list[bytes]) -> None:
        state = self._protocol.state
        if state is State.CLOSED:
            return
        self._protocol.receive_data(data)
        peer_closed = False
        for frame in cast(list[Frame], self._protocol.events_received()):
            if frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                self._fragments = self._fragments or []
                self._fragments.append(bytes(frame.data))
                if frame.fin:
                    if self.closure is None:
                        frames.append(b"".join(self._fragments))
                    self._fragments = None
            elif frame.opcode is Opcode.CLOSE:
                peer_closed = True
        self._flush_protocol()
        if peer_closed or self._protocol.state is not state:
            self._stop_receiving()

    def _stop_receiving(self) -> None:
        """After the peer's close frame, or a protocol error."""
        self._protocol.receive_eof()  # Only then does the library tell the code and the reason.
        ending = self._protocol.close_exc
        if close := ending.rcvd or ending.sent:
            self._closing(Closure(close.code, close.reason))
        if ending.rcvd:
            self._transport.close()

    def _flush_protocol(self) -> None:
        for data in self._protocol.data_to_send():
            if not data:  # its sign to end the stream
                self._transport.close()
            elif not self._transport.is_closing():
                self._transport.write(data)
        if self._protocol.close_expected():
            self._abort_in(CLOSE_TIMEOUT)

    def _abort_in(self, delay: float) -> None:
        if self._deadline is None and not self._gone.done():
            self._deadline = asyncio.get_running_loop().call_later(delay, self._transport.abort)

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
