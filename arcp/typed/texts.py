"""A JSON text that is taken apart one level at a time."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

_items = msgspec.json.Decoder(list[Raw]).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Text:
    """It keeps its parts, so that the members of nested unions share their work."""

    __slots__ = ("_items", "_members", "outcomes", "raw")

    def __init__(self, raw: Raw) -> None:
        self.raw = raw
        self.outcomes: dict[object, Any] | None = None
        self._items: list[Text] | None = None
        self._members: dict[str, Text] | None = None

    @property
    def is_object(self) -> bool:
        return memoryview(self.raw)[0] == ord("{")

    def items(self) -> "list[Text]":
        if self._items is None:
            self._items = list(map(Text, _items(self.raw)))
        return self._items

    def members(self) -> "dict[str, Text]":
        if self._members is None:
            self._members = {key: Text(raw) for key, raw in _members(self.raw).items()}
        return self._members

    def without(self, key: str) -> "Text":
        members = {name: text for name, text in self.members().items() if name != key}
        rest = Text(Raw(msgspec.json.encode({name: one.raw for name, one in members.items()})))
        rest._members = members
        return rest


Read = Callable[[Text], Any]
