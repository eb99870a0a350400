"""Strict, fast decoding, with a slower second try for what peers vary in harmlessly."""

import re
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)

_WHOLE_FLOAT = re.compile(rb"(-?[0-9]+)\.0+")
_OPAQUE = frozenset({"input", "result", "output", "value", "arguments"})  # users' own JSON
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Lenient(Generic[T]):
    """Reads a `kind`, taking `null` for an absent field and `60.0` for an integer."""

    def __init__(self, kind: type[T]) -> None:
        self.strictly = msgspec.json.Decoder(kind).decode

    def decode(self, data: bytes | Raw) -> T:
        try:
            return self.strictly(data)
        except msgspec.ValidationError as error:
            if not bytes(data).lstrip().startswith(b"{"):
                raise
            # A time that cannot be read is not worth losing its event for.
            return self.strictly(_tidy(data, 2, drop="ts" if "$.ts" in str(error) else None))


def _tidy(data: bytes | Raw, depth: int, drop: str | None = None) -> bytes:
    fields = {}
    for name, raw in _decode_fields(data).items():
        value = bytes(raw)
        if name not in _OPAQUE:
            if value == b"null" or name == drop:
                continue
            if whole := _WHOLE_FLOAT.fullmatch(value):
                value = whole[1]
            elif depth > 1 and value.startswith(b"{") and name not in ("payload", "body"):
                value = _tidy(value, depth - 1)
        fields[name] = Raw(value)
    return msgspec.json.encode(fields)


def text_field(data: bytes | Raw, name: str) -> str | None:
    """One field of an object that did not decode as a whole, if it is there and is text."""
    try:
        return msgspec.json.decode(_decode_fields(data)[name], type=str)
    except (KeyError, *UNREADABLE):
        return None


def describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
