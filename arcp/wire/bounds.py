"""The limits on a client's frame, applied to its bytes before they become objects.

A frame is at most one value of the user's, and its fields. The value is cut out in one pass that
builds nothing, and has limits of its own. All the rest is bounded here, whatever its names are, so
a field that is added to a message needs nothing more.
"""

import re
from array import array
from collections.abc import Iterator, Mapping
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
_PLACES_TRIED = 64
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
    type: Raw = ABSENT
    payload: _Values | None = None


_outline = msgspec.json.Decoder(_Outline).decode
_KEYS = {name: re.compile(rb'"%b"\s*:\s*' % name.encode()) for name in _Values.__struct_fields__}


class Parts(NamedTuple):
    fields: bytes  # This is the frame with an empty text in the place of the value.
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
        self._field_items = field_items
        self._fields_size = fields_size
        self._depth = depth
        # In a frame of this size, only the id can be too large to keep.
        self.small = min(field_length, field_items, fields_size)

    def split(self, data: bytes, value_names: Mapping[str, str]) -> Parts:
        """`value_names` says where each type has its value. Raises msgspec's errors too."""
        try:
            outline = _outline(data)
        except RecursionError:
            raise InvalidRequest(
                f"the frame is nested too deeply; the depth limit is {self._depth}"
            ) from None
        name = value_names.get(_short_text(outline.type))
        value: Raw = getattr(outline.payload, name) if name and outline.payload else ABSENT
        self._require_size(len(data) - len(value))
        start = _place(data, name, value) if name and value else None
        if start is None:
            self._require_size(len(data))
            return Parts(data, None, self._check(data))
        fields = b'%b""%b' % (data[:start], data[start + len(value) :])
        return Parts(fields, value, self._check(fields))

    def _require_size(self, size: int) -> None:
        if size > self._fields_size:
            raise InvalidRequest(
                f"the frame's fields take {size} bytes, over the fields_size limit of "
                f"{self._fields_size}; only an input, an answer, a message or data may be larger"
            )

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
                f"the frame's fields have more items than the field_items limit of "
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
        if id is None or len(id) * _LONGEST_ESCAPE <= self._id_size:
            return True
        return len(msgspec.json.encode(id)) - len('""') <= self._id_size

    def check_id(self, frame: Frame) -> None:
        if not self.takes_id(frame.id):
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


def _short_text(raw: Raw) -> str:
    text = msgspec.json.decode(raw) if 0 < len(raw) <= 256 else None
    return text if isinstance(text, str) else ""


def _place(data: bytes, name: str, value: Raw) -> int | None:
    """Where `value` starts. Another field with the same name and value would do as well."""
    view = memoryview(value)
    if view[0] not in b'[{"':  # A number could be the start of a longer one.
        return None
    keys = _KEYS[name].finditer(data, 0, len(data) - len(value))
    places = (key.end() for key in islice(keys, _PLACES_TRIED))
    return next((place for place in places if data.startswith(view, place)), None)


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
