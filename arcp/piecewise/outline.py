"""Where a JSON text can be cut, found without decoding it.

The text is scanned in windows. Only an array or an object that crosses the edge of a window is
looked at singly, so the work in Python grows with the windows and not with the values.
"""

import re
from array import array
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import msgspec

from arcp.piecewise import pacing
from arcp.piecewise.pacing import Work

_DEEPEST = 10_000
_SQUARE = bytes.maketrans(b"{}", b"[]")
_SLOPES = bytes.maketrans(b"[]", b"\x01\xff")
_ONE_BRACKET = bytes.maketrans(b"]", b"[")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]"))
_BLANK = re.compile(rb"[ \t\r\n]*")


class TooDeep(RecursionError):
    pass


class Malformed(msgspec.DecodeError):
    """It does not say where. Only a decoder of the whole text can."""


class Large(NamedTuple):
    """An array or an object that is longer than a window."""

    start: int
    end: int  # This is the place of its closing bracket.
    level: int
    is_array: bool
    lead: bytes = b""  # In an object, this is its key and the colon.

    def alone(self, value: bytes | memoryview = b"null") -> bytes:
        """An object in which its key has `value`."""
        return b"{%b%b}" % (self.lead, bytes(value))

    @property
    def key(self) -> str:
        [key] = msgspec.json.decode(self.alone(), type=dict[str, None])
        return key


class Outline:
    def __init__(self, data: bytes, window: int | None = None) -> None:
        self.data = data
        self.root: Large | None = None  # A text without one is quick to decode whole.
        self.weight = 0  # The collector would visit about this many objects of its value.
        self._window = window or pacing.STEP
        self._bare = bytearray()  # This is the text with blank strings and square brackets.
        self._open_at: list[tuple[int, ...]] = []  # These brackets are open after each window.
        self._ends: dict[int, int] = {}

    def scan(self, depth: int = _DEEPEST) -> Work[None]:
        """Raises `TooDeep` if arrays and objects nest beyond `depth`."""
        data, opened = self.data, list[int]()
        in_string = escaped = False
        for start in range(0, len(data), self._window):
            text = data[start : start + self._window]
            if escaped:
                text = b"_" + text[1:]
            if b"\\" in text:
                text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            escaped = text.endswith(b"\\")
            parts = text.split(b'"')
            strings = slice(0 if in_string else 1, None, 2)
            parts[strings] = map(bytes, map(len, parts[strings]))
            in_string ^= len(parts) % 2 == 0
            bare = b'"'.join(parts).translate(_SQUARE)
            self._follow_brackets(bare, start, opened, depth)
            self._bare += bare
            self._open_at.append(tuple(opened))
            yield
        if opened:
            raise Malformed
        start = self._bare.find(b"[")
        if (end := self._ends.get(start, start)) - start > self._window:
            self._require_blank(0, start)
            self._require_blank(end + 1, len(data))
            self.root = self._large(start, 0, b"")

    def _follow_brackets(self, bare: bytes, offset: int, opened: list[int], depth: int) -> None:
        slopes = bare.translate(_SLOPES, _NOT_BRACKETS)
        self.weight += len(slopes) // 2 + bare.count(b",") // 8
        if not slopes:
            return
        levels = list(accumulate(array("b", slopes), initial=len(opened)))
        reached = set(levels)
        if (lowest := min(reached)) < 0:
            raise Malformed
        if max(reached) > depth:
            raise TooDeep
        # Each of these counts the brackets up to one that has no partner in this window.
        closing, opening, at = [], [], 0
        for level in range(len(opened) - 1, lowest - 1, -1):
            closing.append(at := levels.index(level, at))
        levels.reverse()
        at = 0
        for level in range(levels[0] - 1, lowest - 1, -1):
            opening.append(len(levels) - (at := levels.index(level, at)))
        brackets, place, passed = bare.translate(_ONE_BRACKET), -1, 0
        for index, count in enumerate(closing + opening[::-1]):
            rest = brackets[place + 1 :].replace(b"[", b" ", count - passed - 1)
            place, passed = place + 1 + rest.index(b"["), count
            if index < len(closing):
                self._ends[opened.pop()] = offset + place
            else:
                opened.append(offset + place)

    def text(self, node: Large) -> memoryview:
        return memoryview(self.data)[node.start : node.end + 1]

    def parts(self, node: Large) -> Iterator[bytes | Large]:
        """Its members in order: each large one singly, and the others in brackets like its own."""
        bare, window, start, end = self._bare, self._window, node.start + 1, node.end
        if _BLANK.fullmatch(self.data, start, end):
            return
        for edge in range((start // window + 1) * window, end + 1, window):
            if edge <= start:
                continue
            opened = self._open_at[edge // window - 1]
            if len(opened) == node.level + 1:
                near = max(start, edge - window)
                comma = bare.rfind(b",", near, edge)
                if bare.rfind(b"]", near, edge) > comma:
                    comma = bare.find(b",", edge, end)
            else:
                first = opened[node.level + 1]
                last = self._ends[first]
                comma = bare.find(b",", last, end)
                if last - first > window:
                    if (before := bare.rfind(b",", start, first)) >= 0:
                        yield self._run(node, start, before)
                        start = before + 1
                    if node.is_array:
                        self._require_blank(start, first)
                    self._require_blank(last + 1, end if comma < 0 else comma)
                    yield self._large(first, node.level + 1, self.data[start:first])
                    if comma < 0:
                        return
                    start = comma + 1
                    continue
            if comma >= 0:
                yield self._run(node, start, comma)
                start = comma + 1
        yield self._run(node, start, end)

    def _run(self, node: Large, start: int, end: int) -> bytes:
        if _BLANK.fullmatch(self.data, start, end):
            raise Malformed
        return (b"[%b]" if node.is_array else b"{%b}") % memoryview(self.data)[start:end]

    def _large(self, start: int, level: int, lead: bytes) -> Large:
        end = self._ends[start]
        brackets = bytes((self.data[start], self.data[end]))
        if brackets not in (b"[]", b"{}"):
            raise Malformed
        return Large(start, end, level, brackets == b"[]", lead)

    def _require_blank(self, start: int, end: int) -> None:
        if not _BLANK.fullmatch(self.data, start, end):
            raise Malformed
