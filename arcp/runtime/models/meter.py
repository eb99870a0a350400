"""Reads a provider's answer as it passes, and holds its end back until the call is charged."""

import json
import re
import time
from typing import Any

import msgspec

from arcp.runtime.models.answers import answer_to
from arcp.runtime.models.endpoints import EMBEDDINGS
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.shapes import Object, object_of

# A carriage return ends a line only once it is known that no line feed follows.
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_LONGEST_BLANK_LINE = len(b"\r\n\r\n")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_ANY = msgspec.json.Decoder()
_TOP_LEVEL = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Meter:
    """`complete` is true after `finish` if the answer was whole and held no error."""

    def __init__(self, request: ModelRequest, content_type: str) -> None:
        self.answer = answer_to(request)
        self.complete = False
        self.began_at: float | None = None  # The first bytes of a stream came then.
        self._request = request
        self._passes_events = content_type.lower().startswith("text/event-stream")
        may_stream = request.stream or self._passes_events
        # Servers mislabel their answers, so a stream is known only by its first byte.
        self._streams: bool | None = None if may_stream else False
        self._has_returns = False
        self._unread = bytearray()
        self._held: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """What may go to the client now: whole events up to the first sign of the end."""
        searched = max(0, len(self._unread) - _LONGEST_BLANK_LINE)
        self._unread += data
        self._has_returns = self._has_returns or b"\r" in data
        if self._streams is None and (first := data.lstrip()[:1]):
            self._streams, searched = first != b"{", 0
            self.began_at = time.monotonic()
        if not self._streams:
            return b""
        passed: list[bytes] = []
        while end := self._end_of_event(searched):
            event = bytes(self._unread[:end])
            del self._unread[:end]
            searched = 0
            if self._read_event(event):
                passes = self._passes_events and not self.answer.ending
                (passed if passes else self._held).append(event)
        return b"".join(passed)

    def finish(self) -> bytes:
        """The rest of the answer, once the provider has ended it."""
        rest = bytes(self._unread)
        self._unread.clear()
        if not self._streams:
            self._read_body(rest)
        elif not self._read_event(rest):
            rest = b""
        self.complete = self.answer.whole and not self.answer.error
        held, self._held = self._held, []
        return b"".join([*held, rest])

    def summary(self) -> dict[str, Any]:
        """What is known of the answer, without its content."""
        answer = self.answer
        known = {
            "model": answer.model,
            "id": answer.id,
            **answer.usage().counts(),
            **answer.terms,
            "finish_reasons": [reason for _, reason in sorted(answer.finish_reasons.items())],
            "error": answer.error,
        }
        return {name: value for name, value in known.items() if value}

    def content(self) -> list[Object]:
        return self.answer.content()

    def _end_of_event(self, start: int) -> int:
        if self._has_returns:
            found = _BLANK_LINE.search(self._unread, start)
            return found.end() if found else 0
        at = self._unread.find(b"\n\n", start)
        return at + 2 if at >= 0 else 0

    def _read_event(self, event: bytes) -> bool:
        """Whether the client is to see it."""
        name, lines = b"", []
        for line in event.removeprefix(_BYTE_ORDER_MARK).splitlines():
            if line.startswith(b"data:"):
                lines.append(line[5:])
            elif line.startswith(b"event:"):
                name = line[6:].strip()
        data = b"\n".join(lines).strip()
        if data.startswith(b"[DONE]"):
            self.answer.read_done()
            return True
        fields = _decode(data) if data else {}
        # The name of an event whose data is cut short must not pass for the end of the answer.
        if name == b"error" or (name and fields and "type" not in fields):
            fields["type"] = name.decode(errors="replace")
        self.answer.read_event(fields)
        if fields.get("error") or fields.get("type") == "error":
            self.answer.fail(fields.get("error") or fields)
            return True
        return not (self._request.hides_usage and fields.get("usage") and not fields.get("choices"))

    def _read_body(self, body: bytes) -> None:
        is_vectors = self._request.endpoint is EMBEDDINGS
        fields = _decode_but_vectors(body) if is_vectors else _decode(body)
        if fields:
            self.answer.read_body(fields)
        if fields.get("error"):
            self.answer.fail(fields["error"])


def _decode(data: bytes) -> Object:
    try:
        return object_of(_ANY.decode(data))
    except (msgspec.DecodeError, ValueError, RecursionError):
        pass
    try:
        # Local servers send NaN and halves of characters, which the clients accept.
        text = json.dumps(json.loads(data.decode("utf-8-sig", "replace")), ensure_ascii=False)
        return object_of(json.loads(text.encode(errors="replace")))
    except (ValueError, RecursionError):
        return {}


def _decode_but_vectors(body: bytes) -> Object:
    try:
        fields = _TOP_LEVEL.decode(body)
        return {name: None if name == "data" else _ANY.decode(raw) for name, raw in fields.items()}
    except (msgspec.DecodeError, ValueError, RecursionError):
        return _decode(body)
