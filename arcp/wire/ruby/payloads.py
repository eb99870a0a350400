"""Changing a payload's fields, without building the values that stay as they are."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from arcp.wire import messages as m
from arcp.wire.decoding import Lenient

T = TypeVar("T")

# A value is `Raw` until it is replaced.
Fields = dict[str, Any]

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def fields_of(data: bytes | Raw) -> Fields:
    return _decode_fields(data)


def read(fields: Fields, name: str, kind: type[T]) -> T | None:
    try:
        value: T | None = msgspec.json.decode(fields.get(name, m.NULL), type=kind | None)
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}, in {name}") from None
    return value


class Respelled(Lenient[Any]):
    """Reads a `kind` once `respell` has given its fields the specification's form."""

    def __init__(self, kind: type[m.Message], respell: Callable[[Fields], None]) -> None:
        super().__init__(kind)
        self._respell = respell

    def decode(self, data: bytes | Raw) -> Any:
        fields = fields_of(data)
        self._respell(fields)
        return super().decode(msgspec.json.encode(fields))
