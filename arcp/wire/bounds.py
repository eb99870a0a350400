"""The limits on a client's frame, applied to its bytes before they become objects.

A frame is at most one value of the user's, and its fields. The value is cut out in one pass that
builds nothing, and has limits of its own. All the rest is bounded here, whatever its names are, so
a field that is added to a message needs nothing more.
"""

import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, islice
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from arcp.errors import InvalidRequest
from arcp.wire.messages import ABSENT, Frame

# These may be longer than `field_length`. A lease has its own limits, and no other is kept whole.
LONG_FIELDS = frozenset(
    {"lease_request", "token", "client", "capabilities", "nonce", "reason", "message", "details"}
)

_OWN_DEPTH = 8  # An envelope and its message nest at most this deep.
_UNLIMITED = 2**60  # A setting may be a float, even an infinite one.
_PLACES_TRIED = 8
_MOST_SPACES = 1024  # Any more after a value stay with it.
_STAND_IN = b'"theValue"'  # It is base64 too, as an artifact's data must be.
_LONGEST_ESCAPE = len(r"\u0000")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_UP_OR_DOWN = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _Values(Struct, gc=False):
    """Each name that a user's value has in a payload, in either dialect."""

    input: Raw = ABSENT
    arguments: Raw = ABSENT
    value: Raw = ABSENT
    data: Raw = ABSENT


class _Outline(Struct, gc=False):
    type: str | None = None
    payload: _Values | None = None


_outline = msgspec.json.Decoder(_Outline).decode
_skip = msgspec.json.Decoder(Raw).decode
_NAMES = (*_Values.__struct_fields__, "parts")  # The last is that of an A2A message.
_KEY = re.compile(rb'"(?:%b)"\s*+:\s*+' % "|".join(_NAMES).encode())
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")


class Parts(NamedTuple):
    fields: bytes  # This is the frame with a short text in the place of the value.
    value: Raw | None = None
    has_long_text: bool = False


