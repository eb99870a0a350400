"""Strict, fast decoding, with a slower second try for what peers vary in harmlessly.

Neither the second try nor the salvage of a bad frame builds an object for an unknown field.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

_WHOLE_FLOAT = re.compile(rb"(-?[0-9]+)\.0+")
_OBJECT = re.compile(rb"\s*\{")
_HALF = re.compile(rb"\\ud[89a-f]", re.IGNORECASE)
# It skips a pair and an escaped backslash, so that only half of a pair fills the group.
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)
_OPAQUE = frozenset({"input", "result", "output", "value", "arguments"})  # users' own JSON
_READ_LATER = frozenset({"payload", "body"})
_MOST_TIDIED = 4096  # An inner object with more colons than this is taken as it is.
_LARGEST_TIDIED = 1024 * 1024
_LARGEST_SEARCHED = 4 * 1024 * 1024
_END = 8192  # A frame's own fields are looked for this far from each of its ends.
_PLACES_TRIED = 16
_ABSENT = Raw(b"")
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Lenient(Generic[T]):
    """Reads a `kind`, taking `null` for an absent field and `60.0` for an integer."""

    def __init__(self, kind: type[T]) -> None:
        self.strictly = msgspec.json.Decoder(kind).decode
        self._kind: Any = kind

    def decode(self, data: bytes | Raw) -> T:
        try:
            return self.strictly(data)
        except msgspec.ValidationError as error:
            if not _OBJECT.match(memoryview(data)):
                raise
            fields = _pick(data, self._kind.__struct_encode_fields__)
            # A time that cannot be read is not worth losing its event for.
            if "$.ts" in str(error):
                fields.pop("ts", None)
            return self.strictly(_tidy(fields, inner=False))


def _tidy(fields: dict[str, Raw], *, inner: bool) -> bytes:
    tidied = {}
    for name, raw in fields.items():
        if name not in _OPAQUE and len(raw) <= _LARGEST_TIDIED:
            value = bytes(raw)
            if value == b"null":
                continue
            if whole := _WHOLE_FLOAT.fullmatch(value):
                raw = Raw(whole[1])
            elif not inner and name not in _READ_LATER and _is_small_object(value):
                raw = Raw(_tidy(_decode_fields(value), inner=True))
        tidied[name] = raw
    return msgspec.json.encode(tidied)


def _is_small_object(value: bytes) -> bool:
    return value.startswith(b"{") and value.count(b":") <= _MOST_TIDIED


@cache
def _picker(names: tuple[str, ...]) -> Callable[[bytes | Raw], Any]:
    fields = [(f"f{at}", Raw, _ABSENT) for at in range(len(names))]
    rename = {f"f{at}": name for at, name in enumerate(names)}
    return msgspec.json.Decoder(msgspec.defstruct("Picked", fields, rename=rename)).decode


def _pick(data: bytes | Raw, names: tuple[str, ...]) -> dict[str, Raw]:
    """Those of an object's fields that have these names."""
    found = msgspec.structs.astuple(_picker(names)(data))
    return {name: raw for name, raw in zip(names, found, strict=True) if raw}


def without_lone_surrogates(data: bytes) -> bytes:
    """JavaScript writes one for a string that is cut inside an emoji. It becomes U+FFFD."""
    if not _HALF.search(data):
        return data
    return _ESCAPE.sub(lambda found: b"\\ufffd" if found[1] else found[0], data)


def text_field(data: bytes | Raw, name: str) -> str | None:
    """One field of an object that did not decode as a whole, if it is there and is text."""
    try:
        return msgspec.json.decode(_pick(data, (name,))[name], type=str)
    except (KeyError, *UNREADABLE):
        return None


def envelope_field(data: bytes, name: str) -> str | None:
    """Like `text_field`, but from the frame's ends, whatever lies between them.

    Only a frame that is quick to read is also searched as a whole.
    """
    for part in _ends(data, name):
        if (text := text_field(part, name)) is not None:
            return text
    return text_field(data, name) if len(data) <= _LARGEST_SEARCHED else None


def _ends(data: bytes, name: str) -> Iterator[bytes]:
    """Each is a whole object only if the field at which it was cut is the frame's own."""
    field = re.compile(rb'"%b"\s*:\s*"(?:[^"\\]|\\.)*+"' % name.encode())
    for found in islice(field.finditer(data, 0, _END), _PLACES_TRIED):
        yield data[: found.end()] + b"}"
    for found in list(field.finditer(data, max(0, len(data) - _END)))[-_PLACES_TRIED:]:
        yield b"{" + data[found.start() :]


def describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)[:1024]
