"""The payloads of WebSocket data frames: unmasking them, checking text, and joining pieces."""

import codecs
import io
import logging
import struct
import threading
from typing import cast

from websockets.frames import Frame
from websockets.protocol import Protocol, Side

_LONGEST_UNMASKED_HERE = 512  # Beyond this size the library is quicker.
_masked_header = struct.Struct("!BBQ").pack
_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class _Unmasker(threading.local):
    """The library unmasks in C, but offers that only as part of reading a frame."""

    def __init__(self) -> None:
        silent = logging.Logger("arcp.websocket.unmasker", logging.CRITICAL)
        self.protocol = Protocol(Side.SERVER, max_size=None, logger=silent)


_unmasker = _Unmasker()


def unmask(masked: bytes) -> bytes:
    """The payload that follows a masking key of four bytes (RFC 6455, 5.3)."""
    size = len(masked)
    if size > _LONGEST_UNMASKED_HERE:
        protocol = _unmasker.protocol
        protocol.receive_data(_masked_header(0x82, 0xFF, size - 4) + masked)
        return bytes(cast(Frame, protocol.events_received()[0]).data)
    keys = (masked[:4] * (size // 4 + 1))[:size]
    # The key cancels itself, so the number fits in four bytes fewer.
    return (int.from_bytes(masked) ^ int.from_bytes(keys)).to_bytes(size - 4)


def is_utf8(payload: bytes) -> bool:
    try:
        payload.decode()
    except UnicodeDecodeError:
        return False
    return True


class Message:
    """One that comes in fragments or in several reads. Each piece is dealt with as it comes.

    `add` and `finish` raise `UnicodeDecodeError` for text that is not UTF-8.
    """

    __slots__ = ("_decoder", "_is_text", "_payload", "due", "is_last", "key", "size")

    def __init__(self, *, is_text: bool) -> None:
        self.size = 0  # This counts all of the current fragment.
        self.due = 0  # This much of the current fragment has yet to come.
        self.is_last = False
        self.key = b""
        self._is_text = is_text
        self._decoder: codecs.IncrementalDecoder | None = None
        self._payload: io.BytesIO | None = io.BytesIO()

    def begin_fragment(self, size: int, key: bytes, *, is_last: bool) -> None:
        if not self.size and self._payload is not None:
            # Growing would copy. The pages of this buffer take memory only as they are written.
            self._payload = io.BytesIO(bytes(size))
        self.size += size
        self.due, self.key, self.is_last = size, key, is_last

    def discard(self) -> None:
        """From here on, pieces are only counted."""
        self._payload = None

    def add(self, data: memoryview) -> None:
        self.due -= len(data)
        if self._payload is None:
            return
        if key := self.key:
            piece, turn = unmask(key + data), len(data) % 4
            self.key = key[turn:] + key[:turn]
        else:
            piece = bytes(data)
        if self._is_text and (self._decoder is not None or not piece.isascii()):
            self._decoder = self._decoder or _Utf8Decoder()
            self._decoder.decode(piece)
        self._payload.write(piece)

    def finish(self) -> bytes | None:
        if self._payload is None:
            return None
        if self._decoder is not None:
            self._decoder.decode(b"", final=True)
        return self._payload.getvalue()  # CPython hands over its buffer, and copies nothing.