class Bounds:
    """Each argument is the runtime's setting of that name. A refusal is an `InvalidRequest`."""

    __slots__ = ("_depth", "_field_items", "_field_length", "_fields_size", "_id_size", "small")

    def __init__(
        self,
        *,
        id_size: int = 256,
        field_length: int = 1024,
        field_items: int = 20_000,
        fields_size: int = 1024 * 1024,
        depth: int = 200,
    ) -> None:
        self._id_size = id_size
        self._field_length = field_length
        self._field_items = int(min(field_items, _UNLIMITED))
        self._fields_size = int(min(fields_size, _UNLIMITED))
        self._depth = depth
        # In a frame of this size, only the id can be too large to keep.
        self.small = min(field_length, field_items, fields_size)

    def split(self, data: bytes, value_names: Mapping[str, str]) -> Parts:
        """`value_names` says where each type has its value. Raises msgspec's errors too."""
        return self.cut(data, lambda fields: _value_in(fields, value_names))

    def cut(self, data: bytes, value_in: Callable[[bytes], bytes | None]) -> Parts:
        """Like `split`, for any JSON. `value_in` gives the text at the value's place, if any."""
        try:
            for start, end in islice(_candidates(data, self._fields_size), _PLACES_TRIED):
                if len(data) - (end - start) <= self._fields_size:
                    fields = data[:start] + _STAND_IN + data[end:]
                    if value_in(fields) == _STAND_IN:
                        return Parts(fields, Raw(memoryview(data)[start:end]), self._check(fields))
        except RecursionError:
            raise InvalidRequest(
                f"the request is nested too deeply; the depth limit is {self._depth}"
            ) from None
        if len(data) > self._fields_size:
            raise InvalidRequest(
                f"the request's fields are over the fields_size limit of {self._fields_size} "
                "bytes; only an input, an answer, a message or data may be larger"
            )
        return Parts(data, None, self._check(data))

    def _check(self, fields: bytes) -> bool:
        """Returns whether some text may be over `field_length`."""
        if len(fields) <= self.small:
            return False
        pieces = pieces_of(fields, most=4 * self._field_items + 4)
        self._require_count(len(pieces) // 4)  # An item is at most a key and a text.
        structure = b"".join(pieces[::2])
        opened = structure.count(b"[") + structure.count(b"{")
        self._require_count(structure.count(b",") + opened)
        if opened > self._depth and depth_of(structure) > self._depth + _OWN_DEPTH:
            raise InvalidRequest(f"a field is nested beyond the depth limit of {self._depth}")
        return max(map(len, pieces[1::2]), default=0) > self._field_length

    def _require_count(self, items: int) -> None:
        if items > self._field_items:
            raise InvalidRequest(
                f"the request's fields have more items than the field_items limit of "
                f"{self._field_items}"
            )

    def check_lengths(self, *decoded: object) -> None:
        """For what was decoded from parts that have a long text."""
        for name, text in _texts(decoded):
            if len(text) > self._field_length:
                raise InvalidRequest(
                    f"{name} has {len(text)} characters, over the field_length limit of "
                    f"{self._field_length}"
                )

    def takes_id(self, id: str | None) -> bool:
        """A session's ledger repeats a submit's id as JSON, for each run of the job's events."""
        return id is None or len(msgspec.json.encode(id)) - len('""') <= self._id_size

    def check_id(self, frame: Frame) -> None:
        id = frame.id
        if id and len(id) * _LONGEST_ESCAPE > self._id_size and not self.takes_id(id):
            raise InvalidRequest(
                f"the envelope's id is over the id_size limit of {self._id_size} bytes"
            )


DEFAULT = Bounds()


def pieces_of(json: bytes, most: int = -1) -> list[bytes]:
    """What lies between its strings, and the strings, in turn. Each keeps its length."""
    return json.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"', most)


def depth_of(structure: bytes) -> int:
    """How deep JSON nests, once its strings have been taken out."""
    return max(accumulate(array("b", structure.translate(_UP_OR_DOWN, _NOT_BRACKETS))), default=0)


def nests_beyond(json: bytes, depth: int) -> bool:
    if json.count(b"[") + json.count(b"{") <= depth:
        return False
    return depth_of(b"".join(pieces_of(json)[::2])) > depth


def _candidates(data: bytes, reach: int) -> Iterator[tuple[int, int]]:
    """The start and end of each value within `reach` whose key is named as a user's value is.

    None lies inside another, so all of them together take one pass.
    """
    end = 0
    while key := _KEY.search(data, end, reach):
        end = _end_of_value(data, key.end())
        yield key.end(), end


def _end_of_value(data: bytes, start: int) -> int:
    """Only its error tells where msgspec's fast way of skipping a value has stopped."""
    try:
        _skip(memoryview(data)[start:])
    except msgspec.DecodeError as error:
        if (trailing := _TRAILING.search(str(error))) is None:
            raise ValueError(f"{error}, in the value that starts at byte {start}") from None
        end = start + int(trailing[1]) - 1
        last = data[max(start, end - _MOST_SPACES) : end]
        return end - len(last) + len(last.rstrip())
    return len(data)


def _value_in(fields: bytes, value_names: Mapping[str, str]) -> bytes | None:
    outline = _outline(fields)
    name = value_names.get(outline.type or "")
    return bytes(getattr(outline.payload, name)) if name and outline.payload else None


def _texts(decoded: tuple[object, ...]) -> Iterator[tuple[str, str]]:
    """Each text, with the name of the field that holds it."""
    todo: list[tuple[str, object]] = [("a field", one) for one in decoded]
    while todo:
        name, value = todo.pop()
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, list | set | frozenset):
            todo += [(name, item) for item in value if item]
        elif isinstance(value, dict):
            todo += [(name, item) for pair in value.items() for item in pair if item]
        elif isinstance(value, Struct):
            names = set(value.__struct_fields__) - LONG_FIELDS
            todo += [(field, getattr(value, field)) for field in names]
