"""Frames over a WebSocket, on the sans-I/O layer of `websockets`.

That library does the handshake, the closing and most masking. Data frames, nearly all the traffic,
are cut and built here: at a fraction of its cost a frame, and only as fast as the link's share
allows. What has been read and not cut waits, and the socket is not read from meanwhile.
"""

import asyncio
import logging
import re
import struct
import threading
from collections.abc import Sequence
from typing import Any, cast

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import Protocol, State

from arcp.transport import tls
from arcp.transport.link import (
    CLOSE_TIMEOUT,
    DROPPED,
    NORMAL,
    NOT_UTF8,
    PROTOCOL_ERROR,
    REFUSED,
    TOO_BIG,
    Closure,
    Link,
)
from arcp.transport.lobby import MOST_FRAMES, Lobby
from arcp.transport.payloads import Message, is_utf8, unmask
from arcp.transport.share import Share, work_of

_WHOLE_TEXT, _WHOLE_BINARY, _PING = 0x81, 0x82, 0x89
_WHOLE = (_WHOLE_TEXT, _WHOLE_BINARY)
_FINAL, _RESERVED, _CONTROL, _OPCODE = 0x80, 0x70, 0x08, 0x0F
_DATA = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)
_LONGEST_CONTROL = 125
_READ_SIZE = 256 * 1024
_HIGH_WATER = 256 * 1024
_MAX_HANDSHAKE = 64 * 1024
_BLANK_LINE = re.compile(rb"\n\r?\n")
_SMALL = 2048  # Any link may hold this many bytes of a frame, whatever its party holds.
_MOST_UNCUT = 1024 * 1024  # Beyond this, a party's links make only small reads.
_PONG_DELAY = 1.0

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


class _Scratch(threading.local):
    """One read buffer for all the links of a thread, so that an idle link holds none."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_READ_SIZE))


_scratch = _Scratch()


class WebSocketLink(Link, asyncio.BufferedProtocol):
    http_status: int | None = None  # of an upgrade that was refused

    def __init__(self, protocol: Protocol, max_frame_size: int, lobby: Lobby | None = None) -> None:
        super().__init__(lobby)
        self._protocol = protocol
        self._max_frame_size = max_frame_size
        self._is_client = isinstance(protocol, ClientProtocol)
        self._transport: asyncio.Transport
        self._upgraded = False
        self._uncut = b""
        self._message: Message | None = None
        self._frames_left = MOST_FRAMES  # It counts only in the lobby.
        self._reading = True
        self._held = False  # What is uncut waits for the receiver, a turn or room.
        self._has_asked_room = False
        self._ping: bytes | None = None  # This is the latest that has no pong.
        self._pong_timer: asyncio.TimerHandle | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def _handshake_received(self, message: Request | Response | None) -> None:
        """The peer's half of the HTTP upgrade, or `None` if it was not HTTP."""
        raise NotImplementedError

    @property
    def unsent(self) -> int:
        return tls.unsent(self._transport, self._socket)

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
        self._begin_close(code, reason)
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(code, reason.encode()[:120].decode(errors="ignore"))
            self._flush_protocol()
            self._drop_message()
            self.set_reading(True)
        elif not self._upgraded:
            self._transport.close()
        self._abort_in(CLOSE_TIMEOUT)

    def abort(self, reason: str = "") -> None:
        self._closing(Closure(DROPPED, reason))
        self._transport.abort()

    def set_reading(self, reading: bool) -> None:
        # The socket is paused only once something comes, so a peer that leaves is noticed.
        self._reading = reading or self.closure is not None
        if self._reading:
            self._go_on_soon()

    def admit(self, share: Share) -> None:
        self.share.uncut -= len(self._uncut)
        super().admit(share)
        share.uncut += len(self._uncut)

    @property
    def held_back(self) -> bool:
        return self.closure is None and (self._held or not self._reading)

    def progress(self) -> int | None:
        """A stranger's trickle is no progress."""
        return None if self._held else self.reads if self.lobby is None else 0

    def turn_away(self, reason: str) -> None:
        super().turn_away(reason)
        self._drop_message()

    # asyncio's side

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_HIGH_WATER)
        self._socket = tls.beneath(self._transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        if self._pong_timer is not None:
            self._pong_timer.cancel()
        self._drop_message()
        self._keep(b"")
        self._held = False
        self._closed(Closure(DROPPED, f"the link dropped: {exc}" if exc else ""))

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.reads += 1  # a peer that takes our data is alive, even while we do not read
        self._answer_ping()
        self._drained()

    def get_buffer(self, sizehint: int) -> memoryview:
        share = self.share
        if share.room is None or (share.uncut < _MOST_UNCUT and not share.room.is_full):
            return _scratch.view
        due = self._message.due if self._message is not None and share.left > 0 else 0
        return _scratch.view[: max(due, _SMALL)]

    def buffer_updated(self, nbytes: int) -> None:
        self.reads += 1
        data = _scratch.view[:nbytes]
        self._consume(memoryview(self._uncut + data) if self._uncut else data)

    # Reading in turns

    def _consume(self, data: memoryview) -> None:
        was_held, self._held = self._held, False
        frames: list[bytes] = []
        if self._upgraded:
            start = self._cut_frames(data, 0, frames)
        else:
            start = self._read_head(data)
            if self._transport.is_closing():
                start = len(data)
            elif self._upgraded:
                start = self._cut_frames(data, start, frames)
        if self._uncut or start < len(data):
            self._keep(data[start:].tobytes())
        if self._held != was_held and not self._transport.is_closing():
            (self._transport.pause_reading if self._held else self._transport.resume_reading)()
        if frames:
            self._deliver(frames)

    def _keep(self, uncut: bytes) -> None:
        self.share.uncut += len(uncut) - len(self._uncut)
        self._uncut = uncut

    def _hold(self) -> None:
        self._held = True
        if self._reading:
            self._go_on_soon()

    def _go_on_soon(self) -> None:
        if self._held:
            self.share.wait(self._go_on)

    def _go_on(self) -> None:
        if self._held:
            self._consume(memoryview(self._uncut))

    def _has_room(self, size: int) -> bool:
        if size > _SMALL and (room := self.share.room) is not None:
            self._has_asked_room = True
            self._held = not room.reserve(self, size, self._go_on_soon)
        return not self._held

    def _release_room(self) -> None:
        if self._has_asked_room and (room := self.share.room) is not None:
            self._has_asked_room = False
            room.release(self)

    # The HTTP head

    def _read_head(self, data: memoryview) -> int:
        """Return how many bytes it has taken."""
        if self.share.left <= 0:
            self._hold()
            return 0
        head = data[:_MAX_HANDSHAKE].tobytes()
        if (blank_line := _BLANK_LINE.search(head)) is not None:
            head = head[: blank_line.end()]
        self.share.spend(work_of(len(head)))
        if blank_line is None:
            if len(head) == _MAX_HANDSHAKE:
                self.abort(f"the HTTP head exceeds the limit of {_MAX_HANDSHAKE} bytes")
            elif len(head) > _SMALL:
                self._has_room(_MAX_HANDSHAKE)
            return 0
        self._upgraded = True
        self._release_room()
        self._head_received(head)
        return len(head)

    def _head_received(self, head: bytes) -> None:
        if self._is_client and not head.startswith(b"HTTP/1.1 101"):
            status = head[9:12]
            self.http_status = int(status) if status.isdigit() else None
            self.abort(f"it answered {head.splitlines()[0][:100].decode('latin-1')}")
            return
        self._protocol.receive_data(head)
        events = self._protocol.events_received()
        self._handshake_received(cast(Request | Response, events[0]) if events else None)
        self._flush_protocol()

    # Frames

    def _cut_frames(self, data: memoryview, start: int, frames: list[bytes]) -> int:
        """Add whole messages to `frames`, and return where it has stopped."""
        share, available, masked = self.share, len(data), not self._is_client
        key_size, is_stranger = 4 if masked else 0, self.lobby is not None
        largest_whole = -1 if is_stranger else self._max_frame_size
        while start < available:
            # A stranger's first message decides what becomes of the rest.
            if share.left <= 0 or not self._reading or (is_stranger and frames):
                self._hold()
                break
            if (message := self._message) is not None and message.due:
                piece = data[start : start + message.due]
                start += len(piece)
                self._add_piece(message, piece, frames)
                continue
            if available - start < 2:
                break
            first, second = data[start], data[start + 1]
            size, key = second & 0x7F, start + 2
            if size == 126 and key + 2 <= available:
                size, key = data[key] * 256 + data[key + 1], key + 2
            elif size >= 126:
                key += 2 if size == 126 else 8
                size = int.from_bytes(data[start + 2 : key])
            body = key + key_size
            end = body + size
            if (second >= 0x80) != masked:
                self._fail("incorrect masking")
                return available
            if end > available:
                if body > available or size <= _SMALL:
                    break
            elif first in _WHOLE and message is None and size <= largest_whole:
                share.left -= 1 if size < _SMALL else work_of(size)
                payload = data[key:end].tobytes()
                if masked:
                    payload = unmask(payload)
                    if not payload.isascii() and first == _WHOLE_TEXT and not is_utf8(payload):
                        self._refuse_text()
                if self.closure is None:
                    frames.append(payload)
                start = end
                continue
            if fault := _fault(first, size, in_message=message is not None):
                self._fail(fault)
                return available
            if first & _CONTROL:
                self._take_control_frame(data[start:end], key - start)
                start = end
            elif self._begin_fragment(first, size, data[key:body].tobytes(), end > available):
                assert self._message is not None
                start = min(end, available)
                self._add_piece(self._message, data[body:start], frames)
            else:
                break
            if self._transport.is_closing():
                return available
            self._count_frame()
        return start

    def _count_frame(self) -> None:
        if self.lobby is not None:
            self._frames_left -= 1
            if self._frames_left < 0 and self.closure is None:
                self.close(REFUSED, f"more than {MOST_FRAMES} frames came before the handshake")

    def _begin_fragment(self, first: int, size: int, key: bytes, in_part: bool) -> bool:
        """Return false if it has to wait for room."""
        # A client leaves bad text to its decoder, which costs the session only that frame.
        message = self._message or Message(is_text=bool(key) and first & _OPCODE == Opcode.TEXT)
        is_last, total = bool(first & _FINAL), message.size + size
        if self.closure is None:
            if refusal := self._size_refusal(total, self._max_frame_size):
                self.close(TOO_BIG, refusal)
            elif (in_part or not is_last) and not self._has_room(total):
                return False
        if self.closure is not None:  # The peer's close frame is somewhere behind it.
            message.discard()
        message.begin_fragment(size, key, is_last=is_last)
        self._message = message
        return True

    def _add_piece(self, message: Message, piece: memoryview, frames: list[bytes]) -> None:
        self.share.spend(work_of(len(piece) >> 4))  # Copying costs far less than decoding.
        try:
            message.add(piece)
            if message.is_last and not message.due:
                self._message = None
                self._release_room()
                if (payload := message.finish()) is not None and self.closure is None:
                    self.share.spend(work_of(len(payload)) - 1)
                    frames.append(payload)
        except UnicodeDecodeError:
            self._refuse_text()

    def _drop_message(self) -> None:
        if self._message is not None:
            self._message.discard()
        self._release_room()

    def _refuse_text(self) -> None:
        self.close(NOT_UTF8, "a text frame is not UTF-8")

    def _fail(self, reason: str) -> None:
        if self._protocol.state is not State.CLOSED:
            self._protocol.fail(PROTOCOL_ERROR, reason)
            self._flush_protocol()
            self._stop_receiving()

    # Control frames

    def _take_control_frame(self, frame: memoryview, header_size: int) -> None:
        self.share.spend(1)
        state, rest = self._protocol.state, frame[header_size:].tobytes()
        if frame[0] == _PING:
            self._ping = rest if self._is_client else unmask(rest)
            if self.unsent <= _SMALL:
                self._answer_ping()
            elif self._pong_timer is None:
                # A peer that is behind gets a pong only for its latest ping (RFC 6455, 5.5.3).
                loop = asyncio.get_running_loop()
                self._pong_timer = loop.call_later(_PONG_DELAY, self._answer_late)
        elif state is not State.CLOSED:
            self._protocol.receive_data(frame.tobytes())
            events = cast(list[Frame], self._protocol.events_received())
            self._flush_protocol()
            if self._protocol.state is not state or any(e.opcode is Opcode.CLOSE for e in events):
                self._stop_receiving()

    def _answer_late(self) -> None:
        self._pong_timer = None
        if self.writable:
            self._answer_ping()

    def _answer_ping(self) -> None:
        ping, self._ping = self._ping, None
        if ping is not None and self._protocol.state is State.OPEN:
            self._protocol.send_pong(ping)
            self._flush_protocol()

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


def _fault(first: int, size: int, *, in_message: bool) -> str | None:
    """Why a frame with this first byte breaks the protocol (RFC 6455, 5.2 to 5.5)."""
    opcode = first & _OPCODE
    if first & _RESERVED:
        return "reserved bits must be 0"
    if first & _CONTROL:
        fits = first & _FINAL and size <= _LONGEST_CONTROL
        return None if fits else "a control frame must be short and whole"
    if opcode not in _DATA:
        return "invalid opcode"
    if (opcode == Opcode.CONT) != in_message:
        return "expected a continuation frame" if in_message else "unexpected continuation frame"
    return None
